"""A Deep Agents backend whose workspace is a real directory.

with deepmount.mount("workspace", execute="sandbox") as backend:
    agent = create_deep_agent(model=model, backend=backend)
"""

from deepmount._backend import Backend, Sandbox
from deepmount._errors import DeepmountError
from deepmount._forks import Fork, MergeConflictError, Merged
from deepmount._history import Change, Checkpoint, FileStat, Forgotten, Problem, Rewind, Step
from deepmount._middleware import FileCheckpointMiddleware
from deepmount._mount import connect, mount
from deepmount._results import Execution, Page
from deepmount._store import StoreRoute
from deepmount._subagents import SubagentForkMiddleware
from deepmount._threads import Thread

__all__ = [
    "Backend",
    "Change",
    "Checkpoint",
    "DeepmountError",
    "Execution",
    "FileCheckpointMiddleware",
    "FileStat",
    "Forgotten",
    "Fork",
    "MergeConflictError",
    "Merged",
    "Page",
    "Problem",
    "Rewind",
    "Sandbox",
    "Step",
    "StoreRoute",
    "SubagentForkMiddleware",
    "Thread",
    "connect",
    "mount",
]
