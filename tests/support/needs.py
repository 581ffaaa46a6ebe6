"""What a test needs of the machine."""

import os

import pytest

is_quick = False
"""Whether the test that is running belongs to `make test`. tests/support/suites.py sets it."""


def missing(what):
    """Skip on a developer's machine. In CI, everything that a test needs must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def reaches_for(service):
    """Whatever starts a service calls this first, so that `make test` cannot come to depend on one."""
    if is_quick:
        pytest.fail(f"a test of `make test` may not use {service}; mark it with `pytest.mark.system`")
