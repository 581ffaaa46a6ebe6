"""A broker's process is killed with SIGKILL just before and just after each call takes effect on Kaggle."""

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
import os, sys
from mlproctor_broker.broker import Broker
from mlproctor_broker.platforms.kaggle import packing
from mlproctor_broker.platforms.kaggle.adapter import KagglePlatform, KaggleSettings
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.settings import Settings
from mlproctor_scoring.spec import Check
from sqlalchemy.orm import configure_mappers
from tests.support.rules import Noted

configure_mappers()
packing.repair_isolated = packing.repair_archive_isolated = lambda *_: Check(valid=True)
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
FILE_STEPS = ["GetSubmissionLimits", "StartSubmissionUpload", "upload", "CreateSubmission", "GetSubmission"]
CODE_STEPS = [
    "StartBlobUpload",
    "upload",
    "CreateDataset",
    "SaveKernel",
    "GetKernelSessionStatus",
    "CreateCodeSubmission",
    "GetSubmission",
]
# Before a call that only reads is the same moment as after it.
CHANGING = {"upload", "CreateSubmission", "CreateDataset", "SaveKernel", "CreateCodeSubmission"}
MOMENTS = [
    pytest.param(
        code, step, after, id=f"{'code' if code else 'file'}-{'after' if after else 'before'}-{step}"
    )
    for code, steps in ((False, FILE_STEPS), (True, CODE_STEPS))
    for step in steps
    for after in ((False, True) if step in CHANGING else (True,))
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


@pytest.mark.parametrize(("code", "step", "after"), MOMENTS)
def test_a_killed_broker_costs_neither_a_second_submission_nor_the_score(
    official, exam, forkserver, code, step, after
):
    official[0].controller.database.ahead = timedelta()  # the other process has the true clock
    it = exam(code=code)
    it.contest.lagging, it.contest.pending_looks = True, 0

    broker = Future()

    def kill(call):
        os.kill(broker.result(60), signal.SIGKILL)
        return DROP

    it.kaggle.fail(step, kill, after=after)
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
