"""Whether a higher score is better. Only AIRS-Bench's files say so."""

import re

from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_scoring.spec import Direction

_LOWER = re.compile(r"\b(distance|divergence|error|loss|ma[ps]?e|r?msl?e|perplexity|seconds|smape|time)\b")
_HIGHER = re.compile(
    r"\b(accuracy|auc|auroc|bleu|correlation|dice|f0|f1|jaccard|kappa|kendall|likelihood|map|precision|r2|recall"
    r"|reward|score|spearman)\b"
)


def choose_direction(conversion: Conversion, metric: str, known: Direction | None) -> Direction:
    """The user's word, then what is known of the task, then the metric's name."""
    if direction := conversion.options.direction or known:
        return direction
    words = metric.lower().replace("_", " ")
    if not (_LOWER.search(words) or _HIGHER.search(words)):
        conversion.lack(
            Need.SETTING,
            "it does not say whether a higher score is better",
            "pass --direction higher or lower",
        )
        return Direction.HIGHER
    direction = Direction.LOWER if _LOWER.search(words) else Direction.HIGHER
    conversion.note(f"By the name {metric!r}, {direction} is taken to be better; --direction changes that.")
    return direction
