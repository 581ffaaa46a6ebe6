import pytest

from tests.support import papers


@pytest.fixture
def saved(tmp_path):
    def save(files, **options):
        (file := tmp_path / "submission.zip").write_bytes(papers.packed(files, **options))
        return file

    return save
