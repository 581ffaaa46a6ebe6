"""What an inclusion proof costs in a log of 1,000,000 entries, beside one of 1,000."""

import base64
import random
import statistics
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from benchmarks.log_tree import nodes_of
from benchmarks.rows import Row
from mlproctor_controller.audit import receipts
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.queue.celery import IN_PROCESS, Queues
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Counter, LogEntry, LogNode
from mlproctor_scoring.audit import merkle

SIZES = (1_000, 1_000_000)
PROOFS = 2_000


def entry(index: int) -> bytes:
    return b'{"index":%d,"kind":"intervention"}' % index


def filled(folder: Path, size: int) -> Controller:
    """The rows that `size` appends would leave, inserted in bulk."""
    folder.mkdir()
    settings = Settings(
        database_url=f"sqlite:///{folder}/state.db",
        blob_url=str(folder),
        grader_url="",
        grant_key="",
        log_secret="",
    )
    controller = Controller(settings, Queues(IN_PROCESS))
    controller.database.upgrade()
    with controller.write() as tx:
        insert = tx.session.connection().execute
        insert(
            sa.insert(LogEntry),
            [{"position": at, "kind": "intervention", "entry": entry(at)} for at in range(size)],
        )
        nodes = nodes_of(map(entry, range(size)))
        insert(sa.insert(LogNode), [{"id": node, "hash": digest} for node, digest in nodes])
        tx.session.get_one(Counter, "log").value = size
    return controller


def seconds_for_a_proof(controller: Controller, size: int, root: bytes, choose: random.Random) -> float:
    index = choose.randrange(size)
    started = time.perf_counter()
    with controller.read() as tx:
        proof = receipts.inclusion_proof(tx, index, size)
    taken = time.perf_counter() - started
    merkle.verify_inclusion(
        merkle.leaf_hash(entry(index)), index, size, list(map(base64.b64decode, proof)), root
    )
    return taken


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        logs = {size: filled(Path(scratch) / str(size), size) for size in SIZES}
        roots = {}
        for size, controller in logs.items():
            with controller.read() as tx:
                roots[size] = merkle.root(size, log_entries.nodes(tx))
        choose, times = random.Random(17), {size: [] for size in SIZES}
        for _ in range(PROOFS):  # in turn, so that a busy machine slows both alike
            for size in SIZES:
                times[size].append(seconds_for_a_proof(logs[size], size, roots[size], choose))
    small, large = (statistics.median(times[size]) for size in SIZES)
    work, baseline = f"An inclusion proof among {SIZES[1]:,} entries", f"among {SIZES[0]:,}"
    return [Row(work, 1000 * large, "ms", baseline, 1000 * small)]
