"""The copies from which running jobs' files are saved, which a pod's disk must have room for."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mlproctor_controller.limits import MIB
from mlproctor_workers.workspace import live
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.overlap import Overlap


@pytest.mark.parametrize(("disk_mib", "at_once"), [(1, 1), (2, 2)])
def test_jobs_that_save_together_copy_no_more_than_the_quota(tmp_path, monkeypatch, disk_mib, at_once):
    checkout, both, counts = Checkout(tmp_path / "work", None), threading.Barrier(2), []
    checkout.root.mkdir()
    (checkout.root / "model").write_bytes(b"x" * MIB)

    def upload(*_):
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait(0.5 if at_once == 1 else 60)
        counts.append(len(list(tmp_path.glob("tmp*/model"))))
        return ["model"]

    def save(_):
        job = SimpleNamespace(artifact_path="out", budget=SimpleNamespace(disk_mib=disk_mib))
        files = live.LiveCheckout(checkout, overlap, SimpleNamespace(assignment=job), tmp_path)
        return files.save_all()

    overlap = Overlap(None, 0, jobs={"job": None})
    monkeypatch.setattr(live.saving, "upload", upload)
    monkeypatch.setattr(live.LiveCheckout, "_fitting", lambda _, look, *__, **___: look.changed)
    monkeypatch.setattr(live, "within_list", lambda changes, _: (changes, []))
    with ThreadPoolExecutor() as threads:
        list(threads.map(save, range(2)))
    assert (len(counts), max(counts)) == (2, at_once)
