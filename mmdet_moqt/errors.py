class UserError(Exception):
    """A fault in what the user supplied. Commands print it without a traceback."""
