"""A model of the Hugging Face hub. It comes through this user's cache, so a download that was cut short goes on."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from mlproctor_catalog.files.progress import Progress
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.weights import formats
from mlproctor_cli.services.weights.sources import LocalModel

_SECONDS = 60
# The hub does not say whether a repository is missing or private.
_NOT_GIVEN = (401, 403, 404)


def download(source: str, name: str | None, revision: str | None, progress: Progress) -> LocalModel:
    try:
        return _download(source, name, revision, progress)
    except errors.HFValidationError:
        raise CommandError(
            f"{source!r} is neither a folder nor the name of a model on Hugging Face"
        ) from None
    except errors.GatedRepoError:
        raise CommandError(f"{source} is gated; accept its terms on Hugging Face, and set HF_TOKEN") from None
    except errors.RevisionNotFoundError:
        raise CommandError(f"{source} has no revision {revision!r} on the hub") from None
    except (
        httpx2.HTTPError,
        errors.LocalEntryNotFoundError,
        errors.OfflineModeIsEnabled,
        errors.XetDownloadError,
    ) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CommandError(
            f"{source} could not be fetched from the hub ({cause}); try again, or copy it here and name its folder"
        ) from None


def _download(source: str, name: str | None, revision: str | None, progress: Progress) -> LocalModel:
    model = _described(source, revision)
    if model is None:
        at = f" at {revision!r}" if revision else ""
        raise CommandError(
            f"there is no folder {source}, and Hugging Face has no such model{at} that you may read; check its "
            "owner and its name, or set HF_TOKEN if it is private"
        )
    listed = huggingface_hub.list_repo_tree(model.id, revision=model.sha, recursive=True)
    sizes = {each.path: each.size for each in listed if isinstance(each, huggingface_hub.RepoFile)}
    wanted = formats.needed(sizes)
    if not wanted:
        raise CommandError(f"{model.id} has no files on the hub")
    files, done, total = {}, 0, sum(sizes[path] for path in wanted)
    for path in wanted:
        progress("downloading", done, total)
        bar = _reporting(functools.partial(_show, progress, done, total))
        files[path] = Path(
            huggingface_hub.hf_hub_download(model.id, path, revision=model.sha, tqdm_class=bar)
        )
        done += sizes[path]
    # The oldest models had no owner, and the hub still leads from those names. Another owner's copy must not take one.
    short = model.id.rpartition("/")[2]
    old = model if short == source else _described(short, None)
    names = [model.id, source, *[short] * bool(old and old.id == model.id), *filter(None, [name])]
    return LocalModel(name or short, files, list(dict.fromkeys(names)), model.sha)


def _described(repository: str, revision: str | None) -> huggingface_hub.ModelInfo | None:
    try:
        return huggingface_hub.model_info(repository, revision=revision, timeout=_SECONDS)
    except errors.RevisionNotFoundError:
        raise
    except errors.HfHubHTTPError as error:
        if error.response.status_code in _NOT_GIVEN:
            return None
        raise


def _show(progress: Progress, before: int, total: int, done: int) -> None:
    progress("downloading", min(before + done, total), total)


def _reporting(report: Callable[[int], None]) -> Any:
    """The library tells of one file's progress only to a bar, or to two that count the same bytes."""
    most = 0

    class Bar(tqdm):  # type: ignore[misc]
        n: int

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})

        def update(self, n: int = 1) -> None:
            nonlocal most
            self.n += n
            report(most := max(most, self.n))

    return Bar
