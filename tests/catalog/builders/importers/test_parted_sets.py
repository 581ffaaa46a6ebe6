"""MLAgentBench's tasks of a public data set: agents get the user's copy of it, less the test labels."""

import gzip
import io
import os
import pickle

import numpy as np
import polars as pl
import pytest

from mlproctor_catalog.builders.importers.outcome import Need, Status
from mlproctor_catalog.builders.importers.task_scripts import inert_pickle
from mlproctor_catalog.builders.importers.task_scripts.offline_images import Images
from mlproctor_catalog.format.folder import load
from tests.catalog.builders.importers import checkouts
from tests.catalog.builders.importers.checkouts import lay, write_zip
from tests.catalog.builders.importers.lacks import needs, told
from tests.support.files import tarred

pytestmark = pytest.mark.system

USUAL = "python-cpu"
STARTERS = {
    "cifar10": "import torch.nn as nn\nrows = datasets.CIFAR10(root='./data', download=True)\n",
    "imdb": "rows = load_dataset('imdb')\n",
    "ogbn-arxiv": "from torch_geometric.loader import NeighborLoader\n"
    "from ogb.nodeproppred import Evaluator, PygNodePropPredDataset\n"
    "graph = PygNodePropPredDataset(root='networks')\n",
    "babylm": "",
    "CLRS": "",
}


def task(tmp_path, name, starter=None):
    grader = "def get_score(folder):\n    load_dataset('labels')"
    return checkouts.mlagentbench(
        tmp_path / "bench",
        name,
        env_train=starter or STARTERS[name],
        scripts_eval=grader,
        scripts_prepare=None,
    )


def scores(chosen, classes, index=""):
    rows = (
        f"{at},{','.join(str(int(each == one)) for each in range(classes))}\n"
        for at, one in enumerate(chosen)
    )
    return f"{index},{','.join(map(str, range(classes)))}\n" + "".join(rows)


def cifar(path, binary=False, **changed):
    """Each image's first red value is its label, and its first green one tells it from the others."""
    labels = np.repeat(np.arange(10, dtype=np.uint8), 2)
    values = np.zeros((20, 3072), np.uint8)
    values[:, 0], values[:, 1024] = labels, range(20)
    batch = {b"data": values, b"labels": labels.tolist(), b"filenames": [b"truck_1.png"] * 20}
    content = np.column_stack([labels, values]).tobytes() if binary else pickle.dumps(batch, 2)
    batches = dict.fromkeys(("test_batch", *(f"data_batch_{n}" for n in range(1, 6))), content) | changed
    path.write_bytes(
        tarred({f"batches/{name}{'.bin' * binary}": held for name, held in batches.items() if held}, "gz")
    )
    return path


def arxiv(path, **changed):
    tables = {
        "raw/node-feat": "".join(f"{n},0.5\n" for n in range(8)),
        "raw/node-label": "0\n1\n2\n0\n2\n1\n1\n0\n",
        "raw/node_year": "2019\n" * 8,
        "raw/edge": "0,1\n7,2\n3,4\n",
        "split/time/train": "0\n1\n2\n",
        "split/time/valid": "3\n",
        "split/time/test": "7\n4\n5\n6\n",
    }
    tables |= {
        name: changed[name.rpartition("/")[2]] for name in tables if name.rpartition("/")[2] in changed
    }
    write_zip(path, {f"arxiv/{name}.csv.gz": gzip.compress(text.encode()) for name, text in tables.items()})
    return path


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cifar10", ["cifar-10-python.tar.gz", "hf download uoft-cs/cifar10", "torchvision"]),
        (
            "imdb",
            ["hf download stanfordnlp/imdb", "model.safetensors --local-dir DIR/distilbert-base-uncased"],
        ),
        ("ogbn-arxiv", ["arxiv.zip in DIR", "torch-geometric"]),
        ("babylm", ["babylm_data.zip in DIR", "hf download openai-community/gpt2", "transformers==4.38.2"]),
        ("CLRS", ["proctor runtime build jax --allow-source dm-clrs", "--runtime jax"]),
    ],
)
def test_without_its_data_or_packages_a_task_lacks_them_and_is_not_refused(bring, tmp_path, name, words):
    outcome = bring("mlagentbench", task(tmp_path, name), raw=lay(tmp_path / "raw", {"other.txt": ""}))
    assert outcome.status is Status.LACKING
    assert [each for each in words if each not in told(outcome)] == []


@pytest.mark.parametrize("binary", [False, True])
def test_images_keep_their_training_labels_and_lose_their_test_labels_and_order(
    bring, grade, tmp_path, out, binary
):
    raw = cifar(tmp_path / "download.tar.gz", binary)
    outcome = bring("mlagentbench", task(tmp_path, "cifar10"), raw=raw, runtime=USUAL)
    assert (outcome.missing, outcome.example_score) == ([], "0.1")
    train, test = Images(out / "data"), Images(out / "data", train=False)
    assert (len(train), train.targets) == (100, train.data[:, 0, 0, 0].tolist())
    assert (test.targets, list(np.load(out / "data/test.npz"))) == ([-1] * 20, ["images"])
    places = test.data[:, 0, 0, 1].tolist()
    assert sorted(places) == list(range(20)) != places
    assert "rows = Images(root='./data'" in (out / "starter/train.py").read_text()
    assert grade(scores(test.data[:, 0, 0, 0], 10)).raw_score == "1.0"


class Deed:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_in_a_download_is_never_run(bring, tmp_path):
    raw = cifar(tmp_path / "download.tar.gz", test_batch=pickle.dumps({"data": Deed(tmp_path / "ran")}))
    outcome = bring("mlagentbench", task(tmp_path, "cifar10"), raw=raw, runtime=USUAL)
    assert "test_batch is not a batch of CIFAR-10" in told(outcome)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickles_arrays_are_read_as_they_were_saved(protocol):
    arrays = [np.arange(6, dtype=">f4").reshape(2, 3), np.asfortranarray(np.arange(6).reshape(2, 3))]
    saved = {"arrays": arrays, "rate": np.float32(0.5), "kind": ("mpnn", True)}
    loaded = inert_pickle.load(io.BytesIO(pickle.dumps(saved, protocol)))
    assert [each.tolist() for each in loaded.pop("arrays")] == [each.tolist() for each in arrays]
    assert loaded == {"rate": 0.5, "kind": ("mpnn", True)}
    with pytest.raises(ValueError, match="not a pickle of plain values"):
        inert_pickle.load(io.BytesIO(pickle.dumps(np.array([print]), protocol)))


def test_reviews_that_were_sorted_by_label_no_longer_are(bring, grade, service, tmp_path, out):
    model = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors", "README.md")
    raw = lay(
        tmp_path / "raw", {"imdb/README.md": ""} | {f"distilbert-base-uncased/{name}": name for name in model}
    )
    for split in ("train", "test", "unsupervised"):
        texts = [f"{word} {split} {n}" for word in ("bad", "good") for n in range(50)]
        rows = pl.DataFrame({"text": texts, "label": [0] * 50 + [1] * 50})
        rows.write_parquet(raw / f"imdb/{split}-00000-of-00001.parquet")
    assert bring("mlagentbench", task(tmp_path, "imdb"), raw=raw, runtime=USUAL).missing == []
    assert set(load(out).task.links) == {"imdb", "distilbert-base-uncased"}
    train, test, unlabelled = (
        pl.read_parquet(out / f"data/imdb/data/{split}-*") for split in ("train", "test", "unsupervised")
    )
    assert (train["label"].sum(), set(test["label"]), set(unlabelled["label"])) == (50, {-1}, {-1})
    assert 0.35 < float(grade(scores([0] * 50 + [1] * 50, 2, "idx")).raw_score) < 0.65
    right = scores([int(text.startswith("good")) for text in test["text"]], 2, "idx")
    head, *rows = right.splitlines(keepends=True)
    assert "one row for each test id" in grade("".join([head, *rows[1:]])).output

    added = service.proctor("task", "add", out)
    assert added.returncode == 0, added.stderr
    run = service.operator.begin("mlagentbench-imdb")
    looking = (
        "import glob; print(glob.glob('/data/**/answers*', recursive=True), glob.glob('imdb/data/test*'))"
    )
    assert (
        run.job(["python3", "-c", looking]).wait().stdout == "[] ['imdb/data/test-00000-of-00001.parquet']\n"
    )
    run.write("submission.csv", "".join([head, *rows[::-1]]))
    run.finish()
    assert float(service.finished(run).raw_score) == 1


def test_a_graph_keeps_every_label_but_those_of_its_test_nodes(bring, grade, tmp_path, out):
    arxiv(tmp_path / "raw/arxiv.zip")
    assert (
        bring("mlagentbench", task(tmp_path, "ogbn-arxiv"), raw=tmp_path / "raw", runtime=USUAL).missing == []
    )
    graph = np.load(out / "data/graph.npz")
    assert graph["y"].ravel().tolist() == [0, 1, 2, 0, -1, -1, -1, -1]
    assert (graph["edge_index"].tolist(), graph["x"][7].tolist()) == ([[0, 7, 3], [1, 2, 4]], [7, 0.5])
    assert "Pyg" not in (out / "starter/train.py").read_text()
    assert grade("0\n0\n2\n1\n0\n").raw_score == "0.75"
    assert "could not score" in grade("0\n0\n2\n1\n").output


@pytest.mark.parametrize(
    ("name", "changed", "words"),
    [
        ("cifar10", {"data_batch_3": None}, "has no data_batch_3"),
        ("cifar10", {"test_batch": b"<html>"}, "test_batch is not a batch"),
        ("ogbn-arxiv", {"test": "2\n7\n"}, "in two of the graph's splits"),
        ("ogbn-arxiv", {"edge": "0,8\n"}, "not among the graph's 8"),
        ("ogbn-arxiv", {"node-label": "0\n"}, "one label and one year for each node"),
        ("ogbn-arxiv", {"node-feat": "a,b\n"}, "node-feat.csv.gz is not a table of numbers"),
    ],
)
def test_a_damaged_download_is_named(bring, tmp_path, out, name, changed, words):
    raw = (cifar if name == "cifar10" else arxiv)(tmp_path / "download", **changed)
    assert words in told(bring("mlagentbench", task(tmp_path, name), raw=raw, runtime=USUAL))
    assert not out.exists()


def test_a_starter_that_cannot_be_made_to_work_offline_is_not_imported(bring, tmp_path):
    folder = task(tmp_path, "cifar10", "rows = fetch()")
    outcome = bring("mlagentbench", folder, raw=cifar(tmp_path / "download"), runtime=USUAL)
    assert needs(outcome) == [Need.FILE]
    assert "has no `datasets.CIFAR10(`" in told(outcome)
