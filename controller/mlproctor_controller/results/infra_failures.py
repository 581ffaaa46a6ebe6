"""Faults of ours that can leave a run with nothing to submit though no job of it was lost while running."""

import json

from mlproctor import operations as ops
from mlproctor._admin.pools import NodeState
from mlproctor_controller.errors import Code
from mlproctor_controller.jobs import workers
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.storage.tables.exchanges import Recording
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import events

_WORK = {op for op, kind in ops.OPERATIONS.items() if kind.is_work}


def pool_is_unwell(tx: Transaction, run: Run) -> bool:
    """Its workers are turning jobs away, for a full disk or a broken engine, and none is serving."""
    states = {node.state for node in workers.listing(tx) if run.pool in node.pools}
    return NodeState.UNWELL in states and NodeState.SERVING not in states


def last_work_met_a_full_disk(tx: Transaction, run: Run) -> bool:
    """By the sealed part of the recording, so the answer never changes."""
    recording = tx.session.get(Recording, run.id)
    met = False
    for line in events.lines(tx, run.id, 0, (recording and recording.sealed_entries) or 0):
        if met or Code.STORAGE_FULL.encode() in line:  # most recordings need no parsing
            entry = json.loads(line)
            code = entry.get("refusal", {}).get("code")
            if entry.get("op") in _WORK and code in (None, Code.STORAGE_FULL):
                met = code is not None
    return met
