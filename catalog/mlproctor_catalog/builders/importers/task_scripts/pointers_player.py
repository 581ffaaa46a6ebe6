"""Builds the starter's own model, with the submitted settings and weights.

Nothing that was submitted runs, even here: the answers follow from the inputs, so code could compute them.
"""

import functools
import tarfile
from importlib import import_module
from pathlib import PurePosixPath
from typing import Any

import inert_pickle  # type: ignore[import-not-found]
import numpy as np

_files: dict[str, Any] = {}
_models: list[Any] = []


def read() -> None:
    """Before the libraries are imported, which is slow."""
    _files.update({name: _saved(name) for name in ("model_params.pkl", "best.pkl")})


def _saved(name: str) -> Any:
    with tarfile.open("checkpoints.tar") as archive:
        found = [each for each in archive if each.isfile() and PurePosixPath(each.name).name == name]
        return inert_pickle.load(archive.extractfile(min(found, key=lambda each: len(each.name))))


def _model(spec: Any, example: Any) -> Any:
    settings = _files["model_params.pkl"]
    kind, use_ln, triplets, heads = settings["processor_factory"]
    settings["processor_factory"] = import_module("clrs").get_processor_factory(
        kind, use_ln=use_ln, nb_triplet_fts=triplets, nb_heads=heads
    )
    model = import_module("baselines").BaselineModel(spec=[spec], dummy_trajectory=[example], **settings)
    model.params = _files["best.pkl"]["params"]
    return model


def _point(spec: Any, name: str, values: Any) -> Any:
    return import_module("clrs").DataPoint(
        name=name, location=spec[name][1], type_=spec[name][2], data=values
    )


def predict(algorithm: str, batch: dict[str, Any]) -> Any:
    clrs, jax = map(import_module, ("clrs", "jax"))
    spec = clrs.SPECS[algorithm]
    point, lengths = functools.partial(_point, spec), batch.pop("lengths")
    inputs, hints = [], []
    for key, values in batch.items():
        stage, name = key.split()
        if stage == "input":
            inputs.append(point(name, values))
        else:
            # The model reads only the first, but counts its steps by them.
            hints.append(point(name, np.repeat(values[None], int(lengths.max()), axis=0)))
    features = clrs.Features(tuple(inputs), tuple(hints), lengths)
    (output,) = (name for name in spec if spec[name][0] == "output")
    if not _models:
        _models.append(_model(spec, clrs.Feedback(features, [point(output, inputs[0].data)])))
    return np.asarray(_models[0].predict(jax.random.PRNGKey(0), features, algorithm_index=0)[0][output].data)
