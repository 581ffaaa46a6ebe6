"""Tying a test to its row of docs/reference/limits.md, by the row's subject."""

import pytest

limit = pytest.mark.limit


def case(subject, *values, part=None, thorough=False):
    """One set of parameters. `part` tells apart the cases of a row that states several limits."""
    marks = [limit(subject), *[pytest.mark.thorough] * thorough]
    return pytest.param(*values, id=f"{subject}: {part}" if part else subject, marks=marks)
