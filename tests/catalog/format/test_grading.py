"""A judge's settings, and the bundle of its files."""

import os

import pytest

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.grading import Grading, pack
from tests.support.files import write_dedented


def test_the_same_files_pack_to_the_same_bytes_and_a_link_is_refused(tmp_path):
    files = {"judge.py": "pass", "é/x": "1"}
    write_dedented(tmp_path / "a", files)
    write_dedented(tmp_path / "b", {"__pycache__/judge.pyc": "", **dict(reversed(files.items()))})
    os.utime(tmp_path / "b/judge.py", (0, 0))
    for name in "ab":
        pack(tmp_path / name, tmp_path / f"{name}.zip")
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    (tmp_path / "a/link").symlink_to("judge.py")
    with pytest.raises(TaskError, match="symbolic link"):
        pack(tmp_path / "a", tmp_path / "a.zip")


@pytest.mark.parametrize(
    "settings",
    [
        {"judge": "../judge.py"},
        {"judge": "player/judge.py"},
        {"seconds": True},
        {"seconds": float("inf")},
        {"speed": {"function": "solve"}},
        {"player": {"secs": 1}},
    ],
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Grading.model_validate(settings)
