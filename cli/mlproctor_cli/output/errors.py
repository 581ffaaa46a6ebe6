"""The command line's own refusal."""


class CommandError(Exception):
    """Printed as one line, with exit status 2."""
