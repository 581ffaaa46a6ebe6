"""Admission's checks of the public files: that they give away neither the source nor the labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath

import polars as pl

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.admission.answer_leaks import LeakSearch
from mlproctor_catalog.admission.judge_leaks import Withheld
from mlproctor_catalog.admission.leaks.attack import Attack, Finding, Score
from mlproctor_catalog.admission.leaks.documents import tables_in_documents
from mlproctor_catalog.admission.leaks.examples import Examples
from mlproctor_catalog.admission.leaks.listing import list_public, unread
from mlproctor_catalog.admission.official_leaks import ExposureSearch
from mlproctor_catalog.admission.public_tables import SAMPLE, Survey
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.format.folder import ANSWERS, TaskFolder
from mlproctor_catalog.format.tables import (
    INDEX,
    PublicTable,
    delimited_files,
    is_named_as_table,
    is_named_as_test_labels,
    public_files,
    tables_among,
    unreadable_texts,
)
from mlproctor_catalog.format.task import SubmissionKind
from mlproctor_catalog.format.text import MAX_TEXT_BYTES, peek_text
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.snapshot import Snapshot
from mlproctor_scoring.spec import SubmissionSpec, Track
from mlproctor_scoring.table import read_table

_MAX_DOCUMENTS = 1000
_KEPT_BYTES = 2**24


class Inspection:
    """Each check yields its problems. What one reads, the later checks and the attacks use."""

    def __init__(self, folder: TaskFolder, warnings: list[str]) -> None:
        self._folder, self._warnings = folder, warnings
        self._headers: dict[str, list[str]] = {}
        self.sample: pl.DataFrame | None = None
        self.answers: pl.DataFrame | None = None
        self.survey: Survey | None = None
        self._files = public_files(folder.task)
        self._kept: list[PublicTable] | None = None
        self.findings: dict[str, Finding] = {}
        self.unsearched: list[str] = []
        self.compared_whole: list[str] = []
        """The judge's data files of which only whole copies were looked for."""

    def labels(self) -> Iterator[str]:
        folder, task = self._folder, self._folder.task
        yield from _private_copies(folder)
        columns = [task.spec.id_column, *task.spec.target_columns]
        self.sample = _read_columns(folder.root / SAMPLE, columns)
        self.answers = _read_columns(folder.answers, columns) if folder.answers else None
        # A large task's tables are read again rather than all held in memory.
        notes: list[str] = []
        if sum(file.size for file in self._files.values()) <= _KEPT_BYTES:
            self._kept = list(self._tables(notes))
        search = self._start_search(self._tables())
        for table in self._tables(notes):
            self._headers[table.name] = table.frame.columns
            if self.survey is not None and not isinstance(search, ExposureSearch):
                self.survey.take(table)
            if isinstance(search, LeakSearch):
                self._note_copies(search, table)
            elif search is not None and (leak := search.examine(table)):
                if leak.certain:
                    yield leak.message
                else:
                    self._warnings.append(leak.message)
        if isinstance(search, LeakSearch) and self.answers is not None:
            for table in self._documents(self.answers[task.spec.id_column]):
                self._note_copies(search, table)
        self._warnings += notes
        self.unsearched += notes
        if self.answers is None:
            self.unsearched.append(
                "the labels are not in the task's folder, so admission could look only for files and "
                "columns that look like labels"
            )
        yield from self._named_as_labels(self._headers)

    def learn(self, score: Score, board: Snapshot | None) -> int:
        """Add what the attack that learns finds to the findings. Returns how many tries it made."""
        assert self.answers is not None
        assert self.survey
        examples = Examples(self._folder.task.spec, self.answers, self.survey)
        attack = Attack(examples, score, board)
        for found in self._found_by(attack, examples):
            if (copy := self.findings.get(found.name)) is None:
                self.findings[found.name] = found
            else:
                scored = "a raw score of " + found.message.partition("a raw score of ")[2]
                message = copy.message + f"; learning from it gives {scored}" * bool(found.raw_score)
                self.findings[found.name] = replace(found, message=message, refuses=True)
        return attack.tries

    def left_out(self) -> list[str]:
        """All that the checks so far did not search."""
        lines = list(unread(self._listing, self._headers))  # First, since listing adds to `unsearched`.
        return [*self.unsearched, *lines]

    @cached_property
    def _listing(self) -> pl.DataFrame:
        return list_public(self._folder.root, self._files, self.unsearched)

    def _tables(self, notes: list[str] | None = None) -> Iterable[PublicTable]:
        if self._kept is not None:
            return self._kept
        return tables_among(self._folder.root, self._files, [] if notes is None else notes)

    def _documents(self, ids: pl.Series) -> Iterator[PublicTable]:
        return tables_in_documents(self._folder.root, self._files, ids)

    def _found_by(self, attack: Attack, examples: Examples) -> list[Finding]:
        documents = list(self._documents(examples.ids[: examples.tests]))
        found = attack.findings(lambda: chain(self._tables(), documents), self._listing, self.sample)
        self._warnings += attack.warnings
        self.unsearched += attack.unsearched
        return found

    def _note_copies(self, search: LeakSearch, table: PublicTable) -> None:
        for leak in search.copies(table):
            name = f"{table.name}:{leak.column}"
            if leak.certain:
                self.findings.setdefault(name, Finding(name, leak.what, refuses=True))
            else:
                self._warnings.append(leak.message)

    def _learn_a_judges(self, name: str, labels: pl.DataFrame, *, guessed: bool) -> None:
        """If it is a guess which columns are the labels, what is learned only warns."""
        spec = SubmissionSpec(
            id_column=labels.columns[0], target_columns=tuple(labels.columns[1:]), metric="judge"
        )
        survey = Survey(spec, labels.to_series())
        for table in self._tables():
            survey.take(table)
        examples = Examples(spec, labels, survey)
        for found in self._found_by(Attack(examples, None, None), examples):
            if found.refuses and guessed:
                self._warnings.append(
                    f"{found.message}, if the labels are those in {name}; check whether they are"
                )
            elif found.refuses:
                self.findings.setdefault(found.name, found)

    def private_files(self, shared: Sequence[str]) -> Iterator[str]:
        """In place of `labels`, where the artifact is not a prediction table."""
        root, task = self._folder.root, self._folder.task
        withheld = Withheld(self._folder, shared)
        yield from withheld.copies()
        searches = withheld.searches()
        self.compared_whole = [name for name in withheld.data_files() if name not in searches]
        for search in searches.values():
            any(map(search.learn_test_table, tables_among(root, withheld.within_reach, [])))
        for table in tables_among(root, withheld.within_reach, self._warnings if searches else []):
            if not table.name.startswith("private/"):  # Agents never see the player's headers.
                self._headers[table.name] = table.frame.columns
            for leak in filter(None, (search.examine(table) for search in searches.values())):
                if leak.certain:
                    yield leak.message
                else:
                    self._warnings.append(leak.message)
        for name, labels in withheld.labels.items():
            self._learn_a_judges(name, labels, guessed=name in withheld.guessed)
        if task.grading:
            yield from self._named_as_labels(self._headers if searches else {})

    def _named_as_labels(self, searched: Iterable[str]) -> Iterator[str]:
        for name in (f"data/{file.path}" for file in self._folder.task.data if file.size):
            if is_named_as_test_labels(name) and not any(_is_in(table, name) for table in searched):
                yield (
                    f"{name} has a name that suggests test labels, and could not be searched; leave it out "
                    "or rename it"
                )

    def source(self) -> Iterator[str]:
        task = self._folder.task
        yield from source_scan.findings(task)
        yield from unreadable_texts(self._folder.root, task)
        yield from _document_findings(self._folder)
        columns = {f"data/{file.path}": list[str]() for file in delimited_files(task.data)}
        columns |= {f"starter/{file.path}": [] for file in delimited_files(task.starter)}
        columns |= {name: found for name, found in self._headers.items() if is_named_as_table(name)}
        for name, found in columns.items():
            yield from _header_findings(self._folder, name, found)

    def _start_search(self, tables: Iterable[PublicTable]) -> LeakSearch | ExposureSearch | None:
        task, spec = self._folder.task, self._folder.task.spec
        if self.sample is not None:
            self.survey = Survey(spec, self.sample[spec.id_column])
        if self.answers is not None:
            sample = self.sample
            if sample is None:
                sample = _read_columns(self._folder.root / SAMPLE, [spec.id_column])
            search = LeakSearch(
                self.answers, spec.id_column, None if sample is None else sample[spec.id_column]
            )
            any(map(search.learn_test_table, tables))
            return search
        if task.track is Track.OFFLINE or self.sample is None or self.survey is None:
            return None
        exposure = ExposureSearch(spec, self.sample, self.survey, rerun=task.kind is SubmissionKind.CODE)
        for table in tables:
            self.survey.take(table)
            exposure.learn(table)
        return exposure


def _is_in(table: str, file: str) -> bool:
    return table == file or table.startswith(f"{file}/")


def _document_findings(folder: TaskFolder) -> Iterator[str]:
    """Starter files, and the documents among the data. The data themselves may mention anything."""
    task = folder.task
    names = [f"starter/{file.path}" for file in task.starter]
    names += [f"data/{file.path}" for file in task.data if _is_document(file.path)][:_MAX_DOCUMENTS]
    for name in names:
        text = peek_text(folder.root / name, MAX_TEXT_BYTES)
        if text and not name.lower().endswith((".csv", ".tsv")):
            yield from source_scan.scan_text(name, text, task.source, source_scan.Reading.CODE)


def _is_document(path: str) -> bool:
    file = PurePosixPath(path.lower())
    return source_scan.is_named_as_document(file) or (file.suffix in (".md", ".rst") and len(file.parts) == 1)


def _private_copies(folder: TaskFolder) -> Iterator[str]:
    for name in (ANSWERS, REFERENCE):
        if (folder.root / name).is_file() and (copy := folder.files.get(file_sha256(folder.root / name))):
            yield f"{copy.relative_to(folder.root).as_posix()} is a copy of {name}; agents must not see it"


def _read_columns(path: Path, columns: list[str]) -> pl.DataFrame | None:
    try:
        return read_table(path, columns).frame if path.is_file() else None
    except (ScoringError, OSError):
        return None  # The checks of the sample and the answers report it.


def _header_findings(folder: TaskFolder, name: str, columns: list[str]) -> Iterator[str]:
    """Column names and the title lines above them, or the first line of a table that could not be read."""
    path, columns = folder.root / name, [column for column in columns if column != INDEX]
    text = peek_text(path, 65536) if path.is_file() else None
    lines = (text or "").strip().split("\n")[:50]
    header = next((at for at, line in enumerate(lines) if all(column in line for column in columns[:5])), 0)
    for words in [*columns, *lines[:header]] or lines[:1]:
        if giveaway := source_scan.first_giveaway(words, folder.task.source):
            yield f"the header {words!r:.100} of {name} gives away {giveaway}; change it"
            return
