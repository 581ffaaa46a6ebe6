"""Keeping a job running for as long as a test needs, in a way that does not hold up its replay."""

import contextlib

WAIT = "while [ -e /tmp/hold ]; do sleep 0.05; done"


@contextlib.contextmanager
def holding(service, run):
    """A job that runs `WAIT` waits until this is left. It takes one job of the run to find the run's `/tmp`."""
    run.job(["touch", f"/tmp/{run.id}"]).wait()
    (mark,) = service.home.glob(f"worker/scratch/*/tmp/{run.id}")
    (hold := mark.with_name("hold")).touch()
    yield
    hold.unlink()
