import re

import pytest

from tests.compatibility import python_facts
from tests.compatibility.breaking import breaks, lines
from tests.compatibility.pinning import INTERFACES, PINS, PROCEDURE, pinned, refresh
from tests.support.repository import ROOT


@pytest.mark.parametrize("name", INTERFACES)
def test_an_interface_keeps_what_is_pinned_and_has_its_additions_pinned(name):
    old, new = pinned(PINS, name), lines(INTERFACES[name]())
    assert not (broken := breaks(old, new)), "\n".join([PROCEDURE, *broken])
    assert old == new, "nothing is broken; run `make pins`, and commit the pins"


@pytest.mark.parametrize("name", INTERFACES)
def test_no_pin_names_a_class_that_the_manual_does_not(name):
    sources = (path.read_text() for path in ROOT.glob("*/mlproctor*/**/*.py"))
    classes = {each for text in sources for each in re.findall(r"^class (\w+)", text, re.MULTILINE)}
    assert len(classes) > 100
    words = set(re.findall(r"\w+", " ".join(pinned(PINS, name))))
    assert [each for each in classes & words if not python_facts.is_shown(each)] == []


def test_refreshing_adds_facts_and_writes_nothing_if_one_is_gone(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("f\n")
    with pytest.raises(SystemExit, match=r"(?s)upgrade step to CHANGELOG\.md.*gone: f"):
        refresh(tmp_path, {"a": lambda: [("f",), ("g",)], "b": list})
    assert pinned(tmp_path, "a") == {"f"}
    refresh(tmp_path, {"a": lambda: [("f",), ("g",), ("g", "requires x")]})
    assert pinned(tmp_path, "a") == {"f", "g", "g | requires x"}
