"""A broker's process is killed with SIGKILL just before and just after its calls take effect on Kaggle."""

import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from datetime import timedelta

import pytest

from tests.support.kaggle import DROP
from tests.support.kaggle.guard import guarded
from tests.support.repository import ROOT

pytestmark = pytest.mark.system

# It loads once, and forks a broker for each line that it reads, since loading costs far more than a run.
FORKSERVER = """
import gc, os, sys
from mlproctor_broker.broker import Broker
from mlproctor_broker.platforms.kaggle import packing
from mlproctor_broker.platforms.kaggle.adapter import KagglePlatform
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.settings import Settings
from mlproctor_scoring.spec import Check
from sqlalchemy.orm import configure_mappers
from tests.support.rules import Noted

configure_mappers()
packing.repair_isolated = packing.repair_archive_isolated = lambda *_: Check(valid=True)
gc.freeze()
for line in sys.stdin:
    database, blobs, endpoint, token, evaluation = line.split()
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    print(os.getpid(), flush=True)
    os.dup2(2, 1)
    controller = Controller(Settings(database_url=database, blob_url=blobs), Noted())
    platform = KagglePlatform(KaggleSettings(kaggle_endpoint=endpoint, kaggle_token=token))
    broker = Broker(controller, {"kaggle": platform}, "killed")
    for _ in range(20):
        broker.process(evaluation)
    os._exit(0)
"""
# Any other moment leaves the database and Kaggle as one of these does.
MOMENTS = [
    ("file", "before", "upload"),
    ("file", "after", "upload"),
    ("file", "before", "CreateSubmission"),
    ("file", "after", "CreateSubmission"),
    ("file", "after", "GetSubmission"),
    ("code", "before", "upload"),
    ("code", "before", "CreateDataset"),
    ("code", "after", "CreateDataset"),
    ("code", "before", "SaveKernel"),
    ("code", "after", "SaveKernel"),
    ("code", "after", "GetKernelSessionStatus"),
    ("code", "before", "CreateCodeSubmission"),
    ("code", "after", "CreateCodeSubmission"),
]


@pytest.fixture(scope="module")
def forkserver():
    with guarded():
        environment = dict(os.environ)
    with subprocess.Popen(
        [sys.executable, "-c", FORKSERVER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        cwd=ROOT,
    ) as process:
        yield process


@pytest.mark.parametrize(("kind", "when", "step"), MOMENTS)
def test_a_killed_broker_costs_neither_a_second_submission_nor_the_score(
    official, exam, forkserver, kind, when, step
):
    official[0].controller.database.ahead = timedelta()  # the other process has the true clock
    it = exam(code=(code := kind == "code"))
    it.contest.lagging, it.contest.pending_looks = True, 0

    broker = Future()

    def kill(call):
        os.kill(broker.result(60), signal.SIGKILL)
        return DROP

    it.kaggle.fail(step, kill, after=when == "after")
    settings = it.rules.controller.settings
    given = (
        settings.database_url,
        settings.blob_url,
        it.kaggle.url,
        it.kaggle.settings["kaggle_token"],
        it.id,
    )
    print(*given, file=forkserver.stdin, flush=True)
    broker.set_result(int(forkserver.stdout.readline()))
    assert int(forkserver.stdout.readline()) == -signal.SIGKILL
    assert (it.row.state, it.row.broker) == ("pending", "killed")

    it.rules.pass_time(3600)
    it.rules.sweep()
    assert it.row.lease is None
    it.process(2)
    it.contest.lagging = False
    assert (it.end().raw_score, len(it.contest.submissions)) == ("0.25", 1)
    assert len(it.kaggle.notebooks.datasets) == sum(map(len, it.kaggle.notebooks.versions.values())) == code
