"""The error type that is shown to users without a traceback."""


class UserError(Exception):
    """An error that the user can correct. The message names the cause and the remedy."""
