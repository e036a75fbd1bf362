"""The package's one exception."""


class DeepmountError(Exception):
    """A workspace could not be started, reached or closed, or refused a history call.

    The methods of the Deep Agents protocol never raise it. They put its message in their
    result, where the model can read it.
    """
