"""A job on its way from a dispatcher to a pod."""

import contextlib
import threading
from types import SimpleNamespace

from mlproctor_workers.pods import plans
from mlproctor_workers.pods.placing import Placing


def test_a_gpu_job_that_is_being_prepared_keeps_no_pod_from_being_named_or_cleared_away():
    settings = SimpleNamespace(pod_cache_folder=None, pod_cache_claim=None)
    placing, seen = Placing(None, settings, "run", threading.Lock()), []
    pod = SimpleNamespace(name="evicted", labels={plans.RUN: "run"})

    def share(_):
        seen.append(placing.awaits(pod))
        return "saved"

    lease = SimpleNamespace(assignment=SimpleNamespace(beside=["agent"]), share=share)
    placing._prepare(lease, threading.Event(), contextlib.ExitStack())
    assert (seen, placing.awaits(pod)) == ([False], True)
