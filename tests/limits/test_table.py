"""Each row of docs/reference/limits.md is met by a test here, or has its figures compared with the code."""

import ast
import re
from pathlib import Path

import pytest

from mlproctor._admin.launches import MOST_WAIT_SECONDS
from mlproctor.operations import MAX_WAIT_SECONDS
from mlproctor_broker.platforms.kaggle import notebooks
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_catalog.builders.derive import media, pictures, sounds
from mlproctor_catalog.builders.importers import conversion, preparing, proving
from mlproctor_catalog.builders.importers.mlgym import convert as mlgym
from mlproctor_catalog.format.grants import GRANT_SECONDS
from mlproctor_catalog.format.protocol import HOUR, TIER_BUDGETS
from mlproctor_controller import limits
from mlproctor_controller.limits import GIB
from mlproctor_controller.settings import Settings
from mlproctor_scoring import isolated
from mlproctor_workers.settings import NodeSettings

HERE = Path(__file__).parent
KAGGLE, NODE = KaggleSettings.model_construct(), NodeSettings.model_construct()
WORKER = limits.WORKER_ALLOWANCE

# No test here reaches these: they are times, rates, or sizes that are far too large for a cap of 1 GiB.
FIGURES = {
    "A slow body": [limits.BODY_SILENCE_SECONDS, limits.BODY_BYTES_PER_SECOND / 1024],
    "A worker's token": [WORKER.open_requests, WORKER.held_bytes / limits.MIB, WORKER.rate],
    "`wait`": [MAX_WAIT_SECONDS],
    "A team's waiting launches": [limits.WAITING_LAUNCHES],
    "A launch's wait": [MOST_WAIT_SECONDS / 86_400],
    "A hosted agent's restarts": [limits.RESTARTS_AFTER_LOSS, limits.RESTARTS_AFTER_OUTAGE],
    "Idling after the model budget is spent": [limits.SPENT_GRACE_SECONDS],
    "Wall clock": [budget.wall_seconds / HOUR for budget in TIER_BUDGETS.values()],
    "Bytes in automatic saves": [limits.AUTOSAVE_FACTOR, limits.AUTOSAVE_DISK_PART],
    "Versions in automatic saves": [limits.AUTOSAVED_FILES],
    "Cores": [budget.cores for budget in TIER_BUDGETS.values()],
    "Checking or grading one file": [isolated.MEMORY_BYTES / GIB, isolated.SECONDS_PER_FILE],
    "The grant to upload labels": [GRANT_SECONDS / 60],
    "Preparing an imported task": [preparing._SECONDS / HOUR],
    "Running an imported task's starter": [proving._BASELINE_SECONDS / 60],
    "An imported grader": [conversion.GRADER_SECONDS / HOUR, mlgym.MAX_GRADER_SECONDS / HOUR],
    "Waiting for Kaggle": [Settings.model_construct().patience("kaggle") / HOUR] * 2,
    "`inference.py` on Kaggle": [KAGGLE.kaggle_notebook_seconds / HOUR],
    "A notebook that stays running": [KAGGLE.kaggle_notebook_wait_seconds / HOUR, notebooks.TRIES],
    "A derived task's files": [media.MAX_FILES],
    "One of a derived task's files": [pictures._MAX_PIXELS / 10**6, sounds.MAX_SECONDS / 60],
    "A worker's caches": [NODE.data_cache_mib / 1024, NODE.checkout_cache_mib / 1024],
}


def stated():
    """Each row's subject, and its limit."""
    page = (HERE.parents[1] / "docs/reference/limits.md").read_text()
    rows = re.findall(
        r"^\| (?!Subject |Caller )(.+?) \| (.+?) \|", re.sub(r"\[(.+?)\]\(.+?\)", r"\1", page), re.MULTILINE
    )
    return {subject.replace(" *", ""): limit for subject, limit in rows}


def capped_subjects():
    for file in HERE.glob("test_*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(func=ast.Name("case"), args=[subject, *_]):
                    yield ast.literal_eval(subject)
                case ast.Call(func=ast.Name("limit"), args=subjects):
                    yield from map(ast.literal_eval, subjects)


def test_each_row_has_a_test_and_each_test_a_row():
    assert stated().keys() == {*capped_subjects(), *FIGURES}


@pytest.mark.parametrize("subject", FIGURES)
def test_a_limit_that_no_test_reaches_has_the_figures_of_the_code(subject):
    assert list(map(int, re.findall(r"\d+", stated()[subject].replace(",", "")))) == pytest.approx(
        FIGURES[subject]
    )
