import contextlib

import pytest

from mlproctor import Refused
from mlproctor_controller.errors import Refusal


@contextlib.contextmanager
def refused(code, match=None):
    """For a rule that is called directly, or through the SDK."""
    with pytest.raises((Refusal, Refused), match=match) as caught:
        yield
    assert caught.value.code == code
