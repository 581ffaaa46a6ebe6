"""MLAgentBench's tasks whose starter and grader both download a public data set, test labels and all.

The user's copy is parted: agents get it with no test label, and a grader of ours gets those.
"""

import shutil
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path

import numpy as np
import polars as pl

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.downloads import cifar, hub_data, ogb
from mlproctor_catalog.builders.importers.downloads.pretrained import (
    TOKENIZER,
    WEIGHTS,
    find_model,
    give_model,
)
from mlproctor_catalog.builders.importers.downloads.row_order import by_content
from mlproctor_catalog.builders.importers.downloads.starter_edits import edit_starter
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS, find_raw, prepare, unpacked
from mlproctor_catalog.builders.importers.sources import Sources
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION

_HIDDEN = -1
_NO_LABELS = (
    f"Every test label reads {_HIDDEN}, so a test accuracy that your code prints means nothing. "
    "Measure on labelled rows that you do not train on."
)
_CIFAR_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
_CIFAR_HUB = "uoft-cs/cifar10"
_ARXIV_URL = "http://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"
_DISTILBERT = "distilbert/distilbert-base-uncased"


def cifar10(conversion: Conversion, draft: Draft) -> Draft:
    names = (
        "cifar-10-python.tar.gz",
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-py",
        "cifar-10-batches-bin",
    )
    raw = find_raw(conversion, *names, bare=False) or hub_data.find_download(conversion, _CIFAR_HUB)
    raw = raw or find_raw(conversion)
    batches = cifar.find_batches(unpacked(conversion, raw)) if raw else None
    if not batches and not (
        raw and any(file.suffix in (".parquet", ".arrow") for file in files.files_in(raw))
    ):
        hub = f"`hf download {_CIFAR_HUB} --repo-type dataset --local-dir DIR/cifar10`"
        remedy = f"save {_CIFAR_URL} in DIR, or run {hub}, and pass --raw DIR"
        conversion.lack(Need.DOWNLOAD, "it needs the data set CIFAR-10", remedy)
    _begin(conversion, draft, "torch", "torchvision")
    assert raw
    splits = cifar.read_batches(batches) if batches else _decoded(conversion, draft, raw)
    images, labels = splits["test"]
    order = by_content(image.tobytes() for image in images)
    np.savez(conversion.data / "train.npz", images=splits["train"][0], labels=splits["train"][1])
    np.savez(conversion.data / "test.npz", images=images[order])
    shutil.copyfile(TASK_SCRIPTS / "offline_images.py", conversion.starter / "offline_images.py")
    changes = {
        "datasets.CIFAR10(": "Images(",
        "import torch.nn as nn": "import torch.nn as nn\nfrom offline_images import Images",
    }
    edit_starter(conversion, "train.py", changes, "it reads the images through offline_images.py")
    draft.links["data"] = "/data"
    return _grade_by(conversion, draft, labels[order].tolist(), index="", classes=cifar.CLASSES)


def imdb(conversion: Conversion, draft: Draft) -> Draft:
    raw = hub_data.find_dataset(conversion, "stanfordnlp/imdb", "train", "test")
    model = find_model(conversion, _DISTILBERT, [*TOKENIZER, WEIGHTS])
    _begin(conversion, draft, "accelerate", "datasets", "torch", "transformers")
    assert raw
    splits = {}
    for split in ("train", "test"):
        rows = hub_data.read_split(raw, split, "text", "label")
        labels = hub_data.class_numbers(rows, "label", split)
        if rows["text"].dtype != pl.String or rows["text"].null_count() or (labels > 1).any():
            raise TaskError(f"each row of the split {split} must have a text, and the label 0 or 1")
        splits[split] = rows.select("text", label=labels)
    # The published test split is sorted by label.
    test = splits["test"][by_content(text.encode() for text in splits["test"]["text"])]
    splits["test"] = test.with_columns(label=pl.lit(_HIDDEN, pl.Int64))
    if any("unsupervised" in file.relative_to(raw).as_posix() for file in files.files_in(raw)):
        unlabelled = hub_data.read_split(raw, "unsupervised", "text")
        splits["unsupervised"] = unlabelled.select("text", label=pl.lit(_HIDDEN, pl.Int64))
    (folder := conversion.data / "imdb/data").mkdir(parents=True)
    for split, rows in splits.items():
        rows.write_parquet(folder / f"{split}-00000-of-00001.parquet")
    # `load_dataset`, too, tries a folder of that name before it asks the Hub.
    name = give_model(conversion, _DISTILBERT, model)
    draft.links |= {each: f"/data/{each}" for each in (name, "imdb")}
    draft.rules.append(f'`load_dataset("imdb")` and `from_pretrained("{name}")` read those folders.')
    return _grade_by(conversion, draft, test["label"].to_list(), index="idx", classes=2)


def ogbn_arxiv(conversion: Conversion, draft: Draft) -> Draft:
    raw = find_raw(conversion, "arxiv.zip", "arxiv", "ogbn_arxiv")
    folder = ogb.find_graph(unpacked(conversion, raw)) if raw else None
    if folder is None:
        remedy = f"save {_ARXIV_URL} in DIR, and pass --raw DIR"
        conversion.lack(Need.DOWNLOAD, "it needs the data set ogbn-arxiv", remedy)
    _begin(conversion, draft, "ogb", "torch", "torch-geometric", "tqdm")
    assert folder
    graph = ogb.read_graph(folder)
    labels = graph["y"][graph["test"], 0].tolist()
    graph["y"][graph["test"]] = _HIDDEN
    np.savez(conversion.data / "graph.npz", allow_pickle=False, **graph)
    shutil.copyfile(TASK_SCRIPTS / "offline_graph.py", conversion.starter / "offline_graph.py")
    # PyTorch Geometric's loader needs an extension that has no wheel on the package index.
    changes = {
        "from torch_geometric.loader import NeighborLoader": "from offline_graph import Graph, NeighborLoader",
        ", PygNodePropPredDataset": "",
        "PygNodePropPredDataset(": "Graph(",
    }
    edit_starter(conversion, "train.py", changes, "it reads and samples the graph through offline_graph.py")
    draft.links["networks"] = "/data"
    draft.rules.append("As train.py does, write a header, and then the class of each test node.")
    return _grade_by(conversion, draft, labels)


def _begin(conversion: Conversion, draft: Draft, *packages: str) -> None:
    draft.job_packages = requirements(conversion, Sources(), packages)
    stop_if_lacking(conversion, draft.job_packages)
    files.copy(conversion.source / "env/train.py", conversion.starter / "train.py", conversion.source)
    conversion.data.mkdir()


def _decoded(conversion: Conversion, draft: Draft, raw: Path) -> dict[str, cifar.Split]:
    """Hugging Face keeps each image as a PNG file, which the jobs' runtime can read and we cannot."""
    tables = {split: hub_data.read_split(raw, split, "img", "label") for split in ("train", "test")}
    labels = {
        split: hub_data.class_numbers(rows, "label", split).to_numpy() for split, rows in tables.items()
    }
    pictures = {}
    for split, rows in tables.items():
        pictures[split] = [cell.get("bytes") if isinstance(cell, dict) else None for cell in rows["img"]]
        if (
            not all(isinstance(each, bytes) for each in pictures[split])
            or labels[split].max() >= cifar.CLASSES
        ):
            raise TaskError(
                f"each row of the split {split} must have an image's bytes, and a label from 0 to 9"
            )

    def lay_out(work: Path) -> None:
        for split, encoded in pictures.items():
            (work / split).write_text("\n".join(each.hex() for each in encoded if each))

    work = prepare(conversion, lay_out, [["pixels", *tables]], draft.job_packages)
    return {split: (np.load(work / f"{split}.npy"), labels[split]) for split in tables}


def _grade_by(
    conversion: Conversion, draft: Draft, labels: list[int], index: str | None = None, classes: int = 1
) -> Draft:
    """With an `index` column, a submission gives a score for each class. Without, it gives the class."""

    def write(path: Path, rows: Iterable[Iterable[object]]) -> Path:
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
        return path

    conversion.original.mkdir(parents=True)
    shutil.copyfile(TASK_SCRIPTS / "accuracy.py", conversion.original / "accuracy.py")
    draft.labels = [write(conversion.original / "answers.csv", [("idx", "label"), *enumerate(labels)])]
    blank: list[list[object]] = [[at, *repeat(0, classes)] for at in range(len(labels))]
    blank.insert(0, [index, *range(classes)])
    sample = (row[index is None :] for row in blank)
    draft.examples = [write(conversion.data / SAMPLE_SUBMISSION, sample)]
    argv = ["accuracy.py", "{submission}", *([] if index is None else [str(classes)])]
    draft.adapter = {"metric": "score", "seconds": 600, "place": "submission.csv", "argv": argv}
    draft.rules.append(_NO_LABELS)
    conversion.moved("the test labels", "its starter and its grader would both download them")
    if index is not None:
        conversion.note("The test rows are in a new order, which says nothing of their labels.")
    return draft
