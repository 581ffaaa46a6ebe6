import itertools
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.rules import MovableClock


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.thorough)])
def database(request):
    return request.param


@pytest.fixture
def steady_clock(monkeypatch):
    """Time passes only when the test moves it, and by an instant at each reading, however slow this machine is."""
    start, instants = datetime.now(UTC), itertools.count()
    monkeypatch.setattr(
        MovableClock,
        "now",
        lambda clock, _: start + timedelta(microseconds=10 * next(instants)) + clock.ahead,
    )
