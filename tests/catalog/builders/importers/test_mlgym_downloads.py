"""Data sets that the user downloads from Hugging Face, and the image tasks that are made of them."""

import polars as pl
import pytest

from mlproctor_catalog.builders.importers.downloads.hub_data import read_split
from mlproctor_catalog.builders.importers.outcome import Need, Status
from mlproctor_catalog.errors import TaskError
from tests.catalog.builders.importers.checkouts import POINTER, lay
from tests.catalog.builders.importers.lacks import needs, told

LABELS = [0] * 10 + [1] * 15 + [2] * 15
GRADER = """
    import json, sys
    from datasets import load_dataset
    rows = load_dataset("grower/stonefruit", split="test")
    given = [int(line) for line in open(sys.argv[2]).readlines()[1:]]
    assert len(given) == len(rows)
    print(json.dumps({"accuracy": sum(a == b for a, b in zip(given, rows["label"])) / len(rows)}))
"""


def pictures(labels, first=0):
    """The last byte of each picture is its class. So is its file's name, and another column."""
    images = [
        {"bytes": bytes([first + at, label]), "path": f"class{label}/{at}.png"}
        for at, label in enumerate(labels)
    ]
    return pl.DataFrame({"img": images, "label": labels, "name": [f"class{label}" for label in labels]})


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    writers = {
        ".parquet": frame.write_parquet,
        ".arrow": frame.write_ipc_stream,
        ".jsonl": frame.write_ndjson,
    }
    writers[path.suffix](path)


def download(folder, layout="plain/{}-00000-of-00001.parquet", test=None):
    save(pictures([2, 0, 1] * 4, first=100), folder / layout.format("train"))
    save(pictures(LABELS) if test is None else test, folder / layout.format("test"))


@pytest.fixture
def source(tmp_path):
    task = {
        "id": "fruit",
        "name": "Fruit Pictures",
        "description": "Tell the fruit.\n{dataset_docs}You can read the evaluation script.",
        "dataset_configs": ["datasets/fruit.yaml"],
        "starter_code": [
            f"data/fruit/{name}" for name in ("evaluate.py", "baseline.py", "sample_submission.csv")
        ],
        "baseline_scores": [{"accuracy": 0.5}],
    }
    dataset = {"name": "Stone Fruit", "description": "Three kinds.", "data_path": "grower/stonefruit"}
    files = {
        "configs/tasks/fruit.yaml": task,
        "configs/datasets/fruit.yaml": dataset,
        "data/fruit/evaluate.py": GRADER,
        "data/fruit/baseline.py": "from datasets import load_dataset\nload_dataset('grower/stonefruit')\n",
        "data/fruit/sample_submission.csv": "label\n7\n",
    }
    return lay(tmp_path / "gym", files) / "configs/tasks/fruit.yaml"


@pytest.mark.parametrize(
    "layout",
    [
        "plain_text/{split}-0000{at}-of-00002.parquet",
        "data/{split}-0000{at}-of-00002-9ab3f0c1.parquet",
        "default/{split}/000{at}.parquet",
        "{split}/data-0000{at}-of-00002.arrow",
        "plain_text/0.0.0/5f1c/stonefruit-{split}-0000{at}-of-00002.arrow",
        "{split}-0000{at}-of-00002.jsonl",
    ],
)
def test_a_split_is_read_whole_and_alone_in_each_layout(tmp_path, layout):
    for split, first in (("validation", 0), ("validation_matched", 10)):
        for at in (1, 0):
            save(pl.DataFrame({"label": [first + at]}), tmp_path / layout.format(split=split, at=at))
    save(pl.DataFrame({"other": [5]}), tmp_path / "validation/cache-77ab.arrow")
    assert read_split(tmp_path, "validation")["label"].to_list() == [0, 1]
    assert read_split(tmp_path, "validation_matched")["label"].to_list() == [10, 11]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["test-00001-of-00002.parquet"], "has 1 of its 2 files"),
        (["small/test.parquet", "large/test.parquet"], "more than once, in large and small"),
        (["test.parquet"], "has no column label, only weight"),
    ],
)
def test_a_split_that_is_not_what_it_should_be_is_refused(tmp_path, names, words):
    for name in names:
        save(pl.DataFrame({"weight": [1]}), tmp_path / name)
    with pytest.raises(TaskError, match=words):
        read_split(tmp_path, "test", "label")


@pytest.mark.parametrize("name", ["test.parquet", "test.arrow", "test.jsonl"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(TaskError, match="cannot be read"):
        read_split(tmp_path, "test")


def test_an_image_task_without_its_data_gives_the_command(bring, source, tmp_path):
    download(tmp_path / "raw/another")
    outcome = bring("mlgym", source, raw=tmp_path / "raw")
    assert (outcome.status, needs(outcome)) == (
        Status.LACKING,
        [Need.DOWNLOAD, Need.PACKAGE],
    )
    assert "`hf download grower/stonefruit --repo-type dataset --local-dir DIR/stonefruit`" in told(outcome)


def test_a_clone_without_lfs_is_named(bring, source, tmp_path):
    lay(tmp_path / "raw/stonefruit", {"train.parquet": POINTER, "test.parquet": POINTER})
    assert "is a Git LFS pointer" in told(bring("mlgym", source, raw=tmp_path / "raw"))


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (pictures([0, 1]).with_columns(label=-1), "a class's number"),
        (pictures([0, 1]).drop("img"), "of images"),
    ],
)
def test_a_test_split_without_labels_or_pictures_is_named(bring, source, tmp_path, test, words):
    download(tmp_path / "raw", test=test)
    assert words in told(bring("mlgym", source, raw=tmp_path / "raw", runtime="python-cpu"))


def test_only_the_pictures_tell_an_agent_the_test_labels(bring, grade, source, tmp_path, out):
    cached = lay(tmp_path / "hub/datasets--grower--stonefruit", {"refs/main": "b2"})
    download(cached / "snapshots/a1", test=pictures([0]))
    download(cached / "snapshots/b2")
    outcome = bring("mlgym", source, raw=tmp_path / "hub", runtime="python-cpu")
    assert (outcome.status, outcome.example_score) == (Status.IMPORTED, "0.25"), told(outcome)

    test = pl.read_parquet(out / "data/images/test.parquet").unnest("img")
    assert test.drop("bytes").unique().to_dicts() == [{"path": None, "label": -100}]
    assert pl.read_parquet(out / "data/images/train.parquet")["label"].to_list() == [2, 0, 1] * 4
    assert [file.name for file in (out / "starter").iterdir()] == ["baseline.py"]
    assert "load_dataset('data/images')" in (out / "starter/baseline.py").read_text()
    assert "evaluation script" not in (out / "brief.md").read_text()

    def score(labels):
        return grade("label\n" + "".join(f"{label}\n" for label in labels)).raw_score

    assert score(picture[-1] for picture in test["bytes"]) == "1.0"
    assert float(score(LABELS)) < 0.6
