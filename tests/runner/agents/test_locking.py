import fcntl
import tempfile

import pytest

from mlproctor_runner.agents.locking import alone
from mlproctor_runner.errors import RunnerError


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def assert_kept_out():
    with pytest.raises(RunnerError, match="is running one"), alone("url", "one"):
        pass


def test_a_refused_command_leaves_the_lock_and_its_holder_leaves_no_file(tmp_path):
    with alone("url", "one"), alone("url", "another"):
        assert_kept_out()
        assert_kept_out()
    assert list(tmp_path.iterdir()) == []


def test_a_command_that_starts_as_another_ends_still_keeps_a_third_out(monkeypatch):
    first = alone("url", "one")
    first.__enter__()

    def ending_the_first(*arguments, flock=fcntl.flock):
        monkeypatch.setattr(fcntl, "flock", flock)
        first.__exit__(None, None, None)
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", ending_the_first)
    with alone("url", "one"):
        assert_kept_out()
