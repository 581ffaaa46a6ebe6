"""What MLGym's tasks with a saved model share: a judge and a player of ours take the place of their grader."""

import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from mlproctor_catalog.admission.source_scan import Reading
from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.hiding.scrubbing import scrub
from mlproctor_catalog.builders.importers.mlgym.reading import Original
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.own_judges import MODEL_RULE
from mlproctor_catalog.builders.importers.packages import runtime_with, stop_for_failure
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS, unpack
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.grading import PLAYER_FILES, STARTER
from mlproctor_catalog.format.task import Source

_PLAYER = "model_player.py"


def take_model(
    conversion: Conversion,
    original: Original,
    draft: Draft,
    adapter: str,
    parts: Sequence[str],
    *arguments: str,
) -> None:
    """The submission becomes a zip of `parts`. The player, run with `arguments`, saves an untrained model."""
    player = conversion.grader / PLAYER_FILES / _PLAYER
    files.copy(TASK_SCRIPTS / f"{adapter}_player.py", player, TASK_SCRIPTS)
    original.script.unlink()
    shown = original.script.relative_to(conversion.root).as_posix()
    conversion.moved(shown, "it loads the model beside the score, so a judge of ours takes its place")
    draft.stale += [original.script.name, "EVALUATION SCRIPT", "FOR YOUR REFERENCE"]
    draft.kind, draft.artifact, draft.adapter = "model", "submission.zip", {}
    draft.rules[:0] = [
        f"Make it with `python3 -m zipfile -c {draft.artifact} {' '.join(parts)}`.",
        MODEL_RULE,
    ]

    known_good = conversion.grader / STARTER
    if given := conversion.options.example:
        if not zipfile.is_zipfile(given):
            raise TaskError(f"{given} is not a zip; for this task --example takes one of {', '.join(parts)}")
        unpack(given, known_good)
    else:
        work = _untrained(conversion, draft, player, arguments)
        for part in parts:
            files.copy(work / part, known_good / part, work)
    draft.examples = [Path(shutil.make_archive(str(conversion.scratch / "example"), "zip", known_good))]


def _untrained(conversion: Conversion, draft: Draft, player: Path, arguments: Sequence[str]) -> Path:
    runtime = runtime_with(conversion, draft.job_packages)
    conversion.sandboxes.tell(f"{conversion.outcome.task}: saving an untrained model")
    work = conversion.scratch / "untrained"
    files.copy(conversion.starter, work, conversion.root)
    # The proof is of the code as agents will get it.
    for file in work.rglob("*.py"):
        blind = scrub(files.text_of(file), Source(names=tuple(draft.names)), Reading.CODE)
        file.write_text(blind, encoding="utf-8")
    shutil.copyfile(player, work / _PLAYER)
    ran = conversion.sandboxes.run(["python3", "-B", _PLAYER, *arguments], work, runtime, seconds=600)
    if not ran.succeeded:
        remedy = "--with and --runtime choose other packages, and --example gives a zip that works"
        raise stop_for_failure(
            conversion, Need.EXAMPLE, "its starter's model cannot be made", ran.output, remedy
        )
    return work
