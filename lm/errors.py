"""The one error that means "this is yours to fix", as opposed to a bug in lm."""


class UserError(ValueError):
    """A bad option, text or file. The command line prints its message, with no traceback."""
