"""Searching and reading the papers that a task offers, with SQLite's FTS5.

An index holds only the papers up to one cut-off. A filter over a shared one would not do, since BM25 weighs a word
by all the texts in its index. Each process builds its own from the blob, so every gateway gives the same answers.
"""

import contextlib
import functools
import hashlib
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Iterator

from mlproctor import operations as ops
from mlproctor_catalog.format.literature import Literature, last_day, read_collection
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.storage.blobs import Blobs

_PASSAGE_CHARACTERS = 1500
_EXCERPT_CHARACTERS = 500
_PASSAGE = re.compile(rf"(?s).{{1,{_PASSAGE_CHARACTERS}}}(?:\s|\Z)|.{{1,{_PASSAGE_CHARACTERS}}}")
_WORD = re.compile(r"[^\W_]+")

# Papers are ranked by their best passage. That tells a reader where to start, and bounds the work of `snippet`,
# which grows with the square of a row's matches.
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE papers (number INTEGER PRIMARY KEY, id TEXT UNIQUE, title TEXT, date TEXT, size INTEGER);
CREATE TABLE places (passage INTEGER PRIMARY KEY, paper INTEGER, start INTEGER);
CREATE INDEX in_order ON places (paper, start);
CREATE VIRTUAL TABLE passages USING fts5(title, text, tokenize = 'porter unicode61 remove_diacritics 2');
"""
_RANKED = """
WITH scored AS MATERIALIZED (SELECT rowid AS passage, bm25(passages, 4, 1) AS score FROM passages(?))
SELECT paper, passage, start, min(score) AS best FROM scored JOIN places USING (passage)
GROUP BY paper ORDER BY best, paper LIMIT ?
"""
_EXCERPT = "SELECT snippet(passages, 1, '', '', '…', 48) FROM passages(?) WHERE rowid = ?"
_SPAN = """
SELECT start, text FROM places JOIN passages ON passages.rowid = passage
WHERE paper = ? AND start BETWEEN ? AND ? ORDER BY start
"""


def prepare(blobs: Blobs, literature: Literature) -> None:
    """Build the index now. Like `search` and `read`, it raises `OSError` if that cannot be done."""
    with _index(blobs, literature).opened():
        pass


def search(blobs: Blobs, literature: Literature, request: ops.SearchPapers) -> ops.PapersReply:
    words = dict.fromkeys(_WORD.findall(unicodedata.normalize("NFC", request.query).lower()))
    if not words:
        raise Refusal(Code.BAD_REQUEST, "the query has no words; give a few, such as 'label smoothing'")
    # Only letters and digits get in, and within quotes FTS5 takes even NOT and NEAR for words.
    match = " OR ".join(f'"{word}"' for word in list(words)[: limits.QUERY_WORDS])
    found = []
    with _index(blobs, literature).opened() as index:
        ranked = index.execute(_RANKED, (match, min(request.limit, limits.FOUND_PAPERS))).fetchall()
        for number, passage, start, _ in ranked:
            name, title, date = index.execute(
                "SELECT id, title, date FROM papers WHERE number = ?", (number,)
            ).fetchone()
            (excerpt,) = index.execute(_EXCERPT, (match, passage)).fetchone()
            excerpt = " ".join(excerpt.split())[:_EXCERPT_CHARACTERS]
            found.append(ops.FoundPaper(paper=name, title=title, date=date, excerpt=excerpt, offset=start))
    return ops.PapersReply(papers=found)


def read(blobs: Blobs, literature: Literature, request: ops.ReadPaper) -> ops.PaperReply:
    with _index(blobs, literature).opened() as index:
        paper = index.execute(
            "SELECT number, title, date, size FROM papers WHERE id = ?", (request.paper,)
        ).fetchone()
        if paper is None:
            raise Refusal(
                Code.NOT_FOUND, f"there is no paper {quoted(request.paper)}; use an id that a search gave"
            )
        number, title, date, size = paper
        start = min(request.offset, size)
        end = min(start + min(request.limit, limits.PAPER_CHARACTERS), size)
        passages = index.execute(_SPAN, (number, start - _PASSAGE_CHARACTERS, end)).fetchall()
    text = "".join(passage[max(start - at, 0) : end - at] for at, passage in passages)
    return ops.PaperReply(paper=request.paper, title=title, date=date, text=text, size=size, eof=end == size)


class _Index:
    def __init__(self, blobs: Blobs, literature: Literature) -> None:
        self._blobs, self._literature = blobs, literature
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._database = self._database or self._built()
                yield self._database
        except sqlite3.OperationalError as error:
            raise OSError(f"the index of the papers {self._literature.collection} failed: {error}") from error

    def _built(self) -> sqlite3.Connection:
        # With no name, it is a temporary file that goes with its connection, even if the process is killed.
        database = sqlite3.connect("", check_same_thread=False)
        close = weakref.finalize(self, database.close)
        try:
            database.executescript(_SCHEMA)
            self._fill(database)
            database.commit()
        except BaseException:
            close()
            raise
        return database

    def _fill(self, database: sqlite3.Connection) -> None:
        sha256 = self._literature.collection
        with self._blobs.local([sha256]) as (path,), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise OSError(f"the collection of papers {sha256} is damaged")
            file.seek(0)
            for paper in read_collection(file):
                if last_day(paper.date) > self._literature.cutoff:
                    continue
                number = database.execute(
                    "INSERT INTO papers VALUES (NULL, ?, ?, ?, ?)",
                    (paper.id, paper.title, paper.date, len(paper.text)),
                ).lastrowid
                for passage in _PASSAGE.finditer(paper.text):
                    row = database.execute(
                        "INSERT INTO places VALUES (NULL, ?, ?)", (number, passage.start())
                    ).lastrowid
                    database.execute(
                        "INSERT INTO passages (rowid, title, text) VALUES (?, ?, ?)",
                        (row, paper.title, passage[0]),
                    )


_index = functools.lru_cache(maxsize=limits.PAPER_INDEXES)(_Index)
