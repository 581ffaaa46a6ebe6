"""The images in data/, served as torchvision would serve them. Every test label is -1."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np


class Images:
    def __init__(
        self,
        root: str = "data",
        train: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        download: bool = False,
    ) -> None:
        with np.load(Path(root, "train.npz" if train else "test.npz")) as arrays:
            self.data = arrays["images"]
            self.targets = arrays["labels"].tolist() if train else [-1] * len(self.data)
        self.train, self.transform, self.target_transform = train, transform, target_transform

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, at: int) -> tuple[Any, Any]:
        image, label = import_module("PIL.Image").fromarray(self.data[at]), self.targets[at]
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )
