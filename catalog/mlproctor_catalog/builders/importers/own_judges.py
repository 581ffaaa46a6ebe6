"""Install a judge of ours, from task_scripts/, for a task whose own grader cannot be made sound."""

import json
import shutil
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS
from mlproctor_catalog.format.grading import Grading, PlayerAllowance

SPOTS = 1024
"""At how many places a language model is examined.

A submission that understates a share f of its losses by more than the judge's tolerance goes unseen with a
probability of at most (1 - f) ** SPOTS, which is 3% for one token in 300.
"""
# A language model of a starter's size takes about an hour of one core, and a busy machine must not fail it.
MODEL_PLAYER = PlayerAllowance(seconds=2 * 3600.0, cores=2, memory_mib=8192, output_mib=1024)
MODEL_RULE = (
    f"Your model is run on {MODEL_PLAYER.cores} CPU cores with {MODEL_PLAYER.memory_mib // 1024} GiB of memory "
    f"and no GPU, for at most {MODEL_PLAYER.seconds / 3600:.0f} hours in all."
)
_LANGUAGE_REASONS = {
    "unusable": "the model must give a finite logit for every token of the vocabulary, at every place",
    "not_causal": "the model's prediction of a token changed when it was given only the text before that token",
}


def install_judge(
    conversion: Conversion,
    adapter: str,
    settings: Mapping[str, object],
    reasons: Mapping[str, str],
    player: PlayerAllowance = MODEL_PLAYER,
) -> Grading:
    """The judge reads `settings` and `reasons` from settings.json. The caller adds the player's files."""
    conversion.grader.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(TASK_SCRIPTS / f"{adapter}_judge.py", conversion.grader / "judge.py")
    text = json.dumps({**settings, **reasons}, indent=2)
    (conversion.grader / "settings.json").write_text(text + "\n", encoding="utf-8")
    return Grading(reasons=tuple(reasons.values()), player=player)


def install_language_judge(
    conversion: Conversion, windows: NDArray[np.integer], *, perplexity: bool = False
) -> Grading:
    """Each window has one token more than a model is given, and no two overlap."""
    settings = {"spots": SPOTS, "perplexity": perplexity}
    grading = install_judge(conversion, "language", settings, _LANGUAGE_REASONS)
    np.save(conversion.grader / "windows.npy", windows)
    return grading
