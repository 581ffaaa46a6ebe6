import os
import stat

import pytest

from mlproctor._atomic import atomic_write


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"new", [path])


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path):
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_a_secret_is_private_while_it_is_still_a_draft(tmp_path):
    (drafts := tmp_path / "drafts").mkdir()
    with atomic_write(tmp_path / "secret", mode=0o600, drafts=drafts):
        assert [stat.S_IMODE(draft.stat().st_mode) for draft in drafts.iterdir()] == [0o600]


def test_a_durable_file_reaches_the_disk_before_its_name_does(tmp_path, monkeypatch):
    path, synced = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda opened: synced.append((os.fstat(opened), path.exists())))
    with atomic_write(path, durable=True) as file:
        file.write(b"whole")
    assert [(status.st_ino, named) for status, named in synced] == [
        (path.stat().st_ino, False),
        (tmp_path.stat().st_ino, True),
    ]
    assert synced[0][0].st_size == 5
