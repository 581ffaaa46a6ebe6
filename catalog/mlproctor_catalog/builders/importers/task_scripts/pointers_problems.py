"""Draws the test graphs of a CLRS algorithm, as many and as large as its own test set has, with a secret seed."""

import os
import sys
from importlib import import_module

import numpy as np


def main(algorithm: str, destination: str) -> None:
    sys.path.insert(0, os.getcwd())
    clrs = import_module("clrs")
    test = clrs.CLRS30["test"]
    seed = int.from_bytes(os.urandom(4), "big")
    sampler, _ = clrs.build_sampler(
        algorithm, seed=seed, num_samples=test["num_samples"], length=test["length"]
    )
    features, (pointers,) = sampler.next()
    arrays = {f"input {each.name}": each.data for each in features.inputs}
    # The later hints are the algorithm's own steps, which end in the answer.
    arrays |= {f"hint {each.name}": each.data[0] for each in features.hints}
    np.savez_compressed(destination, answers=pointers.data, lengths=features.lengths, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
