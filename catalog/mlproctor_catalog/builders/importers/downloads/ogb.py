"""A node classification graph of the Open Graph Benchmark, from the tables in its zip."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.errors import TaskError

SPLITS = ("train", "valid", "test")


def find_graph(folder: Path) -> Path | None:
    """The folder with raw/ and split/. Its processed/ is a pickle, and is never read."""
    found = (file for file in files.files_in(folder) if file.match("raw/node-label.csv.gz"))
    return next((file.parents[1] for file in found), None)


def read_graph(folder: Path) -> dict[str, NDArray[Any]]:
    """By PyTorch Geometric's names, with the nodes of each split."""
    graph = {
        "x": _table(folder, "raw/node-feat", pl.Float32),
        "y": _table(folder, "raw/node-label"),
        "node_year": _table(folder, "raw/node_year"),
        "edge_index": np.ascontiguousarray(_table(folder, "raw/edge").T),
    } | {split: _table(folder, f"split/time/{split}")[:, 0] for split in SPLITS}
    nodes = len(graph["x"])
    if graph["y"].shape != (nodes, 1) or len(graph["node_year"]) != nodes or len(graph["edge_index"]) != 2:
        raise TaskError(
            "the graph must have one label and one year for each node, and two nodes for each edge"
        )
    chosen = np.concatenate([graph[split] for split in SPLITS])
    if any(each.min() < 0 or each.max() >= nodes for each in (chosen, graph["edge_index"])):
        raise TaskError(f"an edge or a split names a node that is not among the graph's {nodes}")
    if len(np.unique(chosen)) < len(chosen):
        raise TaskError("a node is in two of the graph's splits, or twice in one")
    return graph


def _table(folder: Path, name: str, kind: type[pl.DataType] = pl.Int64) -> NDArray[Any]:
    path = folder / f"{name}.csv.gz"
    if not path.is_file():
        raise TaskError(f"the download has no {name}.csv.gz")
    try:
        cells = pl.read_csv(gzip.decompress(path.read_bytes()), has_header=False, infer_schema=False)
        table = cells.select(pl.all().cast(kind))
    except (pl.exceptions.PolarsError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TaskError(f"{name}.csv.gz is not a table of numbers: {str(error).splitlines()[0]}") from error
    if any(table.null_count().row(0)):
        raise TaskError(f"{name}.csv.gz has an empty cell")
    return table.to_numpy(order="c", writable=True)
