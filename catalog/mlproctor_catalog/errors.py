"""How the catalog refuses a task."""

from collections.abc import Iterable

from mlproctor._errors import Error


class TaskError(Error, ValueError):
    """A task was refused. Each problem names its cause and what to do."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems: tuple[str, ...] = (problems,) if isinstance(problems, str) else tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)
