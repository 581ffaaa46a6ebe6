"""This checkout, and the published figures that may lie beside it."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.environment import inherited

ROOT = Path(__file__).parents[2]
JUDGED_TASKS = ROOT / "catalog/mlproctor_catalog/builders/starter/judged"
VECTORS = ROOT.parent / "shared/vectors"
needs_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason="../shared/vectors is absent")


def copy_working_tree(target):
    """Without what git ignores."""
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, env=inherited("GIT_"), text=True
    )
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target
