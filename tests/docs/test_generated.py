import re

import pytest

from scripts import references
from scripts.references.commands import walk
from tests.docs.pages import PAGES
from tests.support.repository import ROOT

# The grader passes one to a judge's library, and the shell marks its own processes with the other.
INTERNAL = {"PROCTOR_JUDGE", "PROCTOR_SHELL"}


@pytest.mark.parametrize("name", references.PAGES)
def test_a_generated_page_is_current(name):
    assert PAGES[name].text == references.text_of(name), "run `make references`"


def test_every_option_and_argument_has_help():
    assert [(name, each.name) for name, command in walk() for each in command.params if not each.help] == []


def test_the_settings_page_has_every_variable_that_the_source_or_the_manual_names():
    texts = [path.read_text() for path in ROOT.glob("*/mlproctor*/**/*.py")] + [
        page.text for page in PAGES.values()
    ]
    named, listed = (
        set(re.findall(r"\bPROCTOR_[A-Z0-9_]*[A-Z]\b", text))
        for text in ("\n".join(texts), PAGES["docs/settings.md"].text)
    )
    assert len(named) > 30
    assert named - listed <= INTERNAL, "add them to scripts/references/settings.toml"
