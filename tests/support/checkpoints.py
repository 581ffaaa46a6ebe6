"""Runs that save large files, and the freeing of those."""

from mlproctor._admin.storage import Pruning
from mlproctor_controller.maintenance import retention
from tests.support.files import large


def train(rules, run, *versions, path="model.pt"):
    """A job for each version of a checkpoint. Gives their hashes."""
    files = [rules.file(large(each)) for each in versions]
    for file in files:
        rules.commit(rules.start_job(run), {path: file})
    return [file.sha256 for file in files]


def finish(rules, run):
    assert rules.finish(run).state == "finished"
    retention.enforce(rules.controller)


def prune(rules, run=None, **options):
    done = retention.prune(rules.controller, rules.operator, Pruning(run=run, **options))
    return {each.run: each.files for each in done.runs}
