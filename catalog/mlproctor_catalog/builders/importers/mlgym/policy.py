"""MLGym's reinforcement learning: the judge has the environment, and the player the saved policies.

The player gets the observations in a secret, changing order. An unusual observation can still identify its
episode, and the seeds are public.
"""

import secrets

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import REWRITE, Conversion, Draft
from mlproctor_catalog.builders.importers.mlgym.models import take_model
from mlproctor_catalog.builders.importers.mlgym.reading import (
    MODEL,
    Original,
    count_named,
    first_arguments,
    numbers_named,
)
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.own_judges import install_judge
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS

# tensorflow-probability 0.25 cannot be imported beside jax 0.7, and gymnax 1 changed what a step returns.
_PACKAGES = ("jax>=0.6,<0.7", "flax>=0.10,<0.11", "gymnax>=0.0.9,<1", "pyyaml")


def fits(original: Original) -> bool:
    return original.task.task_entrypoint == MODEL and "gymnax.make" in original.grader.calls


def convert(conversion: Conversion, original: Original, draft: Draft) -> None:
    environments = first_arguments(original.grader, "make")
    if len(environments) != 1:
        conversion.stop(Need.GRADER, "its grader does not name one gymnax environment", REWRITE)
    if draft.metric != "reward mean":
        conversion.lack(Need.SETTING, "mlproctor computes only Reward Mean for it", "leave out --metric")
    seeds = numbers_named(conversion, original.script, "SEEDS")
    batch, steps, checkpoints = (
        count_named(conversion, original.script, name)
        for name in ("batch_size", "max_frames", "len(checkpoint_files)")
    )
    packages = requirements(conversion, original.starter, [*original.declared, *_PACKAGES])
    draft.job_packages = draft.grader_packages = packages
    stop_if_lacking(conversion, packages)

    settings = {"environment": environments[0], "seeds": seeds, "batch": batch, "steps": steps}
    reasons = {
        "miscounted": f"the zip must hold {checkpoints} files named checkpoints/config*.pkl",
        "unusable": "the policy must give each observation one action that the environment allows",
    }
    settings |= {"checkpoints": checkpoints, "secret": secrets.randbits(128)}
    draft.grading = install_judge(conversion, "policy", settings, reasons)
    files.copy(TASK_SCRIPTS / "policy_world.py", conversion.grader / "world.py", TASK_SCRIPTS)
    draft.required = ["src/config.yaml", "src/helpers.py", "src/networks.py", "checkpoints/config*.pkl"]
    draft.rules += [
        f"Each of the {checkpoints} files `checkpoints/config*.pkl` plays {len(seeds) * batch:,} episodes of at most "
        f"{steps} steps. The model is made by `get_model_ready` in `src/networks.py`, from `src/config.yaml`.",
        f"At each step, `model.apply(params, observations, rng=None)` gets batches of {batch} observations in a new "
        "random order, and actions are sampled from the distribution that is its second result.",
    ]
    take_model(conversion, original, draft, "policy", ["src", "checkpoints"], str(checkpoints))
    conversion.note(
        "The episodes are the benchmark's, but actions are sampled with other random numbers, in an order that is "
        "a secret of this folder. So a policy that samples scores a little differently after each import."
    )
    conversion.note(
        "Its runtime has JAX for the CPU, so the starter trains slowly. For a GPU, pass --tier medium, and --runtime "
        "with one that has JAX for CUDA."
    )
