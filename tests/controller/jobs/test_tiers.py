"""A run begins only if a worker can give it what its budget promises, or its result says otherwise."""

import pytest

from mlproctor_controller.experiments import plans
from mlproctor_controller.jobs import workers
from mlproctor_controller.tasks import registry
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")


@pytest.fixture
def strict(new_rules):
    return new_rules(allow_small_nodes=False)


@pytest.mark.parametrize(
    ("nodes", "task", "cause"),
    [
        ([], {}, "easy pool has the task's 4 cores and 16384 MiB"),
        ([{}], {"cores": 9}, "9 cores"),
        ([{}], {"memory_mib": 65537}, "65537 MiB"),
        ([{"failed_gpus": [8000]}], {"tier": "hard"}, "has a GPU that passes its test"),
        ([{"gpus": [8000]}, {"name": "large", "cores": 16}], {"tier": "hard", "cores": 16}, "MiB with a GPU"),
    ],
)
def test_begin_is_refused_and_nothing_is_logged(strict, nodes, task, cause):
    for node in nodes:
        strict.report_node(**node)
    task = strict.new_task(**task)
    logged = strict.entries()
    with refused("platform_unavailable", cause):
        strict.begin(task)
    assert strict.entries() == logged
    with strict.controller.read() as tx:
        (blocker,) = plans.blockers_of(tx, [tx.definition(registry.current(tx, task))], workers.serving(tx))
    assert (cause if nodes else "no worker serves") in blocker


def test_begin_is_put_off_while_the_only_fit_worker_is_drained(strict):
    strict.report_node(gpus=[8000])
    strict.report_node(name="no-gpu")
    strict.do(workers.drain, strict.operator, "node", draining=True)
    with refused("no_capacity", "drained"):
        strict.begin(tier="medium")
    strict.do(workers.drain, strict.operator, "node", draining=False)
    assert "below_tier" not in strict.finish(strict.begin(tier="medium")).flags


@pytest.mark.parametrize("left", [{"failed_gpus": [24_000], "gpus": [8000]}, {"failed_gpus": [24_000]}, {}])
def test_a_run_that_loses_its_gpu_waits_for_it_on_our_time(rules, left):
    rules.report_node(gpus=[24_000])
    run = rules.begin(tier="medium", wall_seconds=1000)
    rules.report_node(**left)
    assert rules.claim(rules.queue_job(run, gpu=True, gpu_memory_mib=20_000)) is None
    rules.pass_time(500)
    assert rules.finish(run).status == "infra_failure"


def test_a_run_that_began_with_no_working_gpu_cannot_earn_a_rerun_by_asking_for_one(rules):
    rules.report_node(failed_gpus=[8000])
    run = rules.begin(tier="medium")
    with refused("gpu_unavailable", "no worker"):
        rules.queue_job(run, gpu=True)
    result = rules.finish(run)
    assert (result.status, "below_tier" in result.flags) == ("agent_failure", True)


ML = [{"name": "python-ml", "sha256": "b" * 64}]


@pytest.mark.parametrize("why", ["failed", "drained", "unwell", "silent", "without the runtime"])
@pytest.mark.parametrize(("usable", "said"), [([8000], "largest GPU has 8000 MiB"), ([], "no worker")])
def test_a_gpu_that_was_not_on_offer_when_the_run_began_earns_no_rerun(new_rules, why, usable, said):
    rules = new_rules(tier_runtimes="medium=python-ml")
    rules.report_node(
        name="large",
        runtimes=[] if why == "without the runtime" else ML,
        trouble="its disk is full" if why == "unwell" else None,
        **{"failed_gpus" if why == "failed" else "gpus": [80_000]},
    )
    rules.do(workers.drain, rules.operator, "large", draining=why == "drained")
    rules.pass_time(31 * (why == "silent"))
    rules.report_node(gpus=usable, runtimes=ML)
    run = rules.begin(tier="medium")
    with refused("gpu_unavailable", said):
        rules.queue_job(run, gpu=True, gpu_memory_mib=40_000)
    assert ("below_tier" in rules.finish(run).flags) == (not usable)


def test_a_gpu_that_has_come_since_the_run_began_can_be_asked_for(rules):
    rules.report_node(gpus=[8000])
    run = rules.begin(tier="medium")
    rules.report_node(gpus=[8000, 80_000])
    assert rules.claim(rules.queue_job(run, gpu=True, gpu_memory_mib=40_000)).gpu_uuid == "node-gpu-1"


def test_the_runtime_and_the_gpu_must_be_on_one_worker(new_rules):
    rules = new_rules(allow_small_nodes=False, tier_runtimes="medium=python-ml")
    rules.report_node(name="runtime", runtimes=ML)
    rules.report_node(name="gpu", gpus=[8000])
    task, cause = rules.new_task(tier="medium"), "with the runtime 'python-ml' has a GPU"
    with refused("platform_unavailable", cause):
        rules.begin(task)
    with rules.controller.read() as tx:
        (blocker,) = plans.blockers_of(tx, [tx.definition(registry.current(tx, task))], workers.serving(tx))
    assert cause in blocker
    rules.report_node(name="gpu", gpus=[8000], runtimes=ML)
    assert "below_tier" not in rules.finish(rules.begin(task)).flags
