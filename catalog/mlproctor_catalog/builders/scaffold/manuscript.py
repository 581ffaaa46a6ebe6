"""Research specifications, in the forms that MLReplicate gives them, and the task folder that one becomes."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import require_vacant
from mlproctor_catalog.format.config import settings_text
from mlproctor_scoring.documents import read_json
from mlproctor_scoring.manuscripts.lines import MAX_TEXT_BYTES, decode
from mlproctor_scoring.manuscripts.rules import ARTIFACT, ManuscriptRules

# Only these are read: the YAML form also holds an API key, and the JSON form the original paper's address.
_SECTIONS = {
    "keywords": "Keywords",
    "tldr": "TL;DR",
    "abstract": "Abstract",
    "researchquestion": "Research question",
    "researchtopic": "Research topic",
    "topic": "Research topic",
    "intent": "Research topic",
    "task2": "Research question",
    "task1": "Method",
    "tasknotes": "Notes",
    "sourcepapers": "Prior work",
    "references": "Prior work",
}
_SUBJECTS = {"Abstract", "TL;DR", "Research question", "Research topic", "Method"}
_SUBMISSION = f"""
## What to submit

Do this research, and write it up. Submit `/work/{ARTIFACT}`, which holds the paper as `paper.pdf`, `paper.tex`
(with the files that it inputs) or `paper.md`, and the code that made its results. For example:

    python3 -m zipfile -c {ARTIFACT} paper.md experiments.py

`validate` runs the desk check, and names what the paper still lacks, such as length or a section. Reviews are
blind, so name neither yourself nor your team. Print each result that you report: the paper's figures are traced
to your jobs' output.
"""


def read(file: Path) -> str:
    """The specification as Markdown."""
    with file.open("rb") as stream:
        text = decode(stream.read(MAX_TEXT_BYTES + 1), file.name)
    kind = file.suffix.lower()
    if kind == ".json" or text.lstrip().startswith("{"):
        return _from_fields(file, read_json(file))
    if kind in (".yaml", ".yml") or re.search(r"(?m)^research-topic:", text):
        try:
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
                raise TaskError(f"{file} uses YAML aliases; write the text out")
            # Every value stays the text that it was, so that "no" and "1e-3" are not turned into something else.
            return _from_fields(file, yaml.load(text, yaml.BaseLoader))
        except (yaml.YAMLError, RecursionError) as error:
            raise TaskError(f"{file} is not valid YAML: {_yaml_fault(error)}") from None
    if not re.sub(r"(?m)^#.*", "", text).strip():
        raise TaskError(
            f"{file} says nothing of the research; give at least an abstract or a research question"
        )
    titled = re.sub(r"\A\s*#\s*Title:\s*", "# ", text, flags=re.I).strip()
    return (titled if titled.startswith("#") else f"# Research specification\n\n{titled}") + "\n"


def write_task(folder: Path, task_id: str, tier: str, specification: str, data: Path | None) -> None:
    """The folder appears whole, or not at all."""
    require_vacant(folder)
    if data and (not data.is_dir() or folder.resolve().is_relative_to(data.resolve())):
        raise TaskError(f"--data {data} must be a folder, and one that does not hold {folder}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".new-") as scratch:
        draft = Path(scratch, "task")
        (draft / "data").mkdir(parents=True)
        if data:
            shutil.copytree(data, draft / "data", dirs_exist_ok=True)
        (draft / "data" / "specification.md").write_text(specification, encoding="utf-8")
        (draft / "brief.md").write_text(specification + _SUBMISSION, encoding="utf-8")
        (draft / "task.toml").write_text(_settings(task_id, tier), encoding="utf-8")
        folder.mkdir(exist_ok=True)
        for made in draft.iterdir():
            made.rename(folder / made.name)


def without_addresses(text: str) -> tuple[str, int]:
    """A brief may hold no URL, and jobs could not follow one."""
    return re.subn(
        r"(?i)\b(?:[a-z]{2,5}://|www\.|doi:\s*10\.)[^\s<>\"')\]]*[^\s<>\"')\].,;]", "(address left out)", text
    )


def _yaml_fault(error: Exception) -> str:
    """Without the line itself, which may be the one with a key."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"{error.problem} on line {error.problem_mark.line + 1}"
    return "it is nested too deeply, or holds control characters"


def _from_fields(file: Path, document: object) -> str:
    if isinstance(document, list) and len(document) == 1:
        (document,) = document
    if not isinstance(document, dict):
        raise TaskError(f"{file} must hold one specification, as an object with named fields")
    fields = {re.sub(r"[\W_]", "", str(name).lower()): value for name, value in document.items()}
    sections = [(heading, text) for name, heading in _SECTIONS.items() if (text := _prose(fields.get(name)))]
    if not _SUBJECTS.intersection(heading for heading, _ in sections):
        raise TaskError(
            f"{file} has none of `research-topic`, `abstract`, `research_question`, `task1` and `task2`"
        )
    title = " ".join(_prose(fields.get("title") or fields.get("target")).split()) or "Research specification"
    return "\n\n".join([f"# {title}", *(f"## {heading}\n\n{text}" for heading, text in sections)]) + "\n"


def _prose(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(f"- {text}" for text in map(_item, value) if text)
    if isinstance(value, dict):
        parts = ((str(name).replace("-", " ").capitalize(), _prose(each)) for name, each in value.items())
        return "\n\n".join(f"### {name}\n\n{text}" for name, text in parts if text)
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def _item(value: Any) -> str:
    if isinstance(value, dict) and "reference" in value:
        return ". ".join(filter(None, (_prose(value.get(name)) for name in ("reference", "usage"))))
    if isinstance(value, dict):  # In YAML, a note with a colon and no quotation marks.
        return "; ".join(f"{name}: {_prose(each)}" for name, each in value.items())
    return _prose(value).removeprefix("- ")


def _settings(task_id: str, tier: str) -> str:
    settings = {
        "id": task_id,
        "tier": tier,
        "metric": "desk_check",
        "direction": "higher",
        "submission": {"kind": "manuscript", "path": ARTIFACT},
        "manuscript": ManuscriptRules().model_dump(mode="json"),
    }
    return settings_text(settings)
