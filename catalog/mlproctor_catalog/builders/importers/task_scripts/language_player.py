"""Loads the submitted language model on the CPU, and runs it."""

from __future__ import annotations

import dataclasses
import functools
import pickle
import sys
from pathlib import Path
from typing import Any

import baseline  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]

_SMALL = {"n_layer": 1, "n_head": 1, "n_embd": 8}


@functools.cache
def _model() -> Any:
    # The training script pickled its class while it was the main program.
    vars(sys.modules["__main__"])["ModelConfig"] = baseline.ModelConfig
    model = baseline.Model(pickle.loads(Path("model_config.pt").read_bytes()))
    saved = torch.load("model.pt", map_location="cpu", weights_only=True)
    # Compiling and distributing a model each put a word before its weights' names.
    plain = {name.removeprefix("module.").removeprefix("_orig_mod."): each for name, each in saved.items()}
    model.load_state_dict(plain)
    return model.float().eval().requires_grad_(False)


def next_logits(prefix: Any) -> Any:
    logits = _model()(torch.from_numpy(prefix)[None])[0]
    return logits[0, -1].float().clamp(min=-1e30).numpy()


def losses(window: Any) -> Any:
    tokens = torch.from_numpy(window)
    logits = _model()(tokens[None, :-1], tokens[None, 1:], return_logits=True)[0]
    return torch.nn.functional.cross_entropy(logits[0].float(), tokens[1:], reduction="none").numpy()


if __name__ == "__main__":
    # A small untrained model, with which the judge is proved.
    config = baseline.ModelConfig()
    config = dataclasses.replace(config, **{name: _SMALL[name] for name in _SMALL if hasattr(config, name)})
    torch.manual_seed(0)
    torch.save(baseline.Model(config).state_dict(), "model.pt")
    Path("model_config.pt").write_bytes(pickle.dumps(config))
