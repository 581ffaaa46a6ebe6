"""The architecture page shows the folders as they are."""

import configparser
import re

import pytest

from tests.support.repository import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
PACKAGES = {init.parts[-3]: init.parent for init in ROOT.glob("*/mlproctor*/__init__.py")}
MOST_LOOSE_MODULES = 12


def listed(name):
    block = re.search(rf"^{name}/mlproctor\w*/\n((?:  .*\n)+)", PAGE, re.MULTILINE)
    return re.findall(r"^  (\S+)", block[1], re.MULTILINE)


@pytest.mark.parametrize("name", sorted(PACKAGES.keys() - {"migrations"}))
def test_a_packages_listing_has_all_its_folders_and_nothing_that_is_gone(name):
    folders = {f"{init.parent.name}/" for init in PACKAGES[name].glob("*/__init__.py")}
    assert folders <= set(listed(name))
    assert [entry for entry in listed(name) if not (PACKAGES[name] / entry).exists()] == []


@pytest.mark.parametrize("name", sorted(PACKAGES.keys() - {"migrations", "sdk"}))
def test_a_packages_listing_is_in_the_order_that_the_lint_holds(name):
    (contracts := configparser.ConfigParser()).read(ROOT / ".importlinter")
    layers = contracts[f"importlinter:contract:{name}"]["layers"].strip().splitlines()
    place = {
        module.partition(".")[0]: at
        for at, layer in enumerate(layers)
        for module in re.findall(r"[\w.]+", layer)
    }
    places = [place[entry.removesuffix("/").removesuffix(".py")] for entry in listed(name)]
    assert places == sorted(places)


def test_every_file_on_the_way_of_a_job_and_a_submission_exists():
    named = re.findall(rf"`({'|'.join(PACKAGES)})/(?!mlproctor)([\w/.]+)`", PAGE)
    assert len(named) > 30
    assert [f"{name}/{path}" for name, path in named if not (PACKAGES[name] / path).exists()] == []


@pytest.mark.parametrize("name", sorted(PACKAGES))
def test_a_package_has_few_loose_modules(name):
    assert len(list(PACKAGES[name].glob("*.py"))) - 1 <= MOST_LOOSE_MODULES
