"""The package's exception, and what it adds to the daemon's errors."""

FIXES = {
    "thread_required": "From Python: set thread_id in the run's config, or use backend.thread(ID)",
    "label_required": "From Python: pass labels= to mount or connect, or to backend.thread",
}


class DeepmountError(Exception):
    """A workspace could not be started, reached or closed, or refused a history call.

    The methods of the Deep Agents protocol never raise it. They put its message in their
    result, where the model can read it.
    """
