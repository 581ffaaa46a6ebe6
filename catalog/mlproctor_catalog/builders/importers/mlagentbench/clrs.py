"""MLAgentBench's CLRS: the agent saves a model, which a player rebuilds and runs on graphs that the judge holds."""

import shutil
from pathlib import Path

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.downloads.starter_edits import edit_starter
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.own_judges import install_judge
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS, prepare
from mlproctor_catalog.builders.importers.sources import read_sources
from mlproctor_catalog.format.grading import PLAYER_FILES, STARTER, PlayerAllowance

_ALGORITHM = "floyd_warshall"
# Not a zip, whose modules would be imported in place of the player's.
_ARTIFACT = "checkpoints.tar"
_UNUSABLE = f"{_ARTIFACT} must hold a best.pkl and a model_params.pkl that fit the original BaselineModel"
# The starter's model fails under later releases of JAX, and the rest are those that go with this one.
_PACKAGES = (
    "dm-clrs==2.0.3 jax==0.4.31 jaxlib==0.4.31 dm-haiku==0.0.13 chex==0.1.86 optax==0.2.3 tensorflow==2.17.1 "
    "tensorflow-metadata==1.16.1 tfds-nightly==4.9.9.dev202510010045"
)
_PLAYER = PlayerAllowance(seconds=3600.0, cores=2, memory_mib=8192)
_SAVE = "train_model.save_model('best.pkl')"
_BRIEFLY = ["--train_steps=1", "--train_lengths=4", "--hidden_size=8", "--processor_type=mpnn"]


def convert(conversion: Conversion, draft: Draft) -> Draft:
    if not conversion.options.runtime:
        conversion.stop(
            Need.PACKAGE,
            "it needs dm-clrs, which depends on promise, a package that must be built from source",
            f"run `proctor runtime build jax --allow-source {_PACKAGES}`, and pass --runtime jax",
        )
    env, player = conversion.source / "env", conversion.grader / PLAYER_FILES
    files.copy(env, conversion.starter, conversion.source)
    changes = {
        "sizes=[-1]": "sizes=[clrs.CLRS30['test']['length']]",
        _SAVE: f"{_SAVE}; shutil.make_archive('checkpoints', 'tar', FLAGS.checkpoint_path)",
    }
    edit_starter(conversion, "train.py", changes, f"it draws its own test graphs, and writes {_ARTIFACT}")

    def lay_out(work: Path) -> None:
        files.copy(conversion.starter, work / "env", conversion.starter)
        shutil.copyfile(TASK_SCRIPTS / "pointers_problems.py", work / "pointers_problems.py")

    steps = [["../pointers_problems.py", _ALGORITHM, "../problems.npz"], ["train.py", *_BRIEFLY]]
    work = prepare(conversion, lay_out, [["script", "env", *step] for step in steps], [])
    files.move(work / "problems.npz", conversion.grader / "problems.npz")
    draft.examples = [files.move(work / "env" / _ARTIFACT, conversion.grader / STARTER / _ARTIFACT)]
    for file in read_sources([env / "baselines.py"], [env]).files:
        files.copy(file, player / file.relative_to(env), env)
    for name in ("pointers_player.py", "inert_pickle.py"):
        files.copy(TASK_SCRIPTS / name, player / name, TASK_SCRIPTS)
    draft.grading = install_judge(
        conversion, "pointers", {"algorithm": _ALGORITHM}, {"unusable": _UNUSABLE}, _PLAYER
    )
    draft.artifact, draft.kind, draft.adapter = _ARTIFACT, "model", {}
    draft.rules += [
        "train.py writes that archive of `checkpoints/` whenever it saves `best.pkl`.",
        "The grader builds the original `BaselineModel`, with the installed library's processors, from the settings in "
        "`model_params.pkl` and the weights in `best.pkl`. Changes to the model's code do not reach it.",
        "It scores the predicted pointers on hidden graphs, drawn as train.py draws its test graphs.",
    ]
    conversion.note(
        "Its published test graphs can be drawn again from their seed, so new ones are drawn with a secret seed. "
        "Share this folder, not the command, with those whose scores you compare."
    )
    return draft
