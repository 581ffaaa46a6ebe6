"""Makes a judged task's board by grading its reference programs: `python -m mlproctor_grader.boards DIR`."""

import argparse
import ast
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.grading import FOLDER, Grading, pack
from mlproctor_catalog.format.text import read_text
from mlproctor_grader.judges.grade import JudgeFailed, judge
from mlproctor_sandbox.interface import Sandbox, SandboxError
from mlproctor_sandbox.open import open_sandbox

PROGRAMS = "private/programs.py"


def programs(task: Path) -> dict[str, str]:
    """Each public function of the task's programs file, as the source of a submission."""
    source = read_text(task, PROGRAMS)
    names = [node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    return {name: f"{source}\nglobals()[ENTRY] = {name}\n" for name in names if not name.startswith("_")}


def graded(sandbox: Sandbox, task: Path, sources: dict[str, str]) -> Iterator[tuple[str, float]]:
    settings = tomllib.loads(read_text(task, "task.toml"))
    grading = Grading.model_validate(settings["grading"])
    with tempfile.TemporaryDirectory() as scratch:
        bundle, artifact = Path(scratch, "bundle"), Path(scratch, "artifact")
        pack(task / FOLDER, bundle)
        for name, source in sources.items():
            artifact.write_text(source, encoding="utf-8")
            verdict = judge(sandbox, grading, bundle, artifact, name=settings["submission"]["path"])
            if verdict.raw_score is None:
                raise JudgeFailed(f"{name} has no score: {'; '.join(verdict.problems)}")
            yield name, float(verdict.raw_score)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Grade each program of {PROGRAMS}, and write {REFERENCE}.")
    parser.add_argument("task", type=Path, metavar="DIR")
    task = parser.parse_args().task
    rows = []
    try:
        sources = programs(task)
        for name, score in graded(open_sandbox("bubblewrap"), task, sources):
            rows.append(f"{name.replace('_', '-')},{score:.6g}\n")
            print(rows[-1], end="", flush=True)
        (task / REFERENCE).write_text("".join(["id,score\n", *rows]), encoding="utf-8", newline="\n")
    except (OSError, SyntaxError, ValueError, KeyError, JudgeFailed, SandboxError) as error:
        print(
            f"error: {f'task.toml lacks {error}' if isinstance(error, KeyError) else error}", file=sys.stderr
        )
        sys.exit(2)


if __name__ == "__main__":
    main()
