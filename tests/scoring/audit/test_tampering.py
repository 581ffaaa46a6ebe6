"""Every field of a real service's receipt and bundle is changed in turn, in ways drawn from a fixed seed."""

import copy
import functools
import operator
import random

import pytest

from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.faults import member
from mlproctor_scoring.audit.guarantees import summary, verify_document
from tests.scoring.audit.examined import examined

GONE = object()


@pytest.fixture(scope="module")
def real(service):
    return examined(service)


def walk(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*path, key))


def replacements(value, generator):
    """A near miss of the same type first, then values of other types."""
    if isinstance(value, bool):
        return [not value, int(value), None]
    if isinstance(value, int):
        return [value + generator.choice([-1, 1]), float(value), bool(value), str(value), 10**30]
    if isinstance(value, float):
        return [value + 1e-9, int(value), str(value), None]
    if isinstance(value, str) and value:
        at = generator.randrange(len(value))
        return [value[:at] + ("2" if value[at] == "1" else "1") + value[at + 1 :], "", None, 7, [value]]
    if isinstance(value, dict):
        return [value | {"added": 1}, None, list(value)]
    if isinstance(value, list):
        return [[*value, value[-1] if value else "x"], None, {}]
    return ["x", 0, False, {}]


def changed(document, path, replacement):
    if not path:
        return replacement
    result = copy.copy(document)
    result[path[0]] = changed(document[path[0]], path[1:], replacement)
    if result[path[0]] is GONE:
        del result[path[0]]
    return result


def faults(document, keys):
    with pytest.raises(VerificationFailed) as caught:
        verify_document(document, keys)
    return str(caught.value)


def must_be_named(path):
    """What one hash covers can only be named as a whole; anything else is named down to the field."""
    for depth, key in enumerate(path):
        if key in ("entry", "snapshot", "profile", "proof"):
            path = path[: depth + 1]
            break
    else:
        if path and isinstance(path[-1], int):
            path = path[:-1]
    return functools.reduce(member, path, "")


def tamper(document, keys, paths, *, every_way):
    tried = 0
    for path in paths:
        value = functools.reduce(operator.getitem, path, document)
        near, *others = replacements(value, random.Random(repr(path)))
        others += [GONE] * bool(path)
        for replacement in [near, *(others if every_way else [random.Random(repr(path)).choice(others)])]:
            found = faults(changed(document, path, replacement), keys)
            assert must_be_named(path) in found, (path, replacement)
            tried += 1
    return tried


def test_the_services_own_files_verify(real):
    assert summary(verify_document(real.receipt, real.keys))["score"] == 25.0
    found = summary(verify_document(real.bundle, real.keys))
    assert [totals["overall"] for totals in found["history"]] == real.overalls


def test_any_change_to_a_receipt_is_caught_and_named(real):
    assert tamper(real.receipt, real.keys, walk(real.receipt), every_way=True) > 800


@pytest.mark.parametrize("part", ["format", "manifest", "tasks", "results", "profile", "checkpoint"])
def test_any_change_to_a_bundles_files_is_caught_and_named(real, part):
    assert tamper(real.bundle, real.keys, walk(real.bundle[part], (part,)), every_way=True) > 3


@pytest.mark.system
@pytest.mark.parametrize("part", ["log", "receipts"])
def test_any_change_to_a_bundles_entries_is_caught_and_named(real, part):
    assert tamper(real.bundle, real.keys, walk(real.bundle[part], (part,)), every_way=False) > 150


def test_nothing_can_be_added_to_a_bundle(real):
    assert (
        faults(real.bundle | {"overall": 99}, real.keys)
        == "overall is an unknown field, which no signature covers"
    )


def test_a_changed_score_is_named_with_the_right_one(real):
    found = faults(changed(real.receipt, ("entry", "score"), "99.0"), real.keys)
    assert "entry.score is '99.0', but entry.raw_score" in found
    assert "gives '25.0'" in found


def test_a_dropped_or_repeated_run_is_named(real):
    def run_of(item):
        return item.get("entry", item).get("run")

    for run in {run_of(receipt) for receipt in real.bundle["receipts"]}:
        everywhere = {}
        for part in ("log", "receipts", "results"):
            items = real.bundle[part]
            everywhere[part] = [item for item in items if run_of(item) != run]
            repeated = [item for item in items for _ in range(1 + (run_of(item) == run))]
            if everywhere[part] != items:
                assert run in faults(real.bundle | {part: everywhere[part]}, real.keys)
                assert run in faults(real.bundle | {part: repeated}, real.keys)
        assert run in faults(real.bundle | everywhere, real.keys)
