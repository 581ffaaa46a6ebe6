"""A Hugging Face model that a starter loads by name. Jobs have no network, so the user downloads it."""

from collections.abc import Sequence
from pathlib import Path

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.downloads import hub_data
from mlproctor_catalog.builders.importers.outcome import Need

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
WEIGHTS = "model.safetensors"
_OPTIONAL = ("vocab.txt", "vocab.json", "merges.txt")


def find_model(conversion: Conversion, repository: str, names: Sequence[str]) -> list[Path]:
    """Its settings, and the files `names`. If one is not under --raw, that is noted as a lack."""
    needed = ["config.json", *names]
    folder = hub_data.find_download(conversion, repository)
    if absent := [name for name in needed if folder is None or not (folder / name).is_file()]:
        command = f"hf download {repository} {' '.join(needed)} --local-dir DIR/{_name(repository)}"
        what = f"it needs {', '.join(absent)} of the Hugging Face model {repository}"
        conversion.lack(Need.DOWNLOAD, what, f"run `{command}`, and pass --raw DIR")
        return []
    assert folder
    found = [folder / name for name in {*needed, *_OPTIONAL} if (folder / name).is_file()]
    files.report_pointers(conversion, *found)
    return found


def give_model(conversion: Conversion, repository: str, found: list[Path]) -> str:
    """Returns its folder's name in data/. `from_pretrained` tries a folder before it asks the Hub."""
    (folder := conversion.data / _name(repository)).mkdir(parents=True)
    for file in found:
        # The Hub's cache holds links to files that lie beside its snapshots.
        files.copy(file, folder / file.name, conversion.options.raw or file.parent)
    return folder.name


def _name(repository: str) -> str:
    return repository.rpartition("/")[2]
