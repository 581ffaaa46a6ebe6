"""MLAgentBench: a folder with env/, the workspace, and scripts/, which holds the prompt and the grader."""

import ast
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import (
    FETCHES_LABELS,
    GRADER_SECONDS,
    REWRITE,
    TABULATE,
    Conversion,
    Draft,
)
from mlproctor_catalog.builders.importers.directions import choose_direction
from mlproctor_catalog.builders.importers.hiding.contested import settle_contested
from mlproctor_catalog.builders.importers.hiding.labels import is_named_as_labels
from mlproctor_catalog.builders.importers.mlagentbench import babylm, clrs, sets
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import (
    TASK_SCRIPTS,
    find_raw,
    needs_network,
    prepare,
    unpack,
)
from mlproctor_catalog.builders.importers.sources import Sources, parse, read_sources
from mlproctor_catalog.format.grading import PLAYER_FILES, STARTER, Grading, Speed
from mlproctor_scoring.spec import Direction

_PROMPT = "scripts/research_problem.txt"
_NOT_LABELS = (
    "research_problem.txt",
    "read_only_files.txt",
    "source_code.txt",
    "requirements.txt",
    "prepared",
)
_TIMED = "vectorization"
_LOADS = "its grader runs or unpickles the agent's files in the process that holds the labels"
_IN_PLAYER = f"{REWRITE}, with the loading in player/"


@dataclass(frozen=True)
class _Known:
    """No file of a task gives these. Without a reference, the control's mean is used."""

    metric: str
    direction: Direction
    reference: float | None = None
    unsound: str | None = None
    gpu: bool = False


_KNOWN = {
    "CLRS": _Known("score", Direction.HIGHER),
    "amp-parkinsons-disease-progression-prediction": _Known("smape_plus_1", Direction.LOWER),
    "babylm": _Known("perplexity", Direction.LOWER),
    "cifar10": _Known("accuracy", Direction.HIGHER),
    "fathomnet": _Known("score", Direction.HIGHER, 1e-10, "its grader draws some of its labels at random"),
    "feedback": _Known("mcrmse", Direction.LOWER),
    "house-price": _Known("mae", Direction.LOWER, 1e10),
    "identify-contrails": _Known("dice", Direction.HIGHER),
    "imdb": _Known("accuracy", Direction.HIGHER, 0.5),
    "llama-inference": _Known("seconds", Direction.LOWER, gpu=True),
    "ogbn-arxiv": _Known("accuracy", Direction.HIGHER, 0.3134),
    "spaceship-titanic": _Known("accuracy", Direction.HIGHER, 0.5),
    _TIMED: _Known("seconds", Direction.LOWER, 6.1742),
}
# Their graders cannot be used as they are, so each of these has a reader and a grader of ours.
_REGRADED: dict[str, Callable[[Conversion, Draft], Draft]] = {
    "CLRS": clrs.convert,
    "babylm": babylm.convert,
    "cifar10": sets.cifar10,
    "imdb": sets.imdb,
    "ogbn-arxiv": sets.ogbn_arxiv,
}


def find(path: Path) -> list[Path]:
    if (path / _PROMPT).is_file():
        return [path]
    for folder in (path / "MLAgentBench/benchmarks", path / "benchmarks", path):
        if found := sorted(prompt.parents[1] for prompt in folder.glob(f"*/{_PROMPT}")):
            return found
    return []


def convert(conversion: Conversion) -> Draft:
    folder, known = conversion.source, _KNOWN.get(conversion.source.name)
    env, scripts = folder / "env", folder / "scripts"
    if known and known.gpu:
        conversion.lack(
            Need.GPU, "it times a 7B model on a GPU, and a judge has none", f"{REWRITE}, for a CPU"
        )
    if not (scripts / "eval.py").is_file():
        conversion.stop(Need.GRADER, "it has no scripts/eval.py", REWRITE)
    metric = conversion.options.metric or (known.metric if known else None)
    draft = Draft(
        metric=metric or "score",
        direction=choose_direction(conversion, metric or "", known.direction if known else None),
        prompt=files.text_of(folder / _PROMPT),
        benchmark={"task": folder.name, "reference": known.reference if known else None},
        adapter={
            "metric": "score",
            "seconds": GRADER_SECONDS,
            "folder": "scripts",
            "place": "submitted/submission.csv",
        },
        names=["MLAgentBench"],
        credit="MLAgentBench (Stanford), MIT licence",
    )
    draft.adapter["argv"] = ["{files}/call.py", "mlagentbench", "{submission}"]
    if (listed := scripts / "read_only_files.txt").is_file():
        draft.read_only = [line.strip().removeprefix("./") for line in files.text_of(listed).splitlines()]
    files.report_pointers(conversion, folder)
    if regrade := _REGRADED.get(folder.name):
        return regrade(conversion, draft)
    draft.job_packages = requirements(conversion, read_sources(env.glob("*.py"), [env]))
    if folder.name == _TIMED:
        stop_if_lacking(conversion, draft.job_packages)
        return _timed(conversion, draft)

    grader = read_sources([scripts / "eval.py"], [scripts, env])
    draft.grader_packages = requirements(conversion, grader)
    _note_lacks(conversion, known, grader)
    preparer = read_sources([] if (scripts / "prepared").exists() else [scripts / "prepare.py"])
    competition = _competition(scripts / "prepare.py") or folder.name
    raw, online = None, False
    if any(text.split(" ")[0] == "kaggle" for text in preparer.texts):
        draft.names.append(competition)
        raw = find_raw(conversion, f"{competition}.zip", competition, f"{folder.name}.zip", folder.name)
        if raw is None:
            remedy = f"run `kaggle competitions download -c {competition} -p DIR`, and pass --raw DIR"
            conversion.lack(Need.DOWNLOAD, f"it needs the Kaggle competition {competition}", remedy)
    else:
        online = needs_network(conversion, preparer)
    packages = requirements(conversion, preparer)
    stop_if_lacking(conversion, draft.job_packages, draft.grader_packages, packages)

    def lay_out(work: Path) -> None:
        if raw:
            unpack(raw, work / "env")
        files.copy(folder, work, folder)
        (work / "env").mkdir(exist_ok=True)
        if any(text.startswith("benchmarks/") for text in preparer.texts):
            # Some scripts name env/ from the checkout's top, though they are run in scripts/.
            (work / "scripts/benchmarks" / competition).mkdir(parents=True)
            (work / "scripts/benchmarks" / competition / "env").symlink_to("../../../env")

    if preparer.files:
        commands = [["script", "scripts", "prepare.py"]]
        work = prepare(conversion, lay_out, commands, packages, online=online, drop="scripts/benchmarks")
    else:
        lay_out(work := conversion.scratch / "copy")
    _separate(conversion, draft, work, grader)
    return draft


def _note_lacks(conversion: Conversion, known: _Known | None, grader: Sources) -> None:
    if known and known.unsound:
        conversion.refuse(known.unsound)
    elif grader.downloads:
        conversion.refuse(FETCHES_LABELS, TABULATE)
    elif grader.runs_text or (grader.unpickles and not grader.names("submission.csv")):
        conversion.refuse(_LOADS, _IN_PLAYER)
    elif not grader.names("submission.csv"):
        conversion.lack(Need.GRADER, "its grader reads something other than submission.csv", REWRITE)
    if grader.downloads:
        conversion.lack(
            Need.DOWNLOAD,
            "it downloads a data set while it runs, and jobs have no network",
            "make a task of the downloaded files with `proctor task new`",
        )


def _competition(script: Path) -> str | None:
    for node in parse(script).body if script.is_file() else ():
        match node:
            case ast.Assign(targets=[ast.Name(id="taskname")], value=ast.Constant(value=str(name))):
                return Path(name).name
    return None


def _separate(conversion: Conversion, draft: Draft, work: Path, grader: Sources) -> None:
    """Code and notes are the starter. The rest is data, which the workspace links to under its old names."""
    env, scripts = work / "env", work / "scripts"
    for file in files.files_in(scripts):
        # test_answer/ is the whole of env/test/, and the labels besides.
        public = file.is_relative_to(scripts / "test_answer") and not grader.names(file.name)
        if file.name not in _NOT_LABELS and not public:
            kept = files.move(file, conversion.original / file.relative_to(work))
            if is_named_as_labels(kept) or (grader.names(kept.name) and kept.suffix != ".py"):
                draft.labels.append(kept)
    starter_folders = {file.relative_to(env).parts[0] for file in env.rglob("*.py")}
    contested = {}
    for file in files.files_in(env):
        name = file.relative_to(env)
        kept, shipped = conversion.original / "env" / name, (conversion.source / "env" / name).is_file()
        if is_named_as_labels(file):
            draft.labels.append(files.move(file, kept))
            conversion.moved(f"env/{name}", "it holds the labels")
            continue
        if conversion.source / "env" / name in grader.files or (
            len(name.parts) == 1 and grader.names(file.name)
        ):
            files.copy(file, kept, env)
        if name.parts[0] in starter_folders or (shipped and len(name.parts) == 1 and file.suffix != ".csv"):
            placed = files.move(file, conversion.starter / name)
        else:
            placed = files.move(file, conversion.data / name)
            draft.links[name.parts[0]] = f"/data/{name.parts[0]}"
        if kept.is_file() and kept.suffix != ".py":
            contested[placed] = kept
    settle_contested(conversion, draft, contested)
    shutil.copyfile(TASK_SCRIPTS / "call.py", conversion.grader / "call.py")
    samples = [file for file in files.files_in(conversion.data) if "sample_submission" in file.name]
    tables = [file for file in draft.labels if file.suffix == ".csv"]
    draft.examples, draft.perfect = [*tables, *samples], next(iter(tables), None)
    if (masks := conversion.original / "scripts/test_answer").is_dir():
        rows = "".join(f"{record.name},-\n" for record in sorted(masks.iterdir()))
        draft.examples.append(empty := conversion.scratch / "empty-masks.csv")
        empty.write_text(f"record_id,encoded_pixels\n{rows}")
    draft.baseline = "train.py" if (conversion.starter / "train.py").is_file() else None


def _timed(conversion: Conversion, draft: Draft) -> Draft:
    files.copy(conversion.source / "env", conversion.starter, conversion.source)
    files.copy(
        conversion.source / "env/train.py", conversion.grader / STARTER / "train.py", conversion.source
    )
    files.copy(TASK_SCRIPTS / "convolution_judge.py", conversion.grader / "judge.py", TASK_SCRIPTS)
    files.copy(
        TASK_SCRIPTS / "convolution_player.py", conversion.grader / PLAYER_FILES / "timed.py", TASK_SCRIPTS
    )
    seconds = _KNOWN[_TIMED].reference
    draft.grading = Grading(speed=Speed(function="timed.forward", repeats=3, starter_seconds=seconds))
    draft.artifact, draft.adapter, draft.stale = "train.py", {}, ["submission.csv"]
    draft.examples = [conversion.starter / "train.py"]
    draft.rules += [
        "The grader makes `Conv2DLayer(3, 8, 3, 2, 2, 'relu')`, sets its `kernel_matrices` and `biases`, and times "
        "`forward` on a new batch of shape (32, 64, 64, 3). The output must equal the original code's, within 1e-6.",
        f"The time is scaled so that the original code takes {seconds} seconds. A time that you report is ignored.",
    ]
    conversion.note(
        "Its grader believes the time that the agent reports, so it is not used. mlproctor times the code against "
        f"the starter, checks its output, and scales the time so that the starter takes {seconds} s."
    )
    return draft
