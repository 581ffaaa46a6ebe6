"""Loads the submitted BERT classifier on the CPU, and runs it."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]


@functools.cache
def _loaded(folder: str) -> Any:
    tokenizer = transformers.BertTokenizer(str(Path(__file__).with_name("vocab.txt")))
    model = transformers.BertForSequenceClassification.from_pretrained(folder, use_safetensors=True)
    return tokenizer, model.float().eval().requires_grad_(False)


def classify(folder: str, firsts: list[str], seconds: list[str], most_tokens: int) -> Any:
    tokenizer, model = _loaded(folder)
    given = tokenizer(
        firsts, seconds, max_length=most_tokens, truncation=True, padding=True, return_tensors="pt"
    )
    # The benchmark trains and grades without token types.
    logits = model(input_ids=given["input_ids"], attention_mask=given["attention_mask"]).logits
    return logits.argmax(1).numpy()


if __name__ == "__main__":
    # A small untrained model, with which the judge is proved.
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.BertConfig(num_labels=3, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(sys.argv[1])
