"""The root of all our errors, and the client's own. Every package may import this module, which imports nothing.

Error
├── ProctorError        the client's, and the only branch that agents meet
│   ├── BadArgument     an argument, a setting or a local file cannot be used
│   ├── ModelError      a model's endpoint failed; it is in `mlproctor.agents.chat`
│   ├── Refused         the service said no; `code` is stable
│   ├── Unreachable     no answer came, even after retries
│   └── WaitTimeout     `wait(timeout=...)` ran out; the work goes on
└── each package's own  CommandError, Refusal, TaskError, ScoringError, SandboxError, PlatformError and others
"""


class Error(Exception):
    """Its message says what happened and what to do, so `proctor` prints it with no traceback."""


class ProctorError(Error):
    pass


class BadArgument(ProctorError, ValueError):
    pass


class Refused(ProctorError):
    def __init__(self, message: str, code: str, status: int, retry_after: float = 0) -> None:
        super().__init__(message, code, status)
        self.message = message
        self.code = code
        self.status = status
        self.retry_after = retry_after
        """The seconds for which the service asked to be left alone."""

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


class Unreachable(ProctorError):
    pass


class WaitTimeout(ProctorError, TimeoutError):
    pass
