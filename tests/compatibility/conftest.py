"""For the tests of releases. Each of their files has a fixture `release`, which says which ones it opens."""

import json

import pytest

from tests.compatibility.opening import serving, unpacked


@pytest.fixture(scope="module")
def manifest(release):
    return json.loads((release / "manifest.json").read_text())


@pytest.fixture(scope="module")
def upgraded(release, manifest, tmp_path_factory):
    with serving(unpacked(release, tmp_path_factory.mktemp("release")), "home", manifest) as service:
        yield service
