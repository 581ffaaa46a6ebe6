"""A start is quick because of what it does not load. `make bench` has the times."""

import pytest

from tests.support.imports import loaded_by

SELDOM_NEEDED = {"alembic", "boto3", "docker", "kagglesdk", "mcp", "pandas", "scipy", "sklearn"}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("main", {"celery", "fastapi", "httpx", "numpy", "polars", "pydantic", "sqlalchemy"}),
        (
            "services.cluster.components",
            {"fastapi", "mlproctor_controller.storage.tables", "numpy", "polars"},
        ),
        ("services.embedded.service", {"polars", "psycopg", "redis"}),
    ],
)
def test_an_entry_point_loads_only_what_every_use_needs(module, unwanted):
    assert loaded_by(f"mlproctor_cli.{module}") & (unwanted | SELDOM_NEEDED) == set()
