import pytest

from mlproctor_catalog.builders.importers.conversion import Options
from mlproctor_catalog.builders.importers.importer import import_tasks
from mlproctor_catalog.format.benchmark import BenchmarkName
from mlproctor_catalog.format.folder import load
from mlproctor_catalog.format.grading import FOLDER, pack
from mlproctor_cli.services.import_sandbox import ImportSandboxes
from tests.support.files import as_bytes


@pytest.fixture(scope="session")
def sandboxes():
    return ImportSandboxes("auto", print)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def bring(sandboxes, out):
    """Imports one task to `out`. No runtime is built, since that takes a package index and a minute."""

    def bring(benchmark, path, sandboxes=sandboxes, **options):
        (outcome,) = import_tasks(
            BenchmarkName(benchmark), path, out, Options(**{"build": False} | options), sandboxes
        )
        return outcome

    return bring


@pytest.fixture
def grade(sandboxes, out, tmp_path):
    def grade(content):
        task = load(out).task
        (tmp_path / "submitted").write_bytes(as_bytes(content))
        pack(out / FOLDER, tmp_path / "bundle")
        return sandboxes.grade(task.grading, tmp_path / "bundle", tmp_path / "submitted", task.artifact_path)

    return grade
