"""A service whose disk is far smaller than a run's quota. No agent can make that the service's fault."""

import hashlib
import shutil

import pytest

from tests.support.disks import small_disk
from tests.support.service import Service
from tests.support.waiting import until

MIB = 2**20


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "size=200m,nr_inodes=8000") as path:
        yield path


@pytest.fixture
def small(tmp_path, disk):
    with Service(tmp_path, home=disk / "home", starter_tasks=False, checkout_cache_mib=500) as service:
        yield service


def sh(run, line, *arguments):
    return run.job(["sh", "-c", line, *arguments]).wait()


def test_a_sparse_file_larger_than_the_disk_is_stored_fetched_and_graded_in_no_room(small, disk):
    run, before = small.begin(), shutil.disk_usage(disk).used
    assert sh(run, "truncate -s 1G x; echo end >> x; truncate -s 250M submission.csv").state == "succeeded"
    digest = hashlib.sha256()
    for chunk in [bytes(MIB)] * 1024 + [b"end\n"]:
        digest.update(chunk)
    assert run.list("x")[0].sha256 == digest.hexdigest()
    until(lambda: not list(small.home.glob("worker/checkouts/*")))
    assert sh(run, "tail -c 4 x").stdout == "end\n"
    assert run.evaluate().wait().state == "invalid"
    assert shutil.disk_usage(disk).used - before < 10 * MIB
