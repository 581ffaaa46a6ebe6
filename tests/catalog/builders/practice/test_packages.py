import hashlib

import pytest

from mlproctor_catalog.builders.practice import debian
from mlproctor_catalog.builders.practice.entries import Origin
from mlproctor_catalog.builders.practice.packages import Packages
from mlproctor_catalog.builders.starter.sources import Member
from mlproctor_catalog.errors import TaskError
from tests.support.environment import export
from tests.support.files import tarred
from tests.support.wheels import pip_settings, write_wheel

CONTENT = b"a,b\n1,2\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
WHEEL = Origin(
    package="toydata",
    version="1.0",
    files={"toy/rows.csv": SHA256},
    names=(),
    credit="",
    terms="",
    changes=(),
)
DEB = WHEEL.model_copy(update={"debian": True})


def toy_wheel(folder, content=CONTENT):
    write_wheel(folder, "toydata", "1.0", files={"toy/rows.csv": content})


def deb(content=CONTENT, name="./toy/rows.csv"):
    parts = {
        "debian-binary": b"2.0\n",
        "control.tar.xz": b"odd",
        "data.tar.xz": tarred({name: content}, "xz"),
    }
    return b"!<arch>\n" + b"".join(
        f"{part:48}{len(body):<10}`\n".encode() + body + b"\n" * (len(body) % 2)
        for part, body in parts.items()
    )


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder that is pip's only source, by the user's own configuration."""
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    export(monkeypatch, pip_settings(tmp_path / "index"))
    return tmp_path / "index"


def test_a_damaged_copy_in_the_cache_is_replaced_and_a_sound_one_is_reused(index, tmp_path):
    toy_wheel(index)
    (cache := tmp_path / "cache/mlproctor/packages").mkdir(parents=True)
    (cache / "toydata-1.0-a-b-c.whl").write_bytes(b"cut short")
    told = []
    assert [Packages().read(WHEEL, told.append) for _ in range(2)] == [[CONTENT], [CONTENT]]
    assert told == ["downloading toydata 1.0"]


def test_a_package_that_pip_cannot_get_is_named_and_asked_for_once(index):
    packages, told = Packages(), []
    for _ in range(2):
        with pytest.raises(TaskError, match=r"toydata==1\.0.*--packages"):
            packages.read(WHEEL, told.append)
    assert len(told) == 1


def test_nothing_is_downloaded_into_a_folder_of_packages(index, tmp_path):
    toy_wheel(index)
    with pytest.raises(TaskError, match=r"no wheel of toydata 1\.0"):
        Packages(tmp_path).read(WHEEL)
    with pytest.raises(TaskError, match="is not a folder"):
        Packages(tmp_path / "nowhere")


def test_a_file_with_another_hash_is_never_returned(tmp_path):
    toy_wheel(tmp_path, b"other")
    (tmp_path / "toydata_1.0_all.deb").write_bytes(deb(b"other"))
    for origin in (WHEEL, DEB):
        with pytest.raises(TaskError, match="pinned SHA-256"):
            Packages(tmp_path).read(origin)


def test_a_debian_package_is_read_from_its_archive_or_where_it_is_installed(tmp_path):
    (tmp_path / "toydata_1.0_all.deb").write_bytes(deb())
    assert Packages(tmp_path).read(DEB) == [CONTENT]
    members = [Member("toydata", "1.0", str(tmp_path / "rows.csv"), SHA256)]
    for content, read in ((CONTENT, [CONTENT]), (b"other", None)):
        (tmp_path / "rows.csv").write_bytes(content)
        assert debian.from_installed(members) == read


@pytest.mark.parametrize(
    "archive", [b"", b"<html>", deb()[:100], deb()[:230], deb(name="./other")], ids=range(5)
)
def test_a_damaged_debian_archive_is_named(tmp_path, archive):
    (tmp_path / "toydata_1.0_all.deb").write_bytes(archive)
    with pytest.raises(TaskError, match=r"toydata_1\.0_all\.deb.*download it again"):
        Packages(tmp_path).read(DEB)


def test_a_machine_without_apt_get_is_told_how_to_supply_the_archive(index, monkeypatch):
    monkeypatch.setenv("PATH", str(index))
    with pytest.raises(TaskError, match=r"no apt-get.*--packages"):
        Packages().read(DEB)
