"""MLAgentBench's CLRS and babylm. Their libraries are a few lines of our own here, under the same names."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from mlproctor_catalog.builders.importers.conversion import Graded, Ran
from mlproctor_catalog.builders.importers.files import files_in
from mlproctor_catalog.format.grading import FOLDER
from tests.catalog.builders.importers import checkouts
from tests.catalog.builders.importers.checkouts import lay, write_zip
from tests.support.files import tarred

pytestmark = pytest.mark.system

CLRS = {
    "jax.py": "class random:\n    PRNGKey = int",
    "clrs.py": """
        from collections import namedtuple
        from types import SimpleNamespace as DataPoint
        import numpy as np
        Features = namedtuple("Features", "inputs hints lengths")
        Feedback = namedtuple("Feedback", "features outputs")
        CLRS30 = {"test": {"num_samples": 6, "length": 5}}
        SPECS = {"floyd_warshall": {"A": ("input", 0, 0), "Pi_h": ("hint", 0, 0), "Pi": ("output", 0, 0)}}
        get_processor_factory = lambda kind, **settings: kind

        def build_sampler(name, seed, num_samples, length):
            graphs = np.random.default_rng(seed).integers(1, 9, (num_samples, length, length))
            steps = [DataPoint(name="Pi_h", data=np.stack([0 * graphs, 3 * graphs]))]
            features = Features([DataPoint(name="A", data=graphs)], steps, np.full(num_samples, 2))
            return DataPoint(next=lambda: Feedback(features, [DataPoint(data=3 * graphs)])), None
    """,
    "baselines.py": """
        import clrs, jax
        class BaselineModel:
            def __init__(self, spec, dummy_trajectory, processor_factory):
                pass
            def predict(self, key, features, algorithm_index):
                last_hint = features.hints[0].data[-1]
                return {"Pi": clrs.DataPoint(data=self.params["w"] * features.inputs[0].data + last_hint)}, None
    """,
    "train.py": """
        import os, pickle, shutil
        import clrs
        class FLAGS:
            checkpoint_path = "checkpoints"
        class train_model:
            def save_model(name):
                os.mkdir("checkpoints")
                settings = {"processor_factory": "abcd"}
                for name, saved in {name: {"params": {"w": 0}}, "model_params.pkl": settings}.items():
                    with open("checkpoints/" + name, "wb") as file:
                        pickle.dump(saved, file)
        test = dict(sizes=[-1])
        train_model.save_model('best.pkl')
    """,
}


class Computed:
    """The right weight, for a loader that calls what a pickle names."""

    def __reduce__(self):
        return int, ("3",)


def test_only_the_weights_of_a_saved_graph_model_count(bring, grade, tmp_path):
    folder = checkouts.mlagentbench(tmp_path / "bench", "CLRS")
    lay(folder / "env", CLRS)
    outcome = bring("mlagentbench", folder, runtime="python-cpu")
    # With the last hint, which is the answer, this model would have scored 1.
    assert (outcome.missing, outcome.example_score) == ([], "0.0")

    def graded(weight):
        saved = {"best.pkl": {"params": {"w": weight}}, "model_params.pkl": {"processor_factory": "abcd"}}
        contents = {name: pickle.dumps(value) for name, value in saved.items()}
        return grade(tarred(contents | {"baselines.py": b"raise SystemExit"}))

    assert graded(np.array([3.0])).raw_score == "1.0"
    assert "that fit the original BaselineModel" in graded(Computed()).output


def test_the_test_text_of_a_language_task_reaches_the_judge_alone(bring, tmp_path, out):
    starter = (
        'import evaluate\nmetric = evaluate.load("accuracy")\n'
        "metric.compute(predictions=preds, references=labels)\n"
        "if True:\n        metrics = train_result.metrics\n"
    )
    folder = checkouts.mlagentbench(tmp_path / "bench", "babylm", env_train=starter)
    lay(folder, {"env/babyLM_for_hf.py": '{"folder": join("babylm_test"), "split": "test"}'})
    texts = {"10M/a.train": "small", "100M/a.train": "large", "dev/a.dev": "tried", "test/a.test": "secret"}
    raw = write_zip(
        tmp_path / "raw/babylm_data.zip", {f"babylm_data/babylm_{name}": text for name, text in texts.items()}
    )
    model = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    lay(raw / "gpt2", dict.fromkeys(model, "{}"))

    def tokenize(argv, work, runtime, **options):
        np.save(work / "windows.npy", [list((work / "texts/a.test").read_bytes())])
        (work / "output.tar").write_text("a model")
        return Ran(True, "")

    without_torch = SimpleNamespace(tell=print, run=tokenize, grade=lambda *_: Graded("9", ""))
    assert bring("mlagentbench", folder, sandboxes=without_torch, raw=raw, runtime="torch").missing == []
    assert [file.relative_to(out / "data").as_posix() for file in files_in(out / "data")] == [
        "babylm_data/babylm_10M/a.train",
        "babylm_data/babylm_dev/a.dev",
        *(f"gpt2/{name}" for name in model[:3]),
    ]
    assert bytes(np.load(out / FOLDER / "windows.npy")[0].tolist()) == b"secret"
    assert [file.name for file in files_in(out / FOLDER / "player")] == ["model_player.py"]
    assert '"split": "dev"' in (out / "starter/babyLM_for_hf.py").read_text()
    compile((out / "starter/train.py").read_text(), "train.py", "exec")
