"""A saved causal model of Transformers, for the language judge. Only its settings and its weights are read."""

import functools
import shutil
import tarfile
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

torch, transformers = map(import_module, ("torch", "transformers"))


@functools.cache
def _model() -> Any:
    (folder := Path("model")).mkdir()
    with tarfile.open("output.tar") as archive:
        for name in ("config.json", "model.safetensors"):
            found = [each for each in archive if each.isfile() and PurePosixPath(each.name).name == name]
            content: Any = archive.extractfile(min(found, key=lambda each: len(each.name)))
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(folder, trust_remote_code=False, use_safetensors=True, local_files_only=True).float().eval()


def _logits(tokens: Any) -> Any:
    with torch.no_grad():
        return _model()(input_ids=torch.as_tensor(tokens)[None]).logits[0]


def next_logits(prefix: Any) -> Any:
    # Scoring the whole vocabulary at every earlier place can take longer than all the rest.
    with _model().get_output_embeddings().register_forward_pre_hook(lambda _, given: given[0][:, -1:]):
        return _logits(prefix)[-1].numpy()


def losses(window: Any) -> Any:
    following = torch.as_tensor(window[1:])
    return torch.nn.functional.cross_entropy(_logits(window[:-1]), following, reduction="none").numpy()
