import pytest

from tests.support.environment import export
from tests.support.rules import Rules


@pytest.fixture(params=["embedded", "cluster"])
def stored_rules(request, tmp_path, monkeypatch):
    """On SQLite and a folder, and on PostgreSQL and S3."""
    storage = {}
    if request.param == "cluster":
        s3 = request.getfixturevalue("s3")
        export(monkeypatch, s3.env)
        storage = {"url": request.getfixturevalue("new_migrated_database")(), "blob_url": s3.new_bucket()}
    made = Rules(tmp_path, **storage)
    made.report_node()
    yield made
    made.controller.database.close()
