import pytest

from mlproctor_sandbox import named_runtimes
from mlproctor_sandbox.interface import SandboxUnavailable


@pytest.fixture
def no_bubblewrap(monkeypatch):
    """As on a machine without it, where a named runtime is built several times quicker."""

    def absent():
        raise SandboxUnavailable("bubblewrap is not installed")

    monkeypatch.setattr(named_runtimes, "working_bubblewrap", absent)
