"""Cuts held-out text into windows of tokens, and saves a tiny untrained model with which to prove the judge."""

import shutil
import sys
from importlib import import_module
from itertools import chain
from pathlib import Path

import numpy as np

_TOKENS = 1024
# Their grader joins so many lines, and drops what is left over of each such group.
_LINES = 1000


def main(model: str, texts: str, most: str) -> None:
    transformers = import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    lines: list[str] = []
    for path in sorted(Path(texts).glob("*.test")):
        with path.open(encoding="utf-8") as file:
            lines += (line if line.strip() else "" for line in file)
    groups = [np.zeros((0, _TOKENS), np.int32)]
    for start in range(0, len(lines), _LINES):
        tokens = np.fromiter(chain(*tokenizer(lines[start : start + _LINES])["input_ids"]), np.int32)
        groups.append(tokens[: len(tokens) // _TOKENS * _TOKENS].reshape(-1, _TOKENS))
    if not len(windows := np.concatenate(groups)):
        sys.exit(f"the test text has no {_TOKENS} tokens in {_LINES} lines")
    np.save("windows.npy", windows[np.linspace(0, len(windows) - 1, min(len(windows), int(most)), dtype=int)])

    transformers.set_seed(0)
    tiny = transformers.AutoConfig.from_pretrained(model, n_embd=4, n_layer=1, n_head=1)
    transformers.AutoModelForCausalLM.from_config(tiny).save_pretrained("output")
    shutil.make_archive("output", "tar", "output")


if __name__ == "__main__":
    main(*sys.argv[1:])
