import pytest

from tests.compatibility.breaking import breaks, lines
from tests.compatibility.pinning import INTERFACES, PINS, pinned, refresh


@pytest.mark.parametrize("name", INTERFACES)
def test_an_interface_keeps_what_is_pinned_and_has_its_additions_pinned(name):
    old, new = pinned(PINS, name), lines(INTERFACES[name]())
    assert not (broken := breaks(old, new)), "\n".join(["This would break callers:", *broken])
    assert old == new, "nothing is broken; run `make pins`, and commit the pins"


def test_refreshing_adds_facts_and_writes_nothing_if_one_is_gone(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("f\n")
    with pytest.raises(SystemExit, match="gone: f"):
        refresh(tmp_path, {"a": lambda: [("f",), ("g",)], "b": list})
    assert pinned(tmp_path, "a") == {"f"}
    refresh(tmp_path, {"a": lambda: [("f",), ("g",), ("g", "requires x")]})
    assert pinned(tmp_path, "a") == {"f", "g", "g | requires x"}
