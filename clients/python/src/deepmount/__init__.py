"""A Deep Agents backend whose workspace is a real directory.

with deepmount.mount("workspace", execute="sandbox") as backend:
    agent = create_deep_agent(model=model, backend=backend)
"""

from deepmount._backend import Backend, Sandbox
from deepmount._errors import DeepmountError
from deepmount._history import Change, Checkpoint, Problem, Rewind, Step
from deepmount._mount import connect, mount
from deepmount._store import StoreRoute

__all__ = [
    "Backend",
    "Change",
    "Checkpoint",
    "DeepmountError",
    "Problem",
    "Rewind",
    "Sandbox",
    "Step",
    "StoreRoute",
    "connect",
    "mount",
]
