"""Real models from the hub, loaded offline by the real libraries in python-ml."""

import itertools

import numpy as np
import pytest

from mlproctor.tools._run import describe_task
from tests.cli.endings import refused, succeeded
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
NOUNS = ["film", "plot", "acting", "ending", "music", "script"]


def write_reviews_task(folder):
    """Each review also has a picture, which is noise."""
    rows = {
        part: [
            (f"{part}{number}", f"The {noun} was {word}.", int(word in good.split()))
            for number, (noun, word) in enumerate(sorted(itertools.product(NOUNS, f"{good} {bad}".split())))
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
    write_files(folder, files)
    for part, listed in rows.items():
        pictures = np.random.default_rng(0).integers(256, size=(len(listed), 28, 28), dtype=np.uint8)
        np.save(folder / f"data/{part}_images.npy", pictures)
    return folder


@pytest.fixture(scope="module")
def service(python_ml, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep-learning")
    with Service(folder, tier_runtimes="easy=python-ml", starter_tasks=False) as running:
        for model in (RESNET, MINILM):
            done = running.proctor("weights", "add", model)
            assert (done.returncode, "downloading" in done.stderr) == (0, True), done.stderr
        yield running


def example(name):
    return (ROOT / "examples" / name).read_text()


def train(run, program, *options):
    run.write("train.py", program)
    job = run.job([*PYTHON, "train.py", *options], seconds=900).wait()
    assert job.exit_code == 0, job.stderr


def test_a_model_that_the_hub_lacks_is_named_and_changes_nothing(service):
    before = service.operator.weights.current()
    absent = service.proctor("weights", "add", "timm/resnet18.no_such_weights")
    assert "Hugging Face has no such model" in refused(absent)
    assert service.operator.weights.current() == before


def test_resnet_trains_and_minilm_embeds_with_no_network(service, tmp_path):
    """Both examples are one job, since importing the libraries takes most of its time."""
    service.operator.install(taken_on_trust(write_reviews_task(tmp_path / "reviews")))
    set_aside = 'os.rename("submission.csv", "resnet.csv")\n'
    program = example("fine_tune_resnet.py") + set_aside + example("embed_reviews.py") + BY_OTHER_NAMES
    with service.operator.begin("reviews") as run:
        assert f"/models/resnet18.a1_in1k ({RESNET})" in describe_task(run.task())
        train(run, program, "--epochs", "3")
        assert run.validate("resnet.csv").valid
    result = service.finished(run)
    assert float(result.raw_score) > 0.95
    assert result.weights_sha256 == service.operator.weights.current().sha256


@pytest.mark.thorough
def test_a_fine_tuned_resnet_beats_most_references_on_real_pictures(service, tmp_path):
    succeeded(service.proctor("suite", "build", tmp_path / "suite", "written-digits", "--add"))
    with service.operator.begin("written-digits") as run:
        train(run, example("fine_tune_resnet.py"), "--epochs", "2")
    assert (rank := service.finished(run).rank).percentile > 0.5, rank
