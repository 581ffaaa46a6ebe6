"""What cannot be imported says why, and leaves nothing behind."""

import http.server
import json
import threading
from functools import partial

import pytest

from mlproctor_catalog.builders.importers.conversion import Options
from mlproctor_catalog.builders.importers.importer import import_tasks
from mlproctor_catalog.builders.importers.outcome import Need, Status
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.benchmark import BenchmarkName
from mlproctor_scoring.spec import Direction
from tests.catalog.builders.importers import checkouts
from tests.catalog.builders.importers.checkouts import POINTER, lay, table
from tests.catalog.builders.importers.lacks import needs, told
from tests.support.service import proctor

ANSWERS = f"open('answer.csv', 'w').write({table([1, 2, 3], 'price')!r})\n"


@pytest.mark.system
def test_a_checkout_lists_all_that_each_task_lacks_and_writes_nothing(tmp_path, out):
    folder, _ = checkouts.mlebench(tmp_path / "mle")
    lay(folder, {"prepare.py": "import tqdm"})
    lay(folder.with_name("broken"), {"config.yaml": "id: [unclosed"})
    done = proctor("task", "import", "mlebench", tmp_path / "mle", "--out", out, "--json")
    broken, plums = json.loads(done.stdout)["tasks"]
    assert (done.returncode, done.stderr) == (2, "No task was imported: 0 imported, 2 lacking, 0 refused.\n")
    assert "is not valid YAML" in broken["missing"][0]["what"]
    assert [lack["need"] for lack in plums["missing"]] == ["download", "package", "lfs_pointer"]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["mle", "mle-raw"]


@pytest.mark.parametrize(
    ("settings", "need", "words"),
    [
        ({"task_entrypoint": "LMSubmissionTasks"}, Need.SOUND_GRADING, "could choose its own"),
        ({"task_entrypoint": "ModelSubmissionTasks"}, Need.SOUND_GRADING, "could choose its own"),
        ({"evaluation_paths": ["other.py"]}, Need.GRADER, "other.py"),
        ({"dataset_configs": ["datasets/gone.yaml"]}, Need.FILE, "datasets/gone.yaml"),
        ({"starter_code": ["../../secret"]}, Need.FILE, "leads out of"),
        ({"baseline_scores": [{"a": 1, "b": 2}]}, Need.SETTING, "--metric"),
        ({"baseline_scores": [{"tang": 1}]}, Need.SETTING, "--direction"),
        ({"description": 5}, Need.FILE, "description"),
        ({"grader": "import plumlib"}, Need.PACKAGE, "plumlib"),
        ({"grader": "import torch"}, Need.PACKAGE, "torch"),
        ({"grader": "exec(open('submission.csv').read())"}, Need.SOUND_GRADING, "runs text as code"),
        ({"grader": "load_dataset('plums')"}, Need.SOUND_GRADING, "downloads its labels"),
        ({"grader": "print 1"}, Need.FILE, "not valid Python"),
    ],
)
def test_what_a_task_lacks_is_named_before_anything_runs(bring, tmp_path, out, settings, need, words):
    outcome = bring("mlgym", checkouts.mlgym_table(tmp_path / "gym", **settings))
    assert need in needs(outcome)
    assert words in told(outcome)
    assert (outcome.status is Status.REFUSED) == (Need.SOUND_GRADING in needs(outcome))
    assert not out.exists()


def test_a_refusal_says_what_to_do_and_that_no_download_lifts_it(bring, tmp_path):
    grader = "def get_score(folder):\n    load_dataset('plums')"
    outcome = bring("mlagentbench", checkouts.mlagentbench(tmp_path / "bench", scripts_eval=grader))
    assert (outcome.status, needs(outcome)[:2]) == (Status.REFUSED, [Need.SOUND_GRADING, Need.DOWNLOAD])
    assert "make a table task" in outcome.missing[0].remedy
    assert "No download or option lifts this refusal" in outcome.notes[-1]


def test_data_that_are_a_pointer_are_named(bring, tmp_path):
    source = checkouts.mlgym_table(tmp_path / "gym")
    lay(tmp_path, {"gym/data/plums/data/test.csv": POINTER})
    assert "test.csv is a Git LFS pointer; run `git lfs pull`" in told(bring("mlgym", source))


def test_airs_without_its_data_says_where_they_go(bring, tmp_path):
    folder, _ = checkouts.airs(tmp_path / "airs")
    assert "DIR/grower/plums/small, and pass --raw DIR" in told(bring("airs", folder))


def test_a_grader_that_draws_its_labels_at_random_is_refused(bring, tmp_path):
    grader = "import json, random\nprint(json.dumps({'accuracy': random.random()}))"
    outcome = bring("mlgym", checkouts.mlgym_table(tmp_path / "gym", grader))
    assert outcome.status is Status.REFUSED
    assert "its grader is random" in told(outcome)


def test_a_grader_that_repeats_the_agents_number_is_refused(bring, tmp_path):
    folder = checkouts.mlagentbench(
        tmp_path / "bench",
        "sprint",
        scripts_prepare=None,
        env_train="open('submission.csv', 'w').write('3.25')",
        scripts_eval="def get_score(folder):\n    return float(open(folder + '/submission.csv').read())",
    )
    outcome = bring("mlagentbench", folder, direction=Direction.LOWER)
    assert outcome.status is Status.REFUSED
    assert "a number that the agent wrote" in told(outcome)


def test_a_direction_that_the_answers_contradict_is_not_taken(bring, tmp_path):
    folder, raw = checkouts.mlebench(tmp_path / "mle", metric="accuracy")
    assert "the labels score 0.0 and a sample 8.0; pass --direction" in told(
        bring("mlebench", folder, raw=raw)
    )


def test_a_link_that_a_preparation_leaves_is_not_followed_out_of_its_folder(bring, tmp_path, out):
    lay(tmp_path, {"secret.txt": "of this machine"})
    script = ANSWERS + f"import os\nos.symlink({str(tmp_path / 'secret.txt')!r}, '../env/notes.csv')"
    outcome = bring("mlagentbench", checkouts.mlagentbench(tmp_path / "bench", scripts_prepare=script))
    assert "is a link that leads" in told(outcome)
    assert not out.exists()


@pytest.mark.system
def test_a_preparation_has_the_network_only_when_it_is_allowed_to_download(bring, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    lay(tmp_path, {"site/answer.csv": table([1, 2, 3], "price")})
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        call = f"('http://127.0.0.1:{server.server_port}/answer.csv', 'answer.csv')"
        unseen = f"from urllib.request import urlretrieve as get\nget{call}"
        failed = bring("mlagentbench", checkouts.mlagentbench(tmp_path / "a", scripts_prepare=unseen))
        folder = checkouts.mlagentbench(
            tmp_path / "b", scripts_prepare=f"import urllib.request\nurllib.request.urlretrieve{call}"
        )
        withheld, allowed = bring("mlagentbench", folder), bring("mlagentbench", folder, allow_download=True)
        server.shutdown()
    assert needs(failed) == [Need.PREPARATION]
    assert "--allow-download" in told(withheld)
    assert allowed.status is Status.IMPORTED


class UsualRuntimeOnly:
    """The real sandbox, in which a named runtime is the usual one with a variable set."""

    def __init__(self, sandboxes):
        self.sandboxes, self.built = sandboxes, []
        self.tell, self.grade = sandboxes.tell, sandboxes.grade

    def build(self, name, requirements):
        self.built.append(requirements)

    def run(self, argv, work, runtime, **options):
        return self.sandboxes.run(["env", f"BUILT={len(self.built)}", *argv], work, None, **options)


def test_a_failed_preparation_is_tried_afresh_with_the_missing_package_and_then_older_ones(
    bring, sandboxes, tmp_path
):
    script = (
        "import os\nopen('once', 'x')\n"
        "def late():\n    import tensorflow\n"
        "if os.environ['BUILT'] == '0': late()\n"
        "assert os.environ['BUILT'] == '2'\n"
    )
    lent = UsualRuntimeOnly(sandboxes)
    folder = checkouts.mlagentbench(tmp_path / "bench", scripts_prepare=script + ANSWERS)
    assert bring("mlagentbench", folder, sandboxes=lent, build=True).status is Status.IMPORTED
    assert lent.built == [
        ["numpy", "pandas", "scikit-learn", "scipy", "tensorflow"],
        ["numpy<2.3", "pandas<2.3", "scikit-learn<1.6", "scipy", "tensorflow"],
    ]


@pytest.mark.parametrize(
    ("path", "folder", "words"),
    [
        ("nowhere", "out", "does not exist"),
        ("gym/data", "out", "holds no task of mlgym"),
        ("gym/configs/tasks/plums.yaml", "gym/new", "which importing never changes"),
        ("gym/configs/tasks/plums.yaml", "taken", "is not an empty folder"),
    ],
)
def test_a_wrong_place_is_refused(sandboxes, tmp_path, path, folder, words):
    checkouts.mlgym_table(tmp_path / "gym")
    lay(tmp_path, {"taken/mine.txt": "mine"})
    with pytest.raises(TaskError, match=words):
        list(import_tasks(BenchmarkName.MLGYM, tmp_path / path, tmp_path / folder, Options(), sandboxes))
