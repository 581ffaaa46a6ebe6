"""The command line's own refusal."""

from mlproctor._errors import Error


class CommandError(Error):
    """Printed as one line, with exit status 2."""
