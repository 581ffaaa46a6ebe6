"""Real models from the hub, loaded offline by the real libraries in python-ml. The manual has the full form."""

import itertools
import json

import pytest

from mlproctor import Client
from mlproctor.tools._run import describe_task
from tests.support.files import write_files
from tests.support.repository import ROOT
from tests.support.service import Service
from tests.support.tasks import taken_on_trust

pytestmark = pytest.mark.timeout(1200)

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
# Other tests have the other cores, and threads that wait for each other would spin.
PYTHON = ["env", "OMP_NUM_THREADS=1", "python3"]
BY_OTHER_NAMES = """
import timm, torch, transformers
tagged = timm.create_model("resnet18.a1_in1k", pretrained=True)
assert torch.equal(tagged.fc.weight, timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).fc.weight)
for name in ("sentence-transformers/all-MiniLM-L6-v2", "/models/all-MiniLM-L6-v2"):
    words = transformers.AutoTokenizer.from_pretrained(name)("a cat", return_tensors="pt")
    assert transformers.AutoModel.from_pretrained(name)(**words).last_hidden_state.shape == (1, 4, 384)
"""
# No word of praise or blame in the test set is in the training set, so only a pretrained model can tell them apart.
WORDS = {
    "train": ("good great fine superb lovely enjoyable", "bad awful poor dull dreadful weak"),
    "test": ("excellent wonderful brilliant delightful", "terrible horrible boring lousy"),
}


def write_reviews_task(folder):
    rows = {
        part: [
            (f"{part}{number}", f"The {noun} was {word}.", int(word in good.split()))
            for number, (noun, word) in enumerate(
                sorted(
                    itertools.product(["film", "plot", "acting", "ending", "music"], f"{good} {bad}".split())
                )
            )
        ]
        for part, (good, bad) in WORDS.items()
    }

    def table(header, lines):
        return "".join(",".join(map(str, line)) + "\n" for line in [header.split(), *lines])

    settings = 'id = "reviews"\ntier = "easy"\nmetric = "roc_auc"\ndirection = "higher"\n'
    files = {
        "task.toml": settings + '[submission]\nid_column = "id"\ntarget_columns = ["liked"]\n',
        "brief.md": "Predict whether each review is favourable.\n",
        "data/train.csv": table("id review liked", rows["train"]),
        "data/test.csv": table("id review", [row[:2] for row in rows["test"]]),
        "data/sample_submission.csv": table("id liked", [(row[0], 0.5) for row in rows["test"]]),
        "private/answers.csv": table("id liked", [row[::2] for row in rows["test"]]),
        "private/reference.csv": table("id score", [(f"s{at}", at / 100) for at in range(60, 80)]),
    }
    return write_files(folder, files)


def test_resnet_is_fine_tuned_and_minilm_embeds_with_no_network(python_ml, tmp_path):
    with Service(tmp_path, tier_runtimes="easy=python-ml") as service:
        for model in (RESNET, MINILM):
            done = service.proctor("weights", "add", model)
            assert (done.returncode, "downloading" in done.stderr) == (0, True), done.stderr
        before = service.proctor("weights", "list", "--json").stdout
        absent = service.proctor("weights", "add", "timm/resnet18.no_such_weights")
        assert (absent.returncode, "Hugging Face has no such model" in absent.stderr) == (2, True), (
            absent.stderr
        )
        assert service.proctor("weights", "list", "--json").stdout == before
        built = service.proctor("suite", "build", tmp_path / "suite", "written-digits", "--add")
        assert built.returncode == 0, built.stderr
        service.operator.install(taken_on_trust(write_reviews_task(tmp_path / "reviews")))

        def examined(task, example, *options, more=""):
            with Client(service.url, service.token).begin(task) as run:
                assert f"/models/resnet18.a1_in1k ({RESNET})" in describe_task(run.task())
                run.write("train.py", (ROOT / "examples" / example).read_text() + more)
                job = run.job([*PYTHON, "train.py", *options], seconds=900).wait()
                assert job.exit_code == 0, job.stderr
            return service.finished(run)

        digits = examined("written-digits", "fine_tune_resnet.py", "--epochs", "2")
        reviews = examined("reviews", "embed_reviews.py", more=BY_OTHER_NAMES)
    assert digits.rank.percentile > 0.5, digits.rank
    assert float(reviews.raw_score) > 0.95
    assert digits.weights_sha256 == reviews.weights_sha256 == json.loads(before)["sha256"]
