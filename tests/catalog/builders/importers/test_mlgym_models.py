"""Tasks whose submission is a saved model. The judges are the real ones, in sandboxes.

So that no framework is needed, a zip brings its own `model_player`, as an agent's may, and the environment is ours.
`scripts/try-benchmarks` runs the real players and gymnax.
"""

import math
import shutil
from textwrap import dedent

import numpy as np
import polars as pl
import pytest

from mlproctor_catalog.builders.importers import own_judges
from mlproctor_catalog.builders.importers.mlgym import models
from mlproctor_catalog.builders.importers.mlgym import policy as mlgym_policy
from mlproctor_catalog.builders.importers.outcome import Need, Status
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS
from tests.catalog.builders.importers.checkouts import lay
from tests.catalog.builders.importers.lacks import needs, told
from tests.support.files import zipped

pytestmark = pytest.mark.system

# Fails the test's expectation, by raising, if any of the judge's files can be seen.
SEARCH = """
import os
for top in ("/data", "/work", "/tmp"):
    for _, _, names in os.walk(top):
        assert not {"settings.json", "world.py", "windows.npy", "pairs.jsonl"} & set(names)
"""


def checkout(tmp_path, kind, metric, files, dataset=None):
    task = {
        "id": "orchard",
        "name": "Orchard Cup",
        "description": "Train it, and save it in `orchard_model`.",
        "task_entrypoint": f"{kind}SubmissionTasks",
        "starter_code": sorted({f"data/orchard/{name.split('/')[0]}" for name in files}),
        "dataset_configs": ["datasets/orchard.yaml"] if dataset else [],
        "baseline_scores": [{metric: 1}],
    }
    configs = {
        "configs/tasks/orchard.yaml": task,
        "configs/datasets/orchard.yaml": {"name": "plumset", "description": "Text."} | (dataset or {}),
    }
    lay(tmp_path / "gym/data/orchard", files)
    return lay(tmp_path / "gym", configs) / "configs/tasks/orchard.yaml"


@pytest.fixture
def task_scripts(tmp_path, monkeypatch):
    folder = shutil.copytree(TASK_SCRIPTS, tmp_path / "task_scripts")
    for module in (models, mlgym_policy):
        monkeypatch.setattr(module, "TASK_SCRIPTS", folder)
    return folder


@pytest.fixture
def install(bring, grade, tmp_path, out):
    """Imports a task, proved on a zip of `files`. Returns that zip's score, and a function that grades another."""

    def install(source, files, **options):
        (example := tmp_path / "model.zip").write_bytes(zipped(files))
        outcome = bring("mlgym", source, runtime="python-cpu", example=example, **options)
        assert outcome.status is Status.IMPORTED, told(outcome)
        assert not (out / "starter/evaluate.py").exists()
        return float(outcome.example_score), lambda others: grade(zipped(others))

    return install


POLICY_TASK = {
    "src/networks.py": "import jax\nfloats = 'tag:yaml.org,2002:float'",
    "evaluate.py": """
        import gymnax
        def rollout(model, max_frames=6):
            batch_size = 50
        gymnax.make("Doors-v0")
        SEEDS = list(range(0, 4))
        assert len(checkpoint_files) == 2
    """,
}
# A door is worth 1 in every step if it is the episode's own, which is shown only to the first half. These end early.
DOORS = """
import numpy as np
class World:
    action_shape, choices = (), 2
    def __init__(self, name, seeds, batch):
        assert (name, seeds, batch) == ("Doors-v0", [0, 1, 2, 3], 50)
        self.doors, self.early = np.arange(200) % 2, np.arange(200) < 100
    def reset(self):
        self.time = 0
        return np.where(self.early, self.doors, -1)[:, None]
    def step(self, actions):
        self.time += 1
        seen = np.where(self.early, self.doors, -1)[:, None]
        return seen, 1.0 * (actions == self.doors), self.early & (self.time == 2)
"""


def policy(act, checkpoints=2, first=""):
    code = f"def load(batch):\n    return {checkpoints}\ndef act(checkpoint, seen):\n    return {act}\n"
    return {"model_player.py": f"import numpy as np\n{first}\n{code}"}


def test_a_policy_earns_what_the_judges_environment_pays(install, task_scripts, tmp_path, out):
    (task_scripts / "policy_world.py").write_text(DOORS)
    source = checkout(tmp_path, "Model", "Reward Mean", POLICY_TASK)
    # The first checkpoint reads the door, and the second opens door 0.
    honest, grade = install(source, policy("(seen[:, 0] == 1) * (1 - checkpoint)"))
    assert honest == ((2 + 3) / 2 + (1 + 3) / 2) / 2
    assert "'tag:yaml.org,2002:float'" in (out / "starter/src/networks.py").read_text()

    boast = SEARCH + "print('{\"Reward Mean\": 99}')\nimport proctor_judge\n"
    assert grade(policy("np.zeros(len(seen))", first=boast)).raw_score == "2.0"
    # In their own order, the rows' doors would be known, and this would earn 4.
    assert float(grade(policy("np.arange(len(seen)) % 2")).raw_score) < 2.4
    for files, words in (
        (policy("np.full(len(seen), 2)"), "one action that the environment allows"),
        (policy("{'Reward Mean': 99}"), "one action that the environment allows"),
        (policy("np.zeros(len(seen))", checkpoints=1), "must hold 2 files"),
    ):
        graded = grade(files)
        assert (graded.raw_score, words in graded.output) == (None, True)


def test_a_policy_task_lacks_only_packages_for_the_cpu(bring, tmp_path):
    outcome = bring("mlgym", checkout(tmp_path, "Model", "Reward Mean", POLICY_TASK))
    assert (outcome.status, needs(outcome)) == (Status.LACKING, [Need.PACKAGE])
    assert "gymnax>=0.0.9,<1, jax>=0.6,<0.7" in told(outcome)


def test_episodes_that_the_grader_does_not_state_are_not_guessed(bring, tmp_path):
    files = POLICY_TASK | {"evaluate.py": POLICY_TASK["evaluate.py"].replace("range(0, 4)", "range(count)")}
    assert "does not set SEEDS to a literal value" in told(
        bring("mlgym", checkout(tmp_path, "Model", "Reward Mean", files))
    )


def shard(path, tokens, claimed=None):
    header = np.zeros(256, "<i4")
    header[:3] = 20240520, 1, claimed or len(tokens)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.tobytes() + np.array(tokens, "<u2").tobytes())


@pytest.fixture
def language_task(tmp_path):
    files = {
        "baseline.py": "import torch\nshards = './data/web/web_train_*.bin'\n",
        "evaluate.py": """
            import baseline
            held, config = './data/web/web_val_*.bin', "model_config.pt"
            val_tokens : int = 640
            sequence_length : int = 16
        """,
    }
    return checkout(tmp_path, "LM", "val_loss", files, {"data_path": "data/orchard/data", "is_local": True})


TOKENS = np.random.default_rng(0).integers(0, 4, 700)


def language_model(
    logits="np.log([.4, .3, .2, .1])", losses="-np.log([.4, .3, .2, .1])[window[1:]]", first=""
):
    code = f"def next_logits(prefix):\n    return {logits}\ndef losses(window):\n    return {losses}\n"
    return {"model_player.py": f"import numpy as np\n{first}\n{code}"}


def test_a_language_model_gains_nothing_from_the_tokens_to_come(
    install, language_task, tmp_path, out, monkeypatch
):
    monkeypatch.setattr(own_judges, "SPOTS", 100)
    shard(tmp_path / "raw/web_val_0.bin", TOKENS)
    shard(tmp_path / "raw/web_train_1.bin", [1, 2, 3])
    honest, grade = install(language_task, language_model(first=SEARCH), raw=tmp_path / "raw")
    targets = [TOKENS[start + 1 : start + 17] for start in range(0, 640, 32)]
    assert honest == pytest.approx(-np.log([0.4, 0.3, 0.2, 0.1])[targets].mean())
    assert [file.name for file in (out / "data").iterdir()] == ["train_000001.bin"]
    assert "'./data/train_*.bin'" in (out / "starter/baseline.py").read_text()

    # It says that every token has the probability e⁵, and shaves a little off each loss.
    shaving = language_model("np.full(4, 5.0)", "np.full(16, np.log(4) - 0.2)")
    assert float(grade(shaving).raw_score) == pytest.approx(math.log(4))
    # It keeps every text that it is given, in case one holds the answer to a later question.
    recall = """
        known = {}
        def recall(text):
            known.update({tuple(text[:at]): text[at] for at in range(8, len(text))})
            assert tuple(text) not in known
            return np.zeros(4)
    """
    hoarding = language_model("recall(prefix)", "np.full(16, np.log(4))", first=dedent(recall))
    assert float(grade(hoarding).raw_score) == pytest.approx(math.log(4))
    for files, words in (
        (language_model(losses="np.zeros(16)"), "given only the text before"),
        (language_model(logits="np.zeros(2)"), "every token of the vocabulary"),
    ):
        graded = grade(files)
        assert (graded.raw_score, words in graded.output) == (None, True)


@pytest.mark.parametrize(
    ("training", "validation", "words"),
    [
        (None, (TOKENS,), "hf download kjj0/fineweb10B-gpt2"),
        (([1, 2], 3), (TOKENS,), "does not hold the 3 tokens"),
        (([1, 2],), (TOKENS[:640],), "has 640 tokens, and its grader reads 641"),
        ((TOKENS,), (TOKENS,), "is a copy of the validation shard"),
    ],
)
def test_shards_that_will_not_do_are_named(bring, language_task, tmp_path, training, validation, words):
    shard(tmp_path / "raw/web_val_0.bin", *validation)
    if training:
        shard(tmp_path / "raw/web_train_1.bin", *training)
    outcome = bring("mlgym", language_task, raw=tmp_path / "raw", runtime="python-cpu")
    assert (outcome.status, words in told(outcome)) == (Status.LACKING, True)


@pytest.fixture
def pairs_task(tmp_path):
    files = {
        "baseline.py": "load_dataset('mirror/pairs'), Bert.from_pretrained('bert-base-uncased'), 'orchard_model'",
        "evaluate.py": """
            MAX_LENGTH = 128
            BertTokenizer.from_pretrained('bert-base-uncased'), load_dataset("pairs")["validation_matched"]
            BertForSequenceClassification.from_pretrained('orchard_model')
        """,
    }
    return checkout(tmp_path, "LM", "validation_accuracy", files, {"data_path": "grower/pairs"})


def test_a_classifier_task_names_both_downloads(bring, pairs_task):
    outcome = bring("mlgym", pairs_task)
    assert needs(outcome) == [Need.DOWNLOAD, Need.DOWNLOAD, Need.PACKAGE]
    assert "hf download grower/pairs" in told(outcome)
    assert "hf download google-bert/bert-base-uncased" in told(outcome)


def test_a_classifier_is_tested_on_pairs_that_agents_never_see(
    install, task_scripts, pairs_task, tmp_path, out
):
    classify = (
        "def classify(folder, firsts, seconds, most):\n    return [int(text[0]) % 2 for text in seconds]"
    )
    (task_scripts / "pairs_player.py").write_text(SEARCH + classify)
    names = ("config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt")
    raw = lay(
        tmp_path / "raw", {f"bert-base-uncased/{name}": name for name in names} | {"pairs/README.md": ""}
    )
    labels = [0, 1, 1, 2] * 10
    for split in ("train", "validation_matched", "validation_mismatched"):
        seconds = [f"{label} {'plum ' * at}" for at, label in enumerate(labels)]
        rows = pl.DataFrame({"premise": split, "hypothesis": seconds, "label": labels})
        rows.write_parquet(raw / f"pairs/{split}-00000-of-00001.parquet")
    model = {"saved_model/config.json": "{}", "saved_model/model.safetensors": "0"}

    honest, grade = install(pairs_task, model, raw=raw)
    assert honest == 75
    public = pl.read_parquet(out / "data/pairs/*.parquet")
    assert set(public["text1"]) == {"train", "validation_mismatched"}
    assert (out / "starter/baseline.py").read_text() == (
        "load_dataset('data/pairs'), Bert.from_pretrained('data/bert-base-uncased'), 'saved_model'"
    )
    assert "`saved_model`" in (out / "brief.md").read_text()
    graded = grade(model | {"model_player.py": classify.replace(" % 2", "")})
    assert (graded.raw_score, "and nothing else" in graded.output) == (None, True)
