"""AIRS-Bench: a folder under airsbench/tasks/rad/, with three scripts and no starter code."""

from pathlib import Path

from pydantic import BaseModel, FiniteFloat

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.airs import programs
from mlproctor_catalog.builders.importers.conversion import GRADER_SECONDS, REWRITE, Conversion, Draft
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import find_raw, needs_network, prepare
from mlproctor_catalog.builders.importers.sources import Sources, read_sources
from mlproctor_scoring.spec import Direction, Tier

_METADATA = "metadata.yaml"
_GAPS = "every forecast must be a number"


class _Best(BaseModel):
    sota_score: FiniteFloat | None = None


class _Facts(BaseModel):
    name: str
    dataset: str
    config: str = "default"
    metric: str
    category: str | None = None
    scoring_column: str | list[str] | None = None
    optimal_score: FiniteFloat | None = None
    sota: list[_Best] | None = None


class _Metadata(BaseModel):
    metric_lower_is_better: bool
    logging_info: _Facts
    container_python_requirements: str | list[str] = []
    evaluate_container_python_requirements: str | list[str] = []
    prepare_code_python_requirements: str | list[str] = []


def find(path: Path) -> list[Path]:
    folder = path.parent if path.name == _METADATA else path
    # The copies under tasks/mlgym/ do not run as they are.
    for place in (folder.parent.parent / "rad" / folder.name, folder):
        if (place / _METADATA).is_file() and (place == folder or folder.parent.name == "mlgym"):
            return [place]
    for below in ("airsbench/tasks/rad", "tasks/rad", "rad", "."):
        if found := sorted(file.parent for file in (path / below).glob(f"*/{_METADATA}")):
            return found
    return []


def convert(conversion: Conversion) -> Draft:
    folder = conversion.source
    metadata = files.read_yaml(folder / _METADATA, _Metadata)
    facts = metadata.logging_info
    if not (folder / "evaluate.py").is_file():
        conversion.stop(Need.GRADER, "it has no evaluate.py", REWRITE)
    scripts = [folder / "prepare.py", folder / "evaluate_prepare.py"]
    if absent := [script.name for script in scripts if not script.is_file()]:
        conversion.lack(Need.FILE, f"it has no {' or '.join(absent)}", "use a complete checkout")
    grader, preparer = read_sources([folder / "evaluate.py"]), read_sources(scripts)
    runs_programs = grader.runs_text and folder / programs.RUNNER in grader.files
    if grader.runs_text and not runs_programs:
        conversion.refuse(
            "its grader runs the submitted programs in a process that holds their expected output",
            f"{REWRITE}, which has a player run them",
        )
    draft = _draft(conversion, metadata)
    for_jobs = _listed(metadata.container_python_requirements)
    draft.job_packages = requirements(conversion, Sources(), for_jobs)
    if runs_programs:
        # Of their grader only the runner is used, and pyext, which they declare for it, is replaced.
        packages = requirements(conversion, preparer, for_jobs)
    else:
        for_grader = _listed(metadata.evaluate_container_python_requirements)
        draft.grader_packages = requirements(conversion, grader, for_grader)
        for_preparer = [*for_jobs, *_listed(metadata.prepare_code_python_requirements)]
        packages = requirements(conversion, preparer, for_preparer)
    online = needs_network(conversion, preparer)
    files.report_pointers(conversion, folder)
    place = f"{facts.dataset}/{facts.config}"
    files.inside(conversion.scratch, place)
    if (raw := find_raw(conversion, place, bare=False)) is None:
        conversion.lack(
            Need.DOWNLOAD,
            f"it needs the Hugging Face data set {facts.dataset} ({facts.config})",
            f"run the checkout's datasets/download_hf_datasets.sh DIR, which makes DIR/{place}, and pass --raw DIR",
        )
    stop_if_lacking(conversion, draft.job_packages, draft.grader_packages, packages)
    assert raw

    def lay_out(work: Path) -> None:
        files.copy(folder, work / "task", folder)
        files.copy(raw, work / "raw" / place, raw)
        for name in ("public", "private", "log", "examples"):
            (work / name).mkdir()
        # Their script copies a submission to the labels. The judge will put the real one there.
        (work / "log/submission.csv").touch()

    def step(script: str, into: str) -> list[str]:
        places = ["--global-shared-data-dir", "raw", "--agent-data-mount-dir", into, "--agent-log-dir", "log"]
        return ["script", ".", f"task/{script}", *places]

    columns = _listed(facts.scoring_column or [])
    steps = [step("prepare.py", "public"), step("evaluate_prepare.py", "private")]
    if not runs_programs:
        steps.append(["examples", "private/test_with_labels", "examples", *columns])
    work = prepare(conversion, lay_out, steps, packages, online=online)
    (work / "private/submission.csv").unlink(missing_ok=True)
    files.move(work / "public", conversion.data)
    if runs_programs:
        programs.install_judge(conversion, draft, work / "private/test_with_labels")
        return draft
    files.move(work / "private", conversion.original / "data")
    for file in grader.files:
        files.copy(file, conversion.original / file.relative_to(folder), folder)
    draft.labels = [file for file in files.files_in(conversion.original / "data") if file.suffix == ".csv"]
    gold = sorted(folder.glob("gold_submission*.csv"))
    for file in gold:
        conversion.moved(file.name, "it is a gold submission")
    draft.examples = [*gold[:1], *files.files_in(work / "examples"), *draft.labels]
    if "label_target" in columns and "isnan" in grader.calls:
        draft.adapter["gaps"] = _GAPS
        draft.rules.append(f"{_GAPS.capitalize()}.")
        conversion.note(
            "Its grader skips forecasts that are NaN, so a submission that holds one is invalid here."
        )
    return draft


def _draft(conversion: Conversion, metadata: _Metadata) -> Draft:
    facts = metadata.logging_info
    metric = conversion.options.metric or facts.metric
    declared = Direction.LOWER if metadata.metric_lower_is_better else Direction.HIGHER
    argv = ["evaluate.py", "--submission-file", "data/submission.csv"]
    return Draft(
        metric=metric,
        direction=conversion.options.direction or declared,
        prompt=files.text_of(conversion.source / "project_description.md"),
        benchmark={
            "task": facts.name,
            "sota": facts.sota[0].sota_score if facts.sota else None,
            "optimum": facts.optimal_score,
            "group": facts.category,
        },
        adapter={"metric": metric, "seconds": GRADER_SECONDS, "argv": argv, "place": "data/submission.csv"},
        tier=Tier.HARD,
        names=["AIRS-Bench", facts.name, facts.dataset],
        links={"data": "/data"},
        credit="AIRS-Bench (Meta), CC BY-NC 4.0",
    )


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
