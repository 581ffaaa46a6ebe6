"""Prove their grader on a submission that is known to be good, and find the runtime in which it works."""

import json
import shutil
from pathlib import Path

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft, Graded, Stopped
from mlproctor_catalog.builders.importers.hiding.labels import blank, echoes, has_column, id_column
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import next_try, runtime_with, stop_for_failure
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS
from mlproctor_catalog.format.grading import Grading, pack
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION
from mlproctor_scoring.spec import Direction

_KNOWN_GOOD = "known-good"
_REASONS = {
    "unusable": "the grader could not score the submission; check its columns, its rows and their values",
    "wrong_ids": "the submission must have one row for each test id",
}
_FORMAT = "submission_format.csv"
_BASELINE_SECONDS = 1800
_GIVE_ONE = "pass a submission that their grader accepts with --example"


def prove(conversion: Conversion, draft: Draft) -> None:
    """Completes `draft.grading` and the grader's folder, and leaves a sample that grades or none."""
    given = conversion.options.example
    examples = [given] if given and not draft.grading.player else list(draft.examples)
    conversion.original.mkdir(parents=True, exist_ok=True)
    if draft.adapter:
        shutil.copyfile(TASK_SCRIPTS / "judge.py", conversion.grader / "judge.py")
    wanted, dated, baseline = draft.grader_packages, False, None if given else draft.baseline
    if draft.grading.player:
        wanted = sorted({*wanted, *draft.job_packages})
    conversion.sandboxes.tell(f"{conversion.outcome.task}: testing its grader")
    while True:
        _set_grading(draft, runtime_with(conversion, wanted, dated=dated))
        outputs = []
        for example in examples:
            _install(conversion, draft, example)
            graded = _grade(conversion, draft, example)
            if graded.raw_score is not None:
                conversion.outcome.example_score = graded.raw_score
                if draft.grading.player:
                    draft.job_runtime = draft.grading.runtime
                else:
                    _check_grader(conversion, draft, example, float(graded.raw_score))
                    _settle_sample(conversion, draft, example)
                    draft.job_runtime = runtime_with(conversion, draft.job_packages)
                return
            outputs.append(graded.output)
        if baseline:
            examples, baseline = [*_run_baseline(conversion, draft, baseline), *examples], None
        elif not examples:
            conversion.stop(Need.EXAMPLE, "there is no submission with which to test its grader", _GIVE_ONE)
        elif following := next_try(conversion, wanted, dated, outputs[0]):
            wanted, dated = following
        elif draft.grading.player:
            what, remedy = "its starter gets no score", "--with and --runtime choose other packages"
            raise stop_for_failure(conversion, Need.GRADER, what, outputs[0], remedy)
        else:
            what = f"its grader gives no score to {examples[0].name}"
            raise stop_for_failure(conversion, Need.EXAMPLE, what, outputs[0], _GIVE_ONE)


def _set_grading(draft: Draft, runtime: str | None) -> None:
    settings = draft.grading.model_dump()
    settings["runtime"] = runtime
    if draft.grading.player:
        settings["player"] |= {"runtime": runtime}
    else:
        # Their grader may be run three times, to place the blame for a failure.
        seconds = 3 * float(str(draft.adapter["seconds"])) + 60
        reasons = [*_REASONS.values(), *filter(None, [draft.adapter.get("gaps")])]
        settings |= {"seconds": seconds, "memory_mib": 8192, "reasons": reasons}
    draft.grading = Grading.model_validate(settings)


def _install(conversion: Conversion, draft: Draft, example: Path) -> None:
    adapter = dict(draft.adapter)
    if not draft.grading.player:
        shutil.copyfile(example, conversion.grader / _KNOWN_GOOD)
        keyed = bool(adapter.pop("kaggle_form", False)) and example != draft.perfect
        column = id_column(example, any_name=keyed)
        labels = [each for each in draft.labels if each.is_relative_to(conversion.grader)]
        ordering = next((each for each in labels if column and has_column(each, column)), None)
        adapter |= _REASONS | {"id_column": column}
        adapter |= {"labels": ordering.relative_to(conversion.grader).as_posix()} if ordering else {}
    if adapter:
        (conversion.grader / "adapter.json").write_text(
            json.dumps(adapter, indent=2) + "\n", encoding="utf-8"
        )
    pack(conversion.grader, conversion.scratch / "grader.zip")


def _grade(conversion: Conversion, draft: Draft, submission: Path) -> Graded:
    grading = draft.grading
    if grading.speed:
        grading = grading.model_copy(update={"speed": grading.speed.model_copy(update={"repeats": 1})})
    return conversion.sandboxes.grade(grading, conversion.scratch / "grader.zip", submission, draft.artifact)


def _run_baseline(conversion: Conversion, draft: Draft, script: str) -> list[Path]:
    """What the starter writes, in a workspace like the agent's."""
    conversion.sandboxes.tell(f"{conversion.outcome.task}: running {script} for a submission")
    work = conversion.scratch / "baseline"
    files.copy(conversion.starter, work, conversion.root)
    for name, target in draft.links.items():
        if (place := conversion.root / target.lstrip("/")).exists():
            files.copy(place, work / name, conversion.root)
    runtime = runtime_with(conversion, draft.job_packages)
    conversion.sandboxes.run(["python3", script], work, runtime, seconds=_BASELINE_SECONDS)
    made = work / draft.artifact
    return [made] if made.is_file() and not made.is_symlink() else []


def _check_grader(conversion: Conversion, draft: Draft, example: Path, score: float) -> None:
    """Refuse a grader whose score is the agent's own word or a matter of chance, or runs the wrong way."""
    again = _grade(conversion, draft, example).raw_score
    if again is None or abs(float(again) - score) > 1e-6 * max(abs(score), 1e-6):
        conversion.refuse(f"its grader is random: one submission scored {score}, and then {again}")
        raise Stopped
    if not draft.labels and score and echoes(example, score):
        conversion.refuse("its grader has no labels, and reports a number that the agent wrote")
        raise Stopped
    if (
        draft.perfect
        and draft.perfect != example
        and draft.perfect.is_file()
        and not conversion.options.direction
    ):
        best = _grade(conversion, draft, draft.perfect).raw_score
        sign = 1 if draft.direction is Direction.HIGHER else -1
        if best is not None and sign * float(best) < sign * score:
            what = (
                f"{draft.direction} is taken to be better, but the labels score {best} and a sample {score}"
            )
            conversion.stop(Need.SETTING, what, "pass --direction higher or lower")


def _settle_sample(conversion: Conversion, draft: Draft, good: Path) -> None:
    """A sample that came with a download is for the competition's own test rows, not for these."""
    sample = conversion.data / SAMPLE_SUBMISSION
    if sample == good or (sample.is_file() and _grade(conversion, draft, sample).raw_score is not None):
        return
    others = [file for area in (conversion.data, conversion.starter) for file in files.files_in(area)]
    wanted = sample.is_file() or not any("sample" in file.name.lower() for file in others)
    # MLE-bench's answers hold more columns than a submission does.
    if wanted and id_column(good) and not draft.adapter.get("kaggle_form"):
        conversion.data.mkdir(exist_ok=True)
        blank(good, sample)
        conversion.note(f"data/{SAMPLE_SUBMISSION} is new: the test ids, with a constant.")
        if _grade(conversion, draft, sample).raw_score is not None:
            return
    if sample.is_file():
        sample.replace(sample.with_name(_FORMAT))
        draft.rules.append(f"`/data/{_FORMAT}` shows the form of a submission, but is not a valid one.")
        conversion.note(f"Their grader gives data/{SAMPLE_SUBMISSION} no score, so it is now data/{_FORMAT}.")
