"""The graph in networks/, and a neighbour sampler that needs no compiled extension. Every test label is -1."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

torch = import_module("torch")
Data = import_module("torch_geometric.data").Data


class Graph:
    """A data set of one graph, with `x`, `y`, `edge_index` and `node_year`."""

    def __init__(self, name: str = "", root: str = "networks", transform: Any = None) -> None:
        with np.load(Path(root, "graph.npz")) as arrays:
            tensors = {key: torch.from_numpy(arrays[key]) for key in arrays}
        self._split = {key: tensors.pop(key) for key in ("train", "valid", "test")}
        graph = Data(num_nodes=len(tensors["x"]), **tensors)
        self.num_classes, self.num_features = int(graph.y.max()) + 1, graph.x.shape[1]
        self._graphs = [transform(graph) if transform else graph]

    def __len__(self) -> int:
        return 1

    def __getitem__(self, at: int) -> Any:
        return self._graphs[at]

    def get_idx_split(self) -> dict[str, Any]:
        return dict(self._split)


class NeighborLoader:
    """Each batch is a subgraph whose first `batch_size` nodes are its seeds; `n_id` gives their places in `data`.

    Hop by hop, each new node keeps up to so many of its incoming edges, or all for -1. It samples in this process.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Sequence[int],
        input_nodes: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 0,
        persistent_workers: bool = False,
    ) -> None:
        self.data, self.num_neighbors, self.batch_size, self.shuffle = (
            data,
            num_neighbors,
            batch_size,
            shuffle,
        )
        every = torch.arange(data.num_nodes)
        self._seeds = every if input_nodes is None else every[input_nodes]
        self._by_target = torch.argsort(data.edge_index[1], stable=True)
        self._degrees = torch.bincount(data.edge_index[1], minlength=data.num_nodes)
        self._starts = self._degrees.cumsum(0) - self._degrees

    def __len__(self) -> int:
        return -(-len(self._seeds) // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        seeds = self._seeds[torch.randperm(len(self._seeds))] if self.shuffle else self._seeds
        return map(self._around, seeds.split(self.batch_size))

    def _around(self, seeds: Any) -> Any:
        places = torch.full((self.data.num_nodes,), -1)
        places[seeds] = torch.arange(len(seeds))
        nodes, newest, edges = seeds, seeds, seeds[:0]
        for most in self.num_neighbors:
            drawn = self._incoming(newest, most)
            sources = self.data.edge_index[0, drawn].unique()
            newest = sources[places[sources] < 0]
            places[newest] = torch.arange(len(newest)) + len(nodes)
            nodes, edges = torch.cat([nodes, newest]), torch.cat([edges, drawn])
        values = {key: self.data[key][nodes] for key in self.data.node_attrs()}
        values |= {key: self.data[key][edges] for key in self.data.edge_attrs() if key != "edge_index"}
        return Data(
            edge_index=places[self.data.edge_index[:, edges]],
            n_id=nodes,
            e_id=edges,
            num_nodes=len(nodes),
            batch_size=len(seeds),
            **values,
        )

    def _incoming(self, nodes: Any, most: int) -> Any:
        degrees = self._degrees[nodes]
        owners = torch.repeat_interleave(degrees)
        ranks = torch.arange(len(owners)) - (degrees.cumsum(0) - degrees)[owners]
        edges = self._by_target[self._starts[nodes][owners] + ranks]
        if most < 0:
            return edges
        shuffled = torch.argsort(owners + torch.rand(len(owners), dtype=torch.float64))
        return edges[shuffled][ranks < most]
