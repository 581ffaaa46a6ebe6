"""Which packages their scripts need, and the named runtime that has them."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from mlproctor_catalog.builders.importers.conversion import Conversion, Stopped
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.sources import Sources

_USUAL = ("numpy", "pandas", "scikit-learn", "scipy")
_USUAL_MODULES = frozenset({"numpy", "pandas", "sklearn", "scipy", "joblib", "dateutil", "threadpoolctl"})
# The releases for which the four benchmarks were written. Later ones dropped calls that they make.
_DATED = ("numpy<2.3", "pandas<2.3", "scikit-learn<1.6")
# A module's name is never tried as a package's: anyone can publish a package under such a name.
_NAMED_AS_THEIR_MODULE = (
    "accelerate chex datasets diskcache dotmap evaluate flax gymnax jax keras lightgbm matplotlib nltk ogb optax "
    "polars py7zr pyarrow pycocotools pyquaternion requests seaborn shapely sktime tenacity tensorflow tiktoken "
    "torch torchmetrics torchvision tqdm transformers xgboost"
)
_PACKAGES = {name: name for name in _NAMED_AS_THEIR_MODULE.split()} | {
    "Levenshtein": "levenshtein",
    "PIL": "pillow",
    "absl": "absl-py",
    "attr": "attrs",
    "bson": "pymongo",
    "clrs": "dm-clrs",
    "cv2": "opencv-python-headless",
    "haiku": "dm-haiku",
    "progressbar": "progressbar2",
    "rouge_score": "rouge-score",
    "tensorflow_datasets": "tensorflow-datasets",
    "tensorflow_probability": "tensorflow-probability",
    "torch_geometric": "torch-geometric",
    "yaml": "pyyaml",
}
_NO_MODULE = re.compile(r"No module named '(\w+)")
_BY_HAND = "build a runtime with `proctor runtime build`, and name it with --runtime"


def requirements(conversion: Conversion, sources: Sources, declared: Iterable[str] = ()) -> list[str]:
    """What the usual runtime lacks, as pip requirements."""
    found: dict[str, str] = {name: name for name in map(_PACKAGES.get, sources.foreign) if name}
    for line in (*declared, *conversion.options.packages):
        if text := line.partition("#")[0].strip().lstrip("- "):
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                requirement = None
            if requirement is None or (requirement.url and line not in conversion.options.packages):
                conversion.note(
                    f"The requirement {line.strip()!r:.100} is not a package's name, and is left out."
                )
            else:
                found[canonicalize_name(requirement.name)] = text
    unknown = sorted(
        module
        for module in sources.foreign - _USUAL_MODULES - set(_PACKAGES)
        if canonicalize_name(module) not in found
    )
    if unknown and not (conversion.options.packages or conversion.options.runtime):
        conversion.lack(
            Need.PACKAGE,
            f"its code imports {', '.join(unknown)}, for which mlproctor knows no package",
            "name each package with --with",
        )
    return sorted(text for text in found.values() if text not in _USUAL)


def stop_if_lacking(conversion: Conversion, *needed: Sequence[str]) -> None:
    """The last step before anything is built or run, so that one answer lists all that is missing."""
    wanted = [] if conversion.options.runtime else sorted({each for side in needed for each in side})
    if conversion.outcome.missing:
        if wanted and all(lack.need is not Need.SOUND_GRADING for lack in conversion.outcome.missing):
            remedy = (
                "the import will install them in runtimes itself" if conversion.options.build else _BY_HAND
            )
            conversion.lack(Need.PACKAGE, f"it needs the packages {', '.join(wanted)}", remedy)
        raise Stopped


def runtime_with(conversion: Conversion, wanted: Sequence[str], *, dated: bool = False) -> str | None:
    """None is the usual runtime. The name says nothing of the task, and tasks with the same needs share it."""
    if conversion.options.runtime or not (wanted or dated):
        return conversion.options.runtime
    named = {canonicalize_name(Requirement(each).name) for each in wanted}
    usual = {name: name for name in _USUAL} | {Requirement(each).name: each for each in _DATED if dated}
    whole = sorted([*wanted, *(text for name, text in usual.items() if name not in named)])
    if not conversion.options.build:
        conversion.stop(Need.PACKAGE, f"it needs the packages {', '.join(whole)}", _BY_HAND)
    name = "python-" + hashlib.sha256("\n".join(whole).encode()).hexdigest()[:10]
    if failure := conversion.sandboxes.build(name, whole):
        conversion.stop(
            Need.PACKAGE, f"no runtime could be built with {', '.join(whole)}: {failure}", _BY_HAND
        )
    conversion.built[name] = whole
    return name


def next_try(
    conversion: Conversion, wanted: Sequence[str], dated: bool, output: str
) -> tuple[list[str], bool] | None:
    """The packages that may mend a failure: one that was found missing, or else older releases."""
    if conversion.options.runtime or not conversion.options.build:
        return None
    if missing := _NO_MODULE.findall(output):
        package = _PACKAGES.get(missing[-1])
        return (sorted([*wanted, package]), dated) if package and package not in wanted else None
    # No release mends a file that is not there.
    return None if dated or "FileNotFoundError" in output else (list(wanted), True)


def stop_for_failure(conversion: Conversion, need: Need, what: str, output: str, remedy: str) -> Stopped:
    """Record a failed script by the end of its output."""
    if missing := _NO_MODULE.findall(output):
        conversion.lack(
            Need.PACKAGE, f"{what}: it imports {missing[-1]}", f"name its package with --with, or {_BY_HAND}"
        )
    else:
        ending = " | ".join(line.strip() for line in output.strip().splitlines()[-4:])
        conversion.lack(need, f"{what}: {ending[-600:]}", remedy)
    return Stopped()
