"""Which runtime a task gets, what its agent is told of that, and what follows from it."""

import pytest
from pydantic import ValidationError

from mlproctor.tools._run import describe_task
from mlproctor_controller.experiments import plans, statistics, totals
from mlproctor_controller.jobs import scheduling, workers
from mlproctor_controller.runs import descriptions
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.tables import Experiment
from mlproctor_controller.tasks import registry
from mlproctor_scoring.stats import experiments as benchmarks
from tests.controller.tasks.test_kinds import SCRIPT, judged
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.tasks import write_task

pytestmark = pytest.mark.usefixtures("steady_clock")

USUAL = {"python": "3.11.7", "numpy": "2.4.6", "pillow": "12.0", "pyarrow": "25.0"}
ML = USUAL | {"torch": "2.14.1", "av": "18.1"} | {f"nvidia-part-{n}": "13" for n in range(20)}


def offer(rules, usual="a", ml=None, **fields):
    """A worker whose runtimes have these digits for hashes."""
    rules.report_node(
        runtime={"name": "python-cpu", "sha256": usual * 64},
        runtimes=[{"name": "python-ml", "sha256": ml * 64}] if ml else [],
        **{"packages": {"python-cpu": USUAL, "python-ml": ML}} | fields,
    )


@pytest.fixture
def tiered(new_rules):
    rules = new_rules(tier_runtimes="easy=python-ml", platforms={"grader", "kaggle"})
    offer(rules, ml="b")
    return rules


def runtime_of_a_job(rules, run):
    return rules.claim(rules.queue_job(run)).runtime


def naming(rules, runtime, **options):
    settings = write_task(rules.root / runtime, runtime, **options) / "task.toml"
    settings.write_text(f'runtime = "{runtime}"\n' + settings.read_text())
    return rules.install(settings.parent)


@pytest.mark.parametrize("official", [True, False])
def test_a_task_that_names_no_runtime_gets_its_tiers(tiered, official):
    assert runtime_of_a_job(tiered, tiered.begin(official=official)) == "python-ml"


def test_another_tier_a_task_that_names_one_and_a_played_submission_do_not(tiered, tmp_path):
    tasks = [
        tiered.new_task(tier="medium"),
        naming(tiered, "python-cpu"),
        tiered.install(judged(tmp_path / "t", SCRIPT)),
    ]
    told = [tiered.on(tiered.begin(task), descriptions.briefing).runtime_name for task in tasks]
    assert told == ["python-cpu"] * 3


def test_a_run_keeps_its_runtime_when_the_setting_changes(tiered):
    run = tiered.begin()
    tiered.controller.settings = tiered.controller.settings.model_copy(update={"tier_runtimes": {}})
    assert runtime_of_a_job(tiered, run) == "python-ml"


def test_no_clock_starts_while_no_worker_has_the_tiers_runtime(tiered):
    offer(tiered)
    with refused("platform_unavailable", "`proctor runtime build python-ml`.*PROCTOR_RUNTIME_IMAGES"):
        tiered.begin()


def test_the_setting_is_read_as_pairs_or_json(monkeypatch):
    def read(text):
        monkeypatch.setenv("PROCTOR_TIER_RUNTIMES", text)
        return Settings(database_url="sqlite://", blob_url="blobs").tier_runtimes

    assert read("medium=a, hard = b") == read('{"medium": "a", "hard": "b"}') == {"medium": "a", "hard": "b"}
    for text in ("python-ml", "huge=a", "easy=", "easy=a,easy=b", "easy=../a", "{easy", '{"huge": "a"}'):
        with pytest.raises(ValidationError):
            read(text)


def test_an_agent_is_told_the_packages_and_a_model_the_main_ones(tiered):
    usual, ml = (tiered.on(tiered.begin(tier=tier), descriptions.briefing) for tier in ("hard", "easy"))
    assert usual.runtime == "python-cpu: python==3.11.7 numpy==2.4.6 pillow==12.0 pyarrow==25.0"
    assert (ml.runtime_name, ml.packages) == ("python-ml", ML)
    assert "Installed: python 3.11.7, numpy 2.4.6, pillow 12.0, pyarrow 25.0." in describe_task(usual)
    assert "torch 2.14.1, av 18.1 and 20 more packages" in describe_task(ml)


def with_gpu_image(digit):
    return {"gpus": [8000], "gpu_runtime": {"name": "gpu", "sha256": digit * 64}, "gpu_packages": ML}


def test_an_agent_with_gpu_time_is_told_the_packages_of_the_image_for_gpu_jobs(rules):
    offer(rules, **with_gpu_image("d"))
    easy, hard = (rules.on(rules.begin(tier=tier), descriptions.briefing) for tier in ("easy", "hard"))
    assert (easy.gpu_packages, hard.packages, hard.gpu_packages) == ({}, USUAL, ML)
    assert "torch 2.14.1" in describe_task(hard).partition("gpu=true have instead")[2]
    offer(rules, **with_gpu_image("a"))
    assert rules.on(rules.begin(tier="hard"), descriptions.briefing).gpu_packages == {}


def test_an_agent_is_promised_only_what_every_serving_worker_has(rules):
    offer(rules, name="gone", packages={"python-cpu": {"python": "3.11.7"}})
    rules.pass_time(60)
    offer(rules)
    offer(rules, name="older", packages={"python-cpu": {"python": "3.11.7", "numpy": "2.4.6"}})
    run = rules.begin()
    assert list(rules.on(run, descriptions.briefing).packages) == ["python", "numpy"]
    rules.pass_time(60)
    assert "numpy" in rules.on(run, descriptions.briefing).packages


@pytest.mark.parametrize(
    ("path", "reader"),
    [
        ("clips/1.MP4", "av"),
        ("birds/a.b.ogg", "soundfile"),
        ("scans/1.dcm", "pydicom"),
        ("scans/1.nii.gz", "nibabel"),
        ("signals.h5", "h5py"),
        ("sales.xlsx", "openpyxl"),
    ],
)
def test_a_task_whose_files_its_runtime_cannot_open_is_not_installed(rules, path, reader):
    offer(rules)
    logged = rules.entries()
    with refused(
        "bad_request", f"{path}.*lack of {reader}.*RUNTIME_IMAGES.*PROCTOR_TIER_RUNTIMES=easy=python-ml"
    ):
        rules.new_task(data={path: "x"})
    assert (rules.entries(), rules.do(registry.ever_installed)) == (logged, set())


def test_files_that_it_can_open_are_let_in(rules):
    offer(rules, ml="b")
    names = ("a.parquet", "b.png", "c.wav", "mp4", "d.mp4.txt", "e.h5/notes.txt")
    assert rules.begin(data=dict.fromkeys(names, "x"))
    assert rules.begin(naming(rules, "python-ml", data={"a.mp4": "x"}))


def test_what_was_not_known_at_installation_is_refused_before_a_clock_starts(rules):
    task = naming(rules, "python-ml", data={"a.feather": "x"})
    offer(rules, ml="b", packages={"python-ml": {"python": "3.11.7"}})
    with refused("platform_unavailable", "cannot open its Feather files"):
        rules.begin(task)
    with rules.controller.read() as tx:
        (blocker,) = plans.blockers_of(tx, [tx.definition(registry.current(tx, task))], workers.serving(tx))
    assert "cannot open its Feather files" in blocker


def test_a_division_is_of_one_runtime_whether_or_not_an_agent_ran_jobs(rules):
    task = rules.new_task()

    def division(declared_with, ran_with):
        offer(rules, declared_with)
        experiment = rules.declare(task, seeds=[17])
        run = rules.begin(task, experiment=experiment)
        if ran_with:
            offer(rules, ran_with)
            rules.commit(rules.start_job(run, lease=experiment), lease=experiment)
        rules.finish(run)
        rules.in_experiment(experiment, totals.close)
        return rules.do(lambda tx: tx.session.get_one(Experiment, experiment).division)

    assert division("a", "a") == division("a", None) != division("c", "c") == division("a", "c")


def closed_after_a_job(rules, task, node="node", **job):
    experiment = rules.declare(task, seeds=[17])
    run = rules.begin(task, experiment=experiment)
    queued = rules.queue_job(run, **job)
    assert rules.do(scheduling.claim, rules.worker, rules.asking(node, experiment), queued)
    rules.commit(queued, lease=experiment)
    rules.finish(run)
    rules.in_experiment(experiment, totals.close)
    with rules.controller.read() as tx:
        row = tx.session.get_one(Experiment, experiment)
        return row.division, statistics.of(tx, row)


@on_both
def test_a_division_is_of_the_runtime_that_was_used_whatever_else_was_on_offer(rules):
    task = rules.new_task()
    offer(rules, "a")
    alone, _ = closed_after_a_job(rules, task)
    offer(rules, "c", name="other")
    same, other = (closed_after_a_job(rules, task, node)[0] for node in ("node", "other"))
    assert alone == same != other


def test_an_agent_picks_no_division_by_leaving_the_gpu_image_unused(rules):
    task = rules.new_task(tier="medium")
    offer(rules, **with_gpu_image("d"))
    without, with_gpu = (closed_after_a_job(rules, task, gpu=gpu)[0] for gpu in (False, True))
    offer(rules, **with_gpu_image("e"))
    assert without == with_gpu != closed_after_a_job(rules, task, gpu=True)[0]


def test_statistics_say_when_they_pool_runs_of_unlike_runtimes(rules):
    task, observed = rules.new_task(), []
    for digit in "aac":
        offer(rules, digit)
        observed.append(closed_after_a_job(rules, task)[1])
    alike, unlike = (benchmarks.statistics(benchmarks.pool(some)).notes for some in (observed[:2], observed))
    assert set(unlike) - set(alike) == {f"Runs in different runtimes are pooled on 1 task ('{task}')."}
