"""From a parent's training rows to the two sides of a new task."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from mlproctor_catalog.admission.leaks.cells import is_named_as_key
from mlproctor_catalog.builders.derive import attachments, copies, dates, labels, linked, splitting
from mlproctor_catalog.builders.derive.media import Contents
from mlproctor_catalog.builders.derive.parent import FOLDER_LABEL, Parent, joined, training_rows
from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.derive.tables import find_column, read_header, require_column, unused_name
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.official import SplitKind
from mlproctor_scoring.metrics import Cells, Metric
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.wording import counted, quote, some

_GROUP = "group"


@dataclass(frozen=True)
class Cut:
    """Every frame has the id column. An example may span several rows of `train` or `test`."""

    recipe: Recipe
    train: pl.DataFrame
    test: pl.DataFrame
    train_labels: pl.DataFrame
    answers: pl.DataFrame
    origins: pl.DataFrame
    files: dict[str, str]
    """Each new path under `data/`, and the parent's file for it."""
    media: tuple[tuple[dict[str, str], Contents], ...]
    """For each column of pictures or sounds: its old cell for each new id, and its files."""
    padded: tuple[tuple[str, ...], ...]
    """For each such column that is written anew: the test rows' paths under `data/`."""
    file_columns: tuple[str, ...]
    id_has_files: bool
    train_only: tuple[str, ...]
    by: str | None
    """The split's column, as the new tables call it."""
    id_is_time: bool
    meaning: str


def cut(
    parent: Parent,
    recipe: Recipe,
    spec: SubmissionSpec,
    metric: Metric,
    inputs: dict[str, str],
    notes: list[str],
    stage: Path,
) -> Cut:
    """`stage` is an absolute path, for files that are needed until the task is written."""
    id_column = spec.id_column
    rows = training_rows(parent, recipe, inputs)
    if found := find_column(rows, id_column):
        rows = rows.rename({found: id_column})
    tested = {name.casefold() for name in read_header(parent.data, recipe.test)} if recipe.test else None
    own = [name for name in rows.columns if name != id_column]
    absent = [name for name in own if tested is None or name.casefold() not in tested]
    for name in recipe.join:
        rows = joined(parent, rows, name, inputs)
    recipe = _with_column_hints(parent, recipe, rows)
    timed = recipe.by if recipe.split is SplitKind.CHRONOLOGICAL else None
    if timed:
        rows = rows.with_columns(dates.standard(rows[timed]))
    if metric.cells is Cells.MASK:  # A mask fits its picture only as that is.
        recipe = recipe.model_copy(update={"keep_files": True})
    labelled = labels.separate(rows, spec.target_columns, metric, recipe.target, absent)
    if unlabelled := rows.height - labelled.labels.height:
        notes.append(f"left out {counted(unlabelled, 'row')} with no label")
    features, targets = labelled.features, labelled.labels
    by = _by(features, recipe)
    features = features.drop(recipe.drop, strict=False)
    classes = labels.classes(targets, metric)
    notes += labels.twins(classes) if classes is not None else []
    names = {*spec.target_columns, *(classes.unique() if classes is not None else ())}
    found_links = linked.find(parent, recipe, features, id_column, names)
    attached = linked.read(parent, recipe, features, found_links, stage, notes, resize=classes is not None)
    usable = attached.usable
    if timed and by is not None and (undated := (by == "").to_numpy()).any():
        notes.append(f"left out {counted(int(undated.sum()), 'row')} with no {quote(timed)}")
        usable = usable & ~undated
    if not usable.any():
        raise TaskError(f"no training row is left: {'; '.join(notes)}")
    features, targets = attached.rows.filter(usable), targets.filter(usable)
    by = None if by is None else by.filter(usable)
    links, contents = attached.links, attached.contents
    if parent.home:
        features = _without_row_numbers(features, {id_column, recipe.by, *links}, notes)

    old_ids, shown_by = features.get_column(id_column, default=None), recipe.by
    if old_ids is not None and not _one_label_each(old_ids, targets):
        # The id is shared by rows with different labels, so it names a group of examples.
        if by is None:
            recipe, by = recipe.model_copy(update={"split": SplitKind.GROUPED, "by": id_column}), old_ids
        group = unused_name(_GROUP, features)
        features, old_ids = features.rename({id_column: group}), None
        if id_column in links:
            links[group], contents[group] = links.pop(id_column), contents.pop(id_column)
        shown_by = group if recipe.by == id_column else recipe.by
        notes.append(f"rows with one {quote(id_column)} differ in their labels, so each became an example")
    id_is_time = old_ids is not None and (timed == id_column or not dates.instants(old_ids).has_nulls())
    file_columns = tuple(name for name in links if name != id_column)
    if tested is None and (parent.home or not found_links):
        absent = []
        if set(features.columns) - {id_column, *links, *attached.text_columns}:
            notes.append(
                "the columns are kept as features; use --drop to remove any that give the label away"
            )
    needed = {*file_columns, *attached.text_columns, *([shown_by] if tested is None else [])}
    train_only = tuple(name for name in absent if name in features.columns and name not in needed)

    examples = np.arange(targets.height) if old_ids is None else splitting.codes(old_ids)
    first = np.unique(examples, return_index=True)[1]
    seen = features.drop(train_only).with_columns(
        features[name].replace_strict(each.digests, default="") for name, each in contents.items()
    )
    if not (id_is_time or id_column in links):
        seen = seen.drop(id_column, strict=False)
    # A file that many rows share, such as a shop's picture, is not the example.
    least = features.height / (2 if timed else 10)
    own_files = [name for name in (*links, *attached.text_columns) if features[name].n_unique() >= least]
    keys = copies.find(seen, targets, examples, own_files, id_column if id_is_time else shown_by, notes)
    held, kept = _split(recipe, keys, by, labels.classes(targets[first], metric), first, notes)
    held, kept = held[examples], kept[examples]

    rng = splitting.hidden_rng(recipe.seed, _fingerprint(rows, contents))
    drawn = rng.permutation(len(first))[examples] + 1
    ids = pl.Series(id_column, drawn).cast(pl.String)
    if old_ids is not None and (recipe.keep_ids or id_is_time):
        ids = old_ids
    media = tuple(
        (dict(zip(ids, features[name], strict=True)), each) for name, each in contents.items() if each.form
    )
    features, files, test_files = _relinked(features, links, ids, held, kept, rng)

    order = np.argsort(drawn, kind="stable")
    if by is not None and timed:
        order = np.lexsort((drawn, splitting.times(by)[first][examples]))
    order = order[kept[order]]
    public = [column for column in features if column.name != id_column]
    whole, held = pl.DataFrame([ids, *public, *targets])[order], held[order]
    train, test = whole.filter(~held), whole.filter(held)
    extra = [
        require_column(whole, str(v), k) for k, v in spec.metric_options.items() if k.endswith("_column")
    ]
    origins = pl.DataFrame(
        {
            "id": ids.gather(order),
            "side": np.where(held, "test", "train"),
            "parent_id": old_ids.gather(order) if old_ids is not None else None,
            "labelled_row": np.flatnonzero(usable)[order] + 1,
        }
    )
    return Cut(
        recipe=recipe,
        train=train,
        test=test.drop(*train_only, *spec.target_columns),
        train_labels=train.select(id_column, *spec.target_columns).unique(id_column, maintain_order=True),
        answers=test.select(id_column, *spec.target_columns, *extra).unique(
            id_column, keep="first", maintain_order=True
        ),
        origins=origins,
        files=files,
        media=media,
        padded=tuple(test_files[name] for name in links if contents[name].form and not recipe.keep_files),
        file_columns=file_columns,
        id_has_files=id_column in links,
        train_only=train_only,
        by=shown_by if shown_by in train.columns else None,
        id_is_time=id_is_time,
        meaning=labelled.meaning,
    )


def _with_column_hints(parent: Parent, recipe: Recipe, rows: pl.DataFrame) -> Recipe:
    target, drop = recipe.target, [require_column(rows, name, "--drop") for name in recipe.drop]
    if parent.entry:
        hint = parent.entry.derive
        target = target or (hint.target and find_column(rows, hint.target))
        drop += filter(None, (find_column(rows, name) for name in hint.drop))
    by = recipe.by and require_column(rows, recipe.by, f"a {recipe.split} split (see --by and --split)")
    target = target if recipe.train else FOLDER_LABEL
    return recipe.model_copy(update={"target": target, "drop": tuple(dict.fromkeys(drop)), "by": by})


def _by(features: pl.DataFrame, recipe: Recipe) -> pl.Series | None:
    if recipe.by is not None and recipe.by not in features.columns:
        raise TaskError(f"{quote(recipe.by)} is the label; split by one of {some(features.columns)}")
    return None if recipe.by is None else features[recipe.by]


def _without_row_numbers(features: pl.DataFrame, needed: set[str | None], notes: list[str]) -> pl.DataFrame:
    """They tell the old order, and a table is often sorted by its label."""
    for name in (name for name in features.columns if name not in needed and is_named_as_key(name)):
        numbers = features[name].cast(pl.Int64, strict=False)
        if not numbers.has_nulls() and numbers.is_sorted() and numbers.n_unique() == len(numbers):
            notes.append(f"left out the column {quote(name)}, which only numbers the rows")
            features = features.drop(name)
    return features


def _one_label_each(ids: pl.Series, targets: pl.DataFrame) -> bool:
    if (ids == "").any():
        raise TaskError(f"some training rows have no {quote(ids.name)}; fill it in, or pass it to --drop")
    return ids.n_unique() == len(ids) or ids.n_unique() == targets.with_columns(ids).n_unique()


def _split(
    recipe: Recipe,
    keys: list[pl.Series],
    by: pl.Series | None,
    classes: pl.Series | None,
    first: splitting.Integers,
    notes: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    """As `splitting.hold_out`. `first` is the first row of each example."""
    by = None if by is None else by.gather(first)
    units = copies.units(keys, len(first))
    repeats = len(first) - int(units.max()) - 1
    if by is not None and recipe.split is SplitKind.GROUPED:
        units = copies.units([*keys, by], len(first))
    if repeats:
        notes.append(f"found {counted(repeats, 'repeated example')}; each stays on one side of the split")
    held, kept = splitting.hold_out(recipe, by, classes, units)
    if not kept.all():
        notes.append(f"left out {counted(int((~kept).sum()), 'test example')} that the training side has too")
    return held, kept


def _fingerprint(rows: pl.DataFrame, contents: dict[str, Contents]) -> bytes:
    """The rows and their files' hashes in the old order, which no agent sees."""
    return f"{rows.write_csv()}{[list(each.digests.values()) for each in contents.values()]}".encode()


def _relinked(
    features: pl.DataFrame,
    links: attachments.Links,
    ids: pl.Series,
    held: np.ndarray,
    kept: np.ndarray,
    rng: np.random.RandomState,
) -> tuple[pl.DataFrame, dict[str, str], dict[str, tuple[str, ...]]]:
    """Files are named after the new id, or else after a random number, and then the cell holds the new path.

    Also gives the source of each new path, and the test rows' paths in each column.
    """
    files: dict[str, str] = {}
    test_files = {}
    for number, (column, attached) in enumerate(links.items(), 1):
        cells = features[column]
        used, tested = set(cells.filter(kept)), set(cells.filter(held & kept))
        attached = {cell: group for cell, group in attached.items() if cell in used}
        if column == ids.name:
            folder, names = attachments.FOLDER, dict(zip(cells, ids, strict=True))
        else:
            folder = attachments.FOLDER + (f"_{number}" if number > 1 or ids.name in links else "")
            numbers = rng.permutation(len(attached)) + 1
            names = dict(zip(attached, map(str, numbers), strict=True))
        paths = {}
        for cell, group in attached.items():
            stem = f"{folder}/{names[cell]}"
            files |= {
                stem + file.tail: file.source for file in group if not (file.train_only and cell in tested)
            }
            paths[cell] = stem if group[0].tail.startswith("/") else stem + group[0].tail
        test_files[column] = tuple(sorted(path for cell, path in paths.items() if cell in tested))
        features = features.with_columns(cells.replace_strict(paths, default=""))
    return features, files, test_files
