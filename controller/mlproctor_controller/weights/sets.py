"""Sets of pretrained weights. Adding or removing a model makes a new set, and each run keeps the one it began with.

Changes to the sets take turns with the beginnings of runs, so the caller holds those.

A set is one manifest of all of `/models`, with the links by which libraries find a model. So it is uploaded, served,
cached, collected and replayed as a task's data is. Its rows are deleted when no run needs it, which frees its files.
"""

from collections.abc import Mapping

import sqlalchemy as sa

from mlproctor._admin import weights as admin
from mlproctor.operations import EntryType, PretrainedModel
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import Changes, FileEntry
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.storage.tables import (
    Experiment,
    ExperimentState,
    Retention,
    Run,
    TreeEntry,
    WeightSet,
)
from mlproctor_controller.storage.tables.training import Promotion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry
from mlproctor_controller.weights import layout

ADD, REMOVE = "add_weights", "remove_weights"

_CURRENT = sa.select(WeightSet.sha256).where(WeightSet.current)
IS_NEEDED = sa.or_(
    WeightSet.current,
    WeightSet.sha256.in_(
        sa.select(Run.weights_sha256).where(
            Run.weights_sha256.is_not(None),
            sa.or_(
                Run.retention != Retention.PRUNED,
                Run.experiment_id.in_(
                    sa.select(Experiment.id).where(Experiment.state == ExperimentState.OPEN)
                ),
                Run.promotion_id.in_(sa.select(Promotion.id).where(Promotion.decision_position.is_(None))),
            ),
        )
    ),
)
"""By new runs, by a run that is live or can be replayed, or by the runs to come of an experiment or a promotion."""


def tree(sha256: str | None) -> str:
    """A task's data may have the very same manifest, and its rows stay for good."""
    return f"models-{sha256}"


def for_new_run(tx: Transaction, experiment_id: str | None, promotion_id: str | None) -> str | None:
    """The runs of an experiment or a promotion are compared with each other, so all get what the first had."""
    if experiment_id or promotion_id:
        same = Run.experiment_id == experiment_id if experiment_id else Run.promotion_id == promotion_id
        if first := tx.session.execute(sa.select(Run.weights_sha256).where(same).limit(1)).first():
            return first[0]
    return tx.session.scalar(_CURRENT)


def models(tx: Transaction, sha256: str | None) -> dict[str, PretrainedModel]:
    described = tx.session.get_one(WeightSet, sha256).models if sha256 else {}
    return {name: PretrainedModel.model_validate(described[name]) for name in sorted(described)}


def current(tx: Transaction) -> admin.WeightSet:
    sha256 = tx.session.scalar(_CURRENT)
    return admin.WeightSet(sha256=sha256, models=list(models(tx, sha256).values()))


def contents(tx: Transaction, sha256: str | None) -> dict[str, FileEntry]:
    """The files and links of a set that is kept: what its hash is of."""
    entries = manifests.manifest(tx, tree(sha256), registry.DATA_VERSION)
    return {path: entry for path, entry in entries.items() if entry.type is not EntryType.DIRECTORY}


def add(tx: Transaction, caller: Caller, new: admin.NewModel) -> admin.WeightsChange:
    files = {file.path: layout.file_entry(file.sha256, file.size) for file in new.files}
    _require_sound(tx, new, files)
    model = PretrainedModel(
        name=new.name,
        hub_names=list(dict.fromkeys(new.hub_names or [new.name])),
        revision=new.revision,
        sha256=manifests.manifest_sha256(files),
        files=len(files),
        bytes=sum(file.size for file in new.files),
    )
    before = tx.session.scalar(_CURRENT)
    present = models(tx, before)
    if present.get(model.name) == model:
        return admin.WeightsChange(**dict(current(tx)), changed=False)
    for other in present.values():
        _require_apart(model, other)
    tx.blobs.put(layout.commit(model).encode())
    own = {f"{model.name}/{path}": entry for path, entry in files.items()}
    sha256 = _make_current(tx, present | {model.name: model}, _files_of(tx, before, present) | own)
    log_entries.intervention(
        tx, caller.name, ADD, weights=model.model_dump(mode="json"), weights_sha256=sha256
    )
    return admin.WeightsChange(**dict(current(tx)), changed=True)


def remove(tx: Transaction, caller: Caller, name: str) -> admin.WeightsChange:
    """`name` is a model's own, or one that the libraries load it by."""
    before = tx.session.scalar(_CURRENT)
    rest = models(tx, before)
    name = (
        name if name in rest else next((each.name for each in rest.values() if name in each.hub_names), name)
    )
    if rest.pop(name, None) is None:
        raise Refusal(Code.NOT_FOUND, f"there is no model {quoted(name)}; `proctor weights list` shows them")
    sha256 = _make_current(tx, rest, _files_of(tx, before, rest))
    log_entries.intervention(tx, caller.name, REMOVE, name=name, weights_sha256=sha256)
    return admin.WeightsChange(**dict(current(tx)), changed=True)


def unneeded(tx: Transaction) -> list[WeightSet]:
    return list(tx.session.scalars(sa.select(WeightSet).where(WeightSet.kept, ~IS_NEEDED)))


def release_unneeded(tx: Transaction) -> None:
    """Garbage collection then finds the files that no other set, task or run has."""
    for each in unneeded(tx):
        tx.session.execute(sa.delete(TreeEntry).where(TreeEntry.tree == tree(each.sha256)))
        each.kept = False
    tx.session.flush()


def stored_bytes(tx: Transaction) -> tuple[int, int]:
    """Of the current set's files, and of the others that are kept."""

    def total(*where: sa.ColumnElement[bool]) -> int:
        trees = list(map(tree, tx.session.scalars(sa.select(WeightSet.sha256).where(*where))))
        files = sa.select(TreeEntry.sha256, TreeEntry.size).where(
            TreeEntry.tree.in_(trees), TreeEntry.sha256.is_not(None), ~TreeEntry.path.startswith(".")
        )
        return int(tx.session.scalar(sa.select(sa.func.sum(files.distinct().subquery().c.size))) or 0)

    in_use = total(WeightSet.current.is_(True))
    return in_use, total(WeightSet.kept.is_(True)) - in_use


def _files_of(
    tx: Transaction, sha256: str | None, wanted: Mapping[str, PretrainedModel]
) -> dict[str, FileEntry]:
    entries = contents(tx, sha256).items()
    return {path: entry for path, entry in entries if not wanted.keys().isdisjoint(paths.ancestors(path))}


def _make_current(
    tx: Transaction, described: Mapping[str, PretrainedModel], files: Mapping[str, FileEntry]
) -> str | None:
    tx.session.execute(sa.update(WeightSet).where(WeightSet.current).values(current=False))
    sha256 = None
    if described:
        manifest = layout.manifest(described, files)
        sha256 = tx.blobs.put(manifests.manifest_json(manifest))
        manifests.apply(tx, tree(sha256), registry.DATA_VERSION, Changes(put=manifest))
        dumped = {name: model.model_dump(mode="json") for name, model in described.items()}
        tx.session.merge(WeightSet(sha256=sha256, models=dumped, current=True, kept=True))
        tx.session.flush()
    release_unneeded(tx)
    return sha256


def _require_sound(tx: Transaction, new: admin.NewModel, files: Mapping[str, FileEntry]) -> None:
    for path in files:
        paths.require_plain(path)
        paths.require_plain(f"{new.name}/{path}")
    if len(files) < len(new.files) or any(
        folder in files for path in files for folder in paths.ancestors(path)
    ):
        raise Refusal(Code.BAD_REQUEST, "one path is listed twice, or as both a file and a folder")
    labels = registry.answer_hashes(tx)
    stored = freed.stored_sizes(tx, ((file.sha256, file.size) for file in new.files))
    for file in new.files:
        if file.sha256 in labels:
            raise Refusal(
                Code.BAD_REQUEST, f"{quoted(file.path)} holds a task's labels, which every job could read"
            )
        if stored.get(file.sha256) != file.size:
            raise Refusal(
                Code.BAD_REQUEST, f"{quoted(file.path)} has not been uploaded; run `weights add` again"
            )


def _require_apart(model: PretrainedModel, other: PretrainedModel) -> None:
    if model.name == other.name:
        fault = f"another model, or another version, is called {model.name}"
    elif model.name in paths.ancestors(other.name) or other.name in paths.ancestors(model.name):
        fault = f"/models cannot hold both {model.name} and {other.name}"
    elif model.sha256 == other.sha256:
        return
    else:
        theirs = set(map(layout.hub_folder, other.hub_names))
        if not (shared := [name for name in model.hub_names if layout.hub_folder(name) in theirs]):
            return
        raise Refusal(
            Code.CONFLICT,
            f"the libraries already load another model as {shared[0]}; run `proctor weights remove {other.name}` first",
        )
    raise Refusal(
        Code.CONFLICT, f"{fault}; give another --name, or run `proctor weights remove {other.name}` first"
    )
