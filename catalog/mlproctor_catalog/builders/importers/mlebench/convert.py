"""MLE-bench: a folder under mlebench/competitions/, whose code imports the rest of the checkout."""

import csv
import hashlib
import shutil
from pathlib import Path

from pydantic import BaseModel

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import GRADER_SECONDS, REWRITE, Conversion, Draft
from mlproctor_catalog.builders.importers.directions import choose_direction
from mlproctor_catalog.builders.importers.outcome import Lack, Need
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import (
    TASK_SCRIPTS,
    find_raw,
    needs_network,
    prepare,
    unpack,
)
from mlproctor_catalog.builders.importers.sources import Sources, read_sources
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.leaderboard_csv import find_board_file, read_board_file
from mlproctor_catalog.format.board import MIN_ROWS
from mlproctor_catalog.format.files import is_lfs_pointer
from mlproctor_scoring.spec import Direction, Tier

_CONFIG = "config.yaml"
_OTHER_TEST_SET = (
    "It is ranked on another test set than its board: the test rows are cut from the competition's training "
    "data. So it is offline, and never official."
)
# Its config gives another task's metric.
_MISNAMED = {"ventilator-pressure-prediction": "mean-absolute-error"}
_GROUPS = ("low", "medium", "high")


class _Dataset(BaseModel):
    answers: str
    sample_submission: str
    gold_submission: str | None = None


class _Grader(BaseModel):
    name: str
    grade_fn: str


class _Config(BaseModel):
    id: str
    name: str
    description: str
    dataset: _Dataset
    grader: _Grader
    preparer: str


class _Checksums(BaseModel):
    public: dict[str, str] = {}
    private: dict[str, str] = {}


def find(path: Path) -> list[Path]:
    folder = path.parent if path.name == _CONFIG else path
    if (folder / _CONFIG).is_file():
        return [folder]
    for place in ("mlebench/competitions", "competitions", "."):
        if found := sorted(file.parent for file in (path / place).glob(f"*/{_CONFIG}")):
            return found
    return []


def convert(conversion: Conversion) -> Draft:
    config = files.read_yaml(conversion.source / _CONFIG, _Config)
    root = next((each for each in conversion.source.parents if (each / "mlebench/utils.py").is_file()), None)
    if root is None:
        conversion.stop(
            Need.FILE,
            "its code imports mlebench, which is in none of its parent folders",
            "import it from a checkout",
        )
    grade, make = (_module(root, target) for target in (config.grader.grade_fn, config.preparer))
    if not grade.is_file():
        conversion.stop(Need.GRADER, f"it has no {grade.name}", REWRITE)
    grader, preparer = (read_sources([file, root / "mlebench/utils.py"], [root]) for file in (grade, make))
    if grader.runs_text:
        conversion.refuse("its grader runs text as code, in the process that holds the labels")
    conversion.note(_OTHER_TEST_SET)
    board = _board(conversion, config.id)
    draft = _draft(conversion, root, config, [] if isinstance(board, Lack) else board)
    draft.grader_packages = requirements(conversion, grader)

    files.inside(conversion.scratch, config.id)
    ready = find_raw(conversion, f"{config.id}/prepared/private", "prepared/private", bare=False)
    ready = ready if ready and (conversion.alone or ready.parents[1].name == config.id) else None
    raw = find_raw(conversion, *(f"{config.id}{end}" for end in ("/raw", f"/{config.id}.zip", ".zip", "")))
    packages = [] if ready else requirements(conversion, preparer)
    online = not ready and needs_network(conversion, preparer)
    if not (ready or raw):
        remedy = f"run `kaggle competitions download -c {config.id} -p DIR`, and pass --raw DIR"
        conversion.lack(Need.DOWNLOAD, f"it needs the Kaggle competition {config.id}", remedy)
    try:
        stop_if_lacking(conversion, draft.grader_packages, packages)
        if ready:
            files.copy(ready.parent, work := conversion.scratch / "prepared", ready.parent)
            conversion.note(f"Its data were prepared already, in {ready.parent}.")
        else:
            assert raw
            work = _prepare(conversion, root, config, raw, preparer, packages, online)
    finally:
        # The task can do without its board, so this stops nothing.
        if isinstance(board, Lack):
            conversion.outcome.missing.append(board)
    _compare(conversion, work)
    _separate(conversion, draft, config, work)
    for file in grader.files:
        files.copy(file, conversion.original / file.relative_to(root), root)
    if not isinstance(board, Lack):
        _write_board(conversion, draft, board)
    return draft


def _module(root: Path, target: str) -> Path:
    return files.inside(root, target.partition(":")[0].replace(".", "/") + ".py")


def _draft(conversion: Conversion, root: Path, config: _Config, board: list[tuple[str, str]]) -> Draft:
    metric = conversion.options.metric or _MISNAMED.get(config.id, config.grader.name)
    ordered = None
    if board and (first := float(board[0][1])) != (last := float(board[-1][1])):
        ordered = Direction.LOWER if first < last else Direction.HIGHER
    description = files.inside(root, config.description)
    blind = description.with_name("description_obfuscated.md")
    splits = (root / f"experiments/splits/{group}.txt" for group in _GROUPS)
    group = next(
        (each.stem for each in splits if each.is_file() and config.id in files.text_of(each).split()), None
    )
    return Draft(
        metric=metric,
        direction=choose_direction(conversion, metric, ordered),
        prompt=files.text_of(blind if blind.is_file() else description),
        benchmark={"task": config.id, "group": group},
        adapter={"metric": "score", "seconds": GRADER_SECONDS, "place": "submitted/submission.csv"},
        tier=Tier.HARD,
        names=["MLE-bench", config.id, config.name],
        credit=f"MLE-bench (OpenAI), MIT licence. {_OTHER_TEST_SET}",
    )


def _board(conversion: Conversion, competition: str) -> list[tuple[str, str]] | Lack:
    path = conversion.source / "leaderboard.csv"
    without = "without the board, runs have a raw score and no task score or medal"
    if conversion.options.board:
        try:
            path = find_board_file(conversion.options.board, competition)
        except TaskError:
            conversion.note(f"{conversion.options.board} holds no board for it.")
    if is_lfs_pointer(path):
        remedy = f"run `git lfs pull` in the checkout, or pass --board; {without}"
        return Lack(Need.LFS_POINTER, f"{path.name} is a Git LFS pointer", remedy)
    if not path.is_file():
        return Lack(Need.FILE, f"it has no {path.name}", f"pass --board; {without}")
    rows = [(team, score) for team, score in read_board_file(path, competition).rows if score]
    return rows or Lack(Need.FILE, f"{path.name} has no scores", f"pass --board; {without}")


def _write_board(conversion: Conversion, draft: Draft, board: list[tuple[str, str]]) -> None:
    if len(board) < MIN_ROWS or len({float(score) for _, score in board}) == 1:
        draft.benchmark["board"] = [float(score) for _, score in board]
        conversion.note(
            f"Its board gives medals, but no task score, which takes {MIN_ROWS} scores that differ."
        )
        return
    with (conversion.root / "private/reference.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ((f"team-{place}", score) for place, (_, score) in enumerate(board, 1))
        csv.writer(file, lineterminator="\n").writerows([("id", "score"), *rows])


def _prepare(
    conversion: Conversion,
    root: Path,
    config: _Config,
    raw: Path,
    preparer: Sources,
    packages: list[str],
    online: bool,
) -> Path:
    def lay_out(work: Path) -> None:
        for file in preparer.files:
            files.copy(file, work / "checkout" / file.relative_to(root), root)
        unpack(raw, work / "raw")
        for name in ("public", "private"):
            (work / name).mkdir()

    return prepare(conversion, lay_out, [["function", config.preparer]], packages, online=online)


def _compare(conversion: Conversion, work: Path) -> None:
    if not (conversion.source / "checksums.yaml").is_file():
        return
    sums = files.read_yaml(conversion.source / "checksums.yaml", _Checksums)
    wanted = {f"{side}/{name}": md5 for side, listed in sums for name, md5 in listed.items()}
    if differing := [name for name, md5 in wanted.items() if _md5(files.inside(work, name)) != md5]:
        conversion.note(
            f"Its scores may not compare with published ones: {', '.join(differing)} differ from checksums.yaml."
        )
    elif wanted:
        conversion.note("The prepared files match checksums.yaml.")


def _md5(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _separate(conversion: Conversion, draft: Draft, config: _Config, work: Path) -> None:
    def prepared(name: str) -> Path:
        return files.inside(work, name.partition("/prepared/")[2] or name)

    dataset = config.dataset
    if not (answers := prepared(dataset.answers)).is_file() or not (work / "public").is_dir():
        conversion.stop(Need.PREPARATION, f"its preparation left no {dataset.answers}", "check the raw data")
    draft.labels = [files.move(answers, conversion.original / f"answers{answers.suffix}")]
    draft.perfect = prepared(dataset.gold_submission) if dataset.gold_submission else draft.labels[0]
    (work / "public/description.md").unlink(missing_ok=True)
    sample = prepared(dataset.sample_submission)
    files.move(work / "public", conversion.data)
    if sample.is_relative_to(work / "public"):
        sample = conversion.data / sample.relative_to(work / "public")
    draft.examples = [file for file in (sample, draft.perfect) if file.is_file()]
    if dataset.gold_submission and draft.perfect.is_file():
        draft.labels.append(draft.perfect)
    call = ["{files}/call.py", "mlebench", "{submission}", config.grader.grade_fn, draft.labels[0].name]
    draft.adapter |= {"argv": call, "kaggle_form": True}
    shutil.copyfile(TASK_SCRIPTS / "call.py", conversion.grader / "call.py")
