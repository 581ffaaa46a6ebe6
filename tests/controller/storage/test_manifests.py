import uuid

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import DIRECTORY, Changes, FileEntry
from mlproctor_controller.storage import manifests
from tests.support.databases import on_both

# "a.b" and "a0" sort just before and just after everything in the folder "a".
PATHS = st.lists(st.sampled_from(["a", "a.b", "a0", "é%_"]), min_size=1, max_size=3).map("/".join)
ENTRIES = st.just(DIRECTORY) | st.integers(0, 9).map(
    lambda n: FileEntry(type="file", sha256=str(n) * 64, size=n)
)


def expected(before, path, entry):
    """One change, as a file system would make it."""
    below = {other for other in before if other.startswith(path + "/")}
    if entry is None:
        return before if below else {other: value for other, value in before.items() if other != path}
    kept = {other: value for other, value in before.items() if entry == DIRECTORY or other not in below}
    return kept | dict.fromkeys(paths.ancestors(path), DIRECTORY) | {path: entry}


@on_both
@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(PATHS, st.none() | ENTRIES), min_size=1, max_size=10))
def test_every_version_and_difference_matches_a_plain_dictionary(rules, steps):
    tree, versions, size, files = uuid.uuid4().hex, [{}], 0, 0
    with rules.controller.write() as tx:
        for version, (path, entry) in enumerate(steps, 1):
            growth = manifests.apply(
                tx, tree, version, Changes(put={path: entry}) if entry else Changes(deleted=[path])
            )
            versions.append(expected(versions[-1], path, entry))
            size, files = size + growth.bytes, files + growth.files
            assert (size, files) == (sum(each.size for each in versions[-1].values()), len(versions[-1]))
        for version, manifest in enumerate(versions):
            assert manifests.manifest(tx, tree, version) == manifest
            for since in range(version):
                changes = manifests.difference(tx, tree, since, version)
                assert set(changes.deleted) <= set(versions[since])
                kept = {path: entry for path, entry in versions[since].items() if path not in changes.deleted}
                assert kept | changes.put == manifest


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_statements_to_delete_or_replace_folders_grow_by_the_batch_not_by_the_folder(rules):
    folders = [f"{top}/{number}" for top in ("deleted", "replaced") for number in range(1500)]
    file = FileEntry(type="file", sha256="0" * 64)
    statements = []
    with rules.controller.write() as tx:
        manifests.apply(tx, "tree", 1, Changes(put=dict.fromkeys(folders, DIRECTORY)))
        sa.event.listen(
            tx.session.connection(), "before_cursor_execute", lambda *call: statements.append(call[2:4])
        )
        changes = Changes(put=dict.fromkeys(folders[1500:], file), deleted=["deleted", *folders[:1500]])
        assert manifests.apply(tx, "tree", 2, changes).files == -1501
        assert manifests.manifest(tx, "tree") == {"replaced": DIRECTORY} | changes.put
        manifests.lookup(tx, "tree", folders, 1)
        manifests.children(tx, "tree", "replaced", "", 10)
        manifests.difference(tx, "tree", 1, 2)
        made = list(statements)
        for statement, values in made:
            if not statement.startswith("INSERT") and statement.count("?") > 1:
                plan = (
                    tx.session.connection().exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values).all()
                )
                assert "(tree=? AND " in str(plan), f"this walks the whole tree: {statement[:300]} {plan}"
    assert len(made) < 50
