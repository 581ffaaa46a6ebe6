"""Marks for the tests that CI runs on PostgreSQL: those of locks, and enough others to send it each kind of query."""

import pytest

on_both = pytest.mark.parametrize("database", ["sqlite", "postgresql"])
only_postgresql = pytest.mark.parametrize("database", ["postgresql"])
