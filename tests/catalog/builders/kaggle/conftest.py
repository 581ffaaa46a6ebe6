import pytest

from mlproctor_catalog.builders.kaggle.store import CompetitionStore
from tests.support.kaggle import StandIn
from tests.support.kaggle.competitions import Competitions


@pytest.fixture
def kaggle():
    with StandIn() as stand_in:
        stand_in.competitions = Competitions(stand_in)
        yield stand_in


@pytest.fixture
def store(tmp_path):
    return CompetitionStore(tmp_path / "official")
