import pytest
from hypothesis.internal.conjecture import providers

from tests.fuzz.fuzzing import DEPTH


@pytest.fixture(autouse=DEPTH == 1)
def _same_examples_in_every_run(monkeypatch):
    """Hypothesis also draws on the constants of whichever of our modules this process happens to have imported."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    providers.CONSTANTS_CACHE.cache.clear()
