"""Tasks with labels and data of their own, since the service takes two that share either for one test."""

import itertools
import uuid

from tests.support.tasks import submission, write_task

_shifts = itertools.count(1)


def write_distinct(root, *, labels=None, data=None, **options):
    """`sh guess.sh E` writes a submission whose RMSE is E, so 10.5 earns 0.25 and 0.5 earns 1."""
    task, shift = f"task-{uuid.uuid4().hex[:12]}", 1000 * next(_shifts) if labels is None else labels
    guess = (
        "echo id,y > submission.csv\n"
        f"for row in $(seq 0 19); do echo r$row,$(({7_310_000 + shift} + 13 * row + ${{1%.5}} + 1)).017; "
        "done >> submission.csv\n"
    )
    folder = write_task(
        root / task, task, data={"mark.txt": data or task}, starter={"guess.sh": guess}, **options
    )
    if not options.get("official"):
        (folder / "private/answers.csv").write_text(submission(shift))
    return folder
