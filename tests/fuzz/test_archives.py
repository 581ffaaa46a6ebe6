import bz2
import gzip
import io
import lzma
import zipfile
from unittest import mock

import py7zr
from hypothesis import strategies as st
from py7zr.helpers import ArchiveTimestamp

from mlproctor_catalog.builders.kaggle.unpacking import unpack, walk
from mlproctor_scoring import archive
from tests.fuzz.fuzzing import DAMAGE, folder_of, fuzz, is_clear, unless_refused
from tests.support.files import tarred, zipped

FILES = {"inference.py": b"print('ok')\n", "weights/a.bin": bytes(range(256)), "weights/b.txt": b"0.5\n" * 40}


def seven_zipped(method, *, packed_header):
    """With a fixed time, so that the same damage always meets the same bytes."""
    with (
        mock.patch.object(ArchiveTimestamp, "from_now", return_value=ArchiveTimestamp(2**57)),
        py7zr.SevenZipFile(file := io.BytesIO(), "w", filters=[{"id": method}]) as packed,
    ):
        packed.set_encoded_header_mode(packed_header)
        for name, content in FILES.items():
            packed.writestr(content, name)
    return file.getvalue()


DOWNLOADS = {
    "zip": zipped(FILES),
    "stored zip": zipped(FILES, zipfile.ZIP_STORED),
    "7z": seven_zipped(py7zr.FILTER_DEFLATE, packed_header=True),
    "stored 7z": seven_zipped(py7zr.FILTER_COPY, packed_header=False),
    "tar.gz": gzip.compress(tarred(FILES), mtime=0),
    "tar.bz2": bz2.compress(tarred(FILES)),
    "tar.xz": lzma.compress(tarred(FILES), preset=0),
}
NAMES = st.lists(
    st.sampled_from(
        [
            "a",
            "b",
            "A",
            "inference.py",
            "/",
            "/",
            "\\",
            ".",
            "..",
            "C:",
            " ",
            "\n",
            "\u00e9",
            ".zip",
            "._",
            "__MACOSX",
        ]
    ),
    min_size=1,
    max_size=4,
).map("".join)


def unpacked(content):
    """The files, or None after a refusal. Either way nothing is written outside the scratch folder."""
    with folder_of({"download": content, "scratch/kept": ""}) as root:
        into = root / "scratch/data"
        done = unless_refused(lambda: unpack(root / "download", into))
        assert {path.name for path in root.iterdir()} == {"download", "scratch"}
        return done and {path: (into / path).read_bytes() for path in walk(into)}


def test_the_undamaged_downloads_unpack():
    assert {kind: unpacked(content) for kind, content in DOWNLOADS.items()} == dict.fromkeys(DOWNLOADS, FILES)


def test_a_tar_that_is_cut_short_between_two_files_or_has_a_damaged_header_is_refused():
    whole = tarred(FILES)
    assert unpacked(whole) == FILES
    for content in (whole[:1024], whole[:1100], whole[:1030] + b"!" + whole[1031:]):
        assert unpacked(content) is None


def test_a_zip_whose_first_entry_swallows_the_others_is_refused():
    content = bytearray(DOWNLOADS["zip"])
    content[content.index(b"PK\x01\x02") + 33] = 1  # The high byte of its comment's length.
    assert unpacked(bytes(content)) is None
    with folder_of({"given": bytes(content)}) as root:
        assert "damaged" in archive.check(root / "given").problems[0]


@fuzz(75, kind=st.sampled_from(list(DOWNLOADS)), damage=DAMAGE)
def test_a_damaged_download_is_refused_or_unpacks_whole(kind, damage):
    assert unpacked(damage(DOWNLOADS[kind])) in (None, FILES)


@fuzz(40, method=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]), damage=DAMAGE)
def test_a_damaged_artifact_is_refused_or_holds_what_was_packed(method, damage):
    content = damage(zipped({f"top/{name}": data for name, data in FILES.items()}, method))
    with folder_of({"given": content}) as root:
        check = archive.repair(root / "given", root / "plain")
        assert all(map(is_clear, check.problems))
        if check.valid:
            with zipfile.ZipFile(root / "plain") as plain:
                assert {name: plain.read(name) for name in plain.namelist()} == FILES


@fuzz(30, names=st.lists(NAMES, max_size=4))
def test_a_valid_artifact_unpacks_inside_its_folder_whatever_its_names(names):
    with folder_of({"given": zipped(dict.fromkeys(["inference.py", *names], b"x = 1"))}) as root:
        check = archive.repair(root / "given", root / "plain")
        if check.valid:
            with zipfile.ZipFile(root / ("plain" if check.repairs else "given")) as packed:
                for name in packed.namelist():
                    assert (root / "top" / name).resolve().is_relative_to(root.resolve() / "top")


@fuzz(30, outer=st.lists(NAMES, max_size=2), inner=st.lists(NAMES, max_size=3), name=NAMES)
def test_archives_inside_a_download_are_unpacked_or_refused_whatever_their_names(outer, inner, name):
    files = dict.fromkeys(outer, b"outer") | {f"{name}.zip": zipped(dict.fromkeys(inner, b"inner"))}
    found = unpacked(zipped(files))
    assert not found or all(data in (b"outer", b"inner") or data[:2] == b"PK" for data in found.values())
