"""What is timed: the submitted layer is made, given the judge's weights, and applied to the judge's batch."""

from typing import Any

from train import Conv2DLayer  # type: ignore[import-not-found]


def forward(batch: Any, kernels: Any, biases: Any) -> Any:
    layer = Conv2DLayer(3, 8, 3, 2, 2, "relu")
    layer.kernel_matrices, layer.biases = kernels, biases
    return layer.forward(batch)
