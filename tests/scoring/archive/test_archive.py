import random
import zipfile

import pytest

from mlproctor_scoring import archive
from mlproctor_scoring.errors import TaskFault
from mlproctor_scoring.isolated import check_archives_until_valid, repair_archive_isolated
from tests.support.files import zip_link, zipped

SCRIPT = ("inference.py", "print('hello')\n")


def packed(*files, method=zipfile.ZIP_DEFLATED):
    return zipped(files, method)


def patched(data, offset, value):
    """With a field of the last directory entry changed."""
    at = data.rindex(b"PK\x01\x02") + offset
    return data[:at] + value + data[at + len(value) :]


@pytest.mark.parametrize(
    "files",
    [
        [SCRIPT],
        [SCRIPT, ("model/", ""), ("model/w..bin", b"\0" * 100), ("model.py", "not ( Python"), ("é.txt", "")],
        [("./", ""), ("./inference.py", "\ufeffx = '\\d'\r\n")],
        [("inference.py", "# coding: latin-1\nx = 'é'".encode("latin-1"))],
    ],
)
def test_an_ordinary_archive_is_valid_and_left_as_it_is(blob, tmp_path, files):
    check = archive.repair(blob(packed(*files)), tmp_path / "out")
    assert (check.valid, check.problems, check.repairs) == (True, (), ())
    assert not (tmp_path / "out").exists()


FAULTS = {
    "not a zip": b"id,y\n1,2",
    "cut short": packed(SCRIPT)[:-9],
    "damaged": packed(SCRIPT, ("w", "weights"), method=zipfile.ZIP_STORED).replace(b"weights", b"weighty"),
    "it holds no files": packed(),
    "lacks 'inference.py' at its top; it holds 'a/b/inference.py'": packed(("a/b/inference.py", "1")),
    "it holds 'a/inference.py'": packed(("a/inference.py", "1"), ("w", "")),
    "'../w' in the zip archive leads outside": packed(SCRIPT, ("../w", "")),
    "'/w' in the zip archive leads outside": packed(SCRIPT, ("/w", "")),
    "leads outside": packed(SCRIPT, ("a\\..\\..\\w", "")),
    "no usable name": packed(SCRIPT, ("a\nb", "")),
    "too long a name": packed(SCRIPT, ("w" * 256, "")),
    "is a link": packed(SCRIPT, (zip_link("w"), "elsewhere")),
    "'inference.py' twice": packed(SCRIPT, ("./inference.py", "1")),
    "'a' both as a file and as a folder": packed(SCRIPT, ("a", ""), ("a.b", ""), ("a/b", "")),
    "encrypted": patched(packed(SCRIPT), 8, b"\x01"),
    "other than deflate": packed(SCRIPT, method=zipfile.ZIP_BZIP2),
    "not valid Python on line 2": packed(("inference.py", "x = 1\nreturn x")),
    "is empty": packed(("inference.py", "\n")),
    "save it as UTF-8": packed(("inference.py", "x = 1".encode("utf-16"))),
    "nested too deeply": packed(("inference.py", "-" * 100_000 + "1")),
    "larger than 2 MiB": packed(("inference.py", "#" * 3 * 2**20)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_archive_is_refused_with_its_cause(blob, cause):
    check = archive.check(blob(FAULTS[cause]))
    assert not check.valid
    assert cause in check.problems[0]


def test_size_and_count_are_bounded_before_anything_is_unpacked(blob):
    data = packed(SCRIPT, *((name, "") for name in "abc"))
    for name in b"abc":
        at = data.rindex(b"PK\x01\x02", 0, data.rindex(bytes([name]) + b"PK"))
        data = data[: at + 24] + b"\0\0\0\xf0" + data[at + 28 :]
    assert "limit of 8 GiB" in archive.check(blob(data)).problems[0]
    many = packed(SCRIPT, *((str(n), "") for n in range(archive.MAX_ENTRIES)), method=zipfile.ZIP_STORED)
    assert "too many files" in archive.check(blob(many)).problems[0]


def test_an_entry_that_understates_its_size_is_damaged(blob):
    data = patched(packed(SCRIPT, ("w", "0" * 10**6)), 24, b"\x01\0\0\0")
    assert "damaged" in archive.check(blob(data)).problems[0]


def test_random_damage_always_gets_a_verdict(blob):
    draw, data, verdicts = random.Random(0), packed(SCRIPT, ("model/w", "weights" * 9)), set()
    for _ in range(300):
        damaged = bytearray(data)
        damaged[draw.randrange(len(data))] = draw.randrange(256)
        verdicts.add(archive.check(blob(bytes(damaged))).valid)
    assert verdicts == {True, False}


def test_a_wrapping_folder_is_a_repair_and_is_gone_from_the_repaired_archive(blob, tmp_path):
    files = [("code/inference.py", "x = 1"), ("code\\model\\w", "1"), ("__MACOSX/code/._w", "")]
    check = repair_archive_isolated(blob(packed(*files)), tmp_path / "one")
    assert check.repairs == (
        "read backslashes in paths as slashes",
        "took the folder 'code' as the top of the archive",
    )
    with zipfile.ZipFile(tmp_path / "one") as repaired:
        assert {name: repaired.read(name) for name in repaired.namelist()} == {
            "inference.py": b"x = 1",
            "model/w": b"1",
        }
    archive.repair(blob(packed(*reversed(files))), tmp_path / "two")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


def test_a_child_checks_archives_until_one_is_valid_and_a_lost_file_is_no_verdict(blob, tmp_path):
    files = [blob(packed(SCRIPT)), blob(packed(("run.sh", "(("))), tmp_path / "lost"]
    assert [check.valid for check in check_archives_until_valid(files, ["run.sh"])] == [False, True]
    with pytest.raises(TaskFault, match="cannot be read"):
        check_archives_until_valid(files[2:])
