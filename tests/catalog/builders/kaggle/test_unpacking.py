import bz2
import gzip
import io
import shutil
import tarfile

import py7zr
import pytest

from mlproctor_catalog.builders.kaggle.unpacking import unpack, walk
from mlproctor_catalog.errors import TaskError
from tests.support.files import tarred, zip_link, zipped


def seven_zipped(files, **options):
    content = io.BytesIO()
    with py7zr.SevenZipFile(
        content, "w", filters=[{"id": py7zr.FILTER_LZMA2, "preset": 0}], **options
    ) as archive:
        for name, data in files:
            archive.writestr(data, name)
    return content.getvalue()


def nested(depth):
    return zipped({f"{depth}.zip": nested(depth - 1)} if depth else {"core.txt": "x"})


@pytest.fixture
def unpacked(tmp_path):
    def run(content, **options):
        (work := tmp_path / "work").mkdir()
        (tmp_path / "download").write_bytes(content)
        try:
            unpack(tmp_path / "download", work / "data", **options)
        finally:
            assert sorted(path.name for path in tmp_path.iterdir()) == ["download", "work"]
        return {path: (work / "data" / path).read_bytes() for path in walk(work / "data")}

    return run


def test_archives_inside_archives_end_up_where_a_reader_would_look(unpacked):
    download = {
        "train.csv.zip": zipped({"train.csv": "a", "__MACOSX/._train.csv": "litter"}),
        "train.csv": "a",
        "test.json.7z": seven_zipped([("data/processed/test.json", b"b")]),
        "audio.7z": seven_zipped([("audio/1.wav", b"c"), ("audio/empty.wav", b""), ("audio/x/2.wav", b"d")]),
        "flat.zip": zipped({"1.png": "e", "win\\2.png": "f"}),
        "extra.tar.gz": tarred({"./extra/more.zip": zipped({"deep.csv": "g"})}, "gz"),
        "key.csv.gz": gzip.compress(b"h"),
        "notes.txt.bz2": bz2.compress(b"i"),
        "arrays.npz": (arrays := zipped({"x.npy": "j"})),
    }
    assert unpacked(zipped(download)) == {
        "train.csv": b"a",
        "test.json": b"b",
        "audio/1.wav": b"c",
        "audio/empty.wav": b"",
        "audio/x/2.wav": b"d",
        "flat/1.png": b"e",
        "flat/win/2.png": b"f",
        "extra/deep.csv": b"g",
        "key.csv": b"h",
        "notes.txt": b"i",
        "arrays.npz": arrays,
    }


SPARSE = {"GNU.sparse.map": "0,2000000", "GNU.sparse.realsize": "1"}
REFUSED = {
    "zip traversal": (lambda: zipped({"../../outside": "x"}), "leads out"),
    "zip traversal by backslash": (lambda: zipped({"..\\..\\outside": "x"}), "leads out"),
    "drive letter": (lambda: zipped({"C:\\outside": "x"}), "leads out"),
    "inner tar traversal": (
        lambda: zipped({"a.tgz": tarred({"../../outside": b""}, "gz")}),
        r"a\.tgz .* leads out",
    ),
    "zip link": (lambda: zipped({zip_link("link"): "../outside"}), "a link"),
    "tar link": (lambda: tarred({"link": b""}, "gz", type=tarfile.SYMTYPE, linkname=".."), "a link"),
    "tar hard link": (
        lambda: tarred({"link": b""}, "gz", type=tarfile.LNKTYPE, linkname="../download"),
        "a link",
    ),
    "control character": (lambda: zipped({"a\nb": "x"}), "not printable"),
    "long name": (lambda: zipped({"a" * 300: "x"}), "too long"),
    "one name twice": (lambda: zipped({"a": "1", "./a": "2"}), "collide"),
    "one name twice in 7z": (lambda: seven_zipped([("a", b"1"), ("a", b"2")]), "collide"),
    "file and folder": (lambda: zipped({"a": "1", "a/b": "2"}), "collide"),
    "inner collision": (lambda: zipped({"a.csv": "1", "a.zip": zipped({"a.csv": "2"})}), r"--deny a\.zip"),
    "too deep": (lambda: nested(5), "at most 4"),
    "zip bomb": (lambda: zipped({"a": bytes(2 * 10**6)}), "more than 1.0 MB"),
    "7z bomb": (lambda: seven_zipped([("a", bytes(2 * 10**6))]), "more than 1.0 MB"),
    "gzip bomb": (lambda: zipped({"a.gz": gzip.compress(bytes(2 * 10**6))}), "more than 1.0 MB"),
    "bomb in parts": (
        lambda: zipped({f"{n}.zip": zipped({str(n): bytes(400_000)}) for n in range(3)}),
        "1.0 MB",
    ),
    "tar bomb": (lambda: tarred({"a": bytes(2 * 10**6)}, "gz"), "more than 1.0 MB"),
    "sparse tar bomb": (
        lambda: tarred({"a": bytes(2 * 10**6)}, "gz", pax_headers=SPARSE),
        "more than 1.0 MB",
    ),
    "tar device": (lambda: tarred({"pipe": b""}, "gz", type=tarfile.FIFOTYPE), "a link or a device"),
    "cut short": (lambda: zipped({"a": "x" * 999})[:-30], "damaged or cut short"),
    "damaged 7z": (lambda: zipped({"a.7z": seven_zipped([("a", b"x")])[:-9]}), r"a\.7z is damaged"),
    "a web page": (lambda: b"<html>Sign in</html>", "not a zip, 7z"),
    "password": (lambda: seven_zipped([("a", b"x")], password="p", header_encryption=True), "password"),
}


@pytest.mark.parametrize(("make", "reason"), REFUSED.values(), ids=REFUSED)
def test_an_unsafe_or_broken_archive_is_refused_with_the_reason(unpacked, make, reason):
    with pytest.raises(TaskError, match=reason):
        unpacked(make(), max_bytes=10**6)


def test_a_link_in_a_7z_archive_is_refused(unpacked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    (folder / "file").write_text("x")
    (folder / "link").symlink_to("file")
    with py7zr.SevenZipFile(content := io.BytesIO(), "w", filters=[{"id": py7zr.FILTER_COPY}]) as archive:
        archive.writeall(folder, "data")
    with pytest.raises(TaskError, match="a link"):
        unpacked(content.getvalue())


@pytest.mark.parametrize("kind", ["7z", "tar"])
def test_files_get_ordinary_modes_and_names_whatever_the_archive_says(
    unpacked, tmp_path_factory, tmp_path, kind
):
    (file := tmp_path_factory.mktemp("modes") / "file").write_text("x")
    ordinary = file.stat().st_mode
    file.chmod(0o4777)
    with py7zr.SevenZipFile(content := io.BytesIO(), "w", filters=[{"id": py7zr.FILTER_COPY}]) as archive:
        archive.write(file, "win\\a")
    packed = content.getvalue() if kind == "7z" else tarred({"win\\a": b"x"}, mode=0o4777)
    assert unpacked(packed) == {"win/a": b"x"}
    assert (tmp_path / "work/data/win/a").stat().st_mode == ordinary


def test_nothing_is_unpacked_onto_a_disk_that_cannot_hold_it(unpacked, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(TaskError, match=r"has 1\.0 MB free"):
        unpacked(zipped({"a": "x"}))
    assert walk(tmp_path / "work") == []
