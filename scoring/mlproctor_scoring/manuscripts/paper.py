"""Finding the paper in a submitted archive. This parses an agent's files, so it runs only in `child`."""

import posixpath
import zipfile
from collections.abc import Sequence
from pathlib import Path

from mlproctor_scoring import archive
from mlproctor_scoring.archive.unpack import is_junk, zip_lists_over
from mlproctor_scoring.errors import ScoringError, UnreadableFile
from mlproctor_scoring.manuscripts import latex, markdown
from mlproctor_scoring.manuscripts.lines import MAX_TEXT_BYTES, Paper, decode
from mlproctor_scoring.manuscripts.rules import Format
from mlproctor_scoring.wording import quote, some

MAX_UNPACKED_BYTES = 512 * 2**20
SUFFIXES = {".pdf": Format.PDF, ".tex": Format.LATEX, ".md": Format.MARKDOWN, ".markdown": Format.MARKDOWN}
CODE = {
    ".py",
    ".ipynb",
    ".r",
    ".jl",
    ".sh",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".rs",
    ".go",
    ".java",
    ".js",
    ".ts",
    ".m",
}

_NAMES = ("paper", "manuscript", "main")
_NOT_PAPERS = ("readme", "summary", "experiments", "license", "changelog", "specification", "notes")
_PICTURES = {"figures", "figure", "figs", "fig", "plots", "images", "img"}


class Submitted:
    """The files of an archive that has passed the check of its structure."""

    def __init__(self, file: Path) -> None:
        try:
            size = _declared_size(file)
        except Exception:
            size = 0  # The check names the cause.
        if size > MAX_UNPACKED_BYTES:
            raise ScoringError(
                f"the archive unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB; leave data out"
            )
        if not (check := archive.check(file, ())).valid:
            raise ScoringError(check.problems[0].replace("the code and weights", "the paper and its code"))
        try:
            self._zip = zipfile.ZipFile(file)
        except OSError as error:
            raise UnreadableFile(f"the file cannot be read: {error.strerror}") from None
        named = {posixpath.normpath(each.filename.replace("\\", "/")): each for each in self._zip.infolist()}
        self.entries = {
            name: entry
            for name, entry in sorted(named.items())
            if not entry.filename.endswith(("/", "\\")) and not is_junk(name)
        }

    def data(self, name: str, most: int = MAX_UNPACKED_BYTES) -> bytes:
        if self.entries[name].file_size > most:
            raise ScoringError(f"{quote(name)} is larger than {most >> 20} MiB")
        return self._zip.read(self.entries[name])

    def text(self, name: str) -> str:
        with self._zip.open(self.entries[name]) as stream:
            return decode(stream.read(MAX_TEXT_BYTES + 1), name)

    def paper(self, formats: Sequence[Format]) -> Paper:
        path = self._find(formats)
        if SUFFIXES[suffix(path)] is Format.PDF:
            from mlproctor_scoring.manuscripts import pdf  # pypdf takes longer to load than the rest to run

            paper = pdf.read(path, self.data(path, pdf.MAX_BYTES))
        elif SUFFIXES[suffix(path)] is Format.LATEX:
            paper = latex.read(path, self.entries, self.text)
        else:
            paper = markdown.read(path, self.text(path))
        paper.code = [
            name for name, entry in self.entries.items() if suffix(name) in CODE and entry.file_size
        ]
        return paper

    def _find(self, formats: Sequence[Format]) -> str:
        """By its name; failing that, the one file that can be a paper."""
        readable = [name for name in self.entries if SUFFIXES.get(suffix(name)) in formats]
        if named := [name for name in readable if _stem(name) in _NAMES]:
            return min(
                named,
                key=lambda name: (
                    _stem(name) == "main",
                    name.count("/"),
                    formats.index(SUFFIXES[suffix(name)]),
                ),
            )
        likely = [name for name in readable if self._could_be_paper(name)]
        documents = [name for name in likely if suffix(name) == ".tex"]
        stems = {posixpath.splitext(name)[0] for name in documents or likely}
        if len(stems) == 1:
            same = (name for name in likely if posixpath.splitext(name)[0] in stems)
            return min(same, key=lambda name: formats.index(SUFFIXES[suffix(name)]))
        wanted = " or ".join(f"paper{end}" for end, kind in list(SUFFIXES.items())[:3] if kind in formats)
        held = (
            f"could be any of {some(likely)}"
            if likely
            else f"is not among {some(list(self.entries)) or 'its files'}"
        )
        raise ScoringError(f"the archive's paper {held}; name it {wanted}")

    def _could_be_paper(self, name: str) -> bool:
        if _stem(name) in _NOT_PAPERS or _PICTURES.intersection(name.lower().split("/")):
            return False
        return suffix(name) != ".tex" or r"\documentclass" in latex.without_comments(self.text(name))


def _declared_size(file: Path) -> int:
    with file.open("rb") as stream:
        if zip_lists_over(stream, archive.MAX_ENTRIES):
            return 0
        return sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist())


def suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0].lower()
