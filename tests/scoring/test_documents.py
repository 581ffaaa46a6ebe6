import pytest

from mlproctor_scoring.documents import read_json
from mlproctor_scoring.errors import ScoringError


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b'{"a": 1, "a": 2}', "repeats the key 'a'"),
        (b"[NaN]", "NaN"),
        (b"[1e999]", "infinite"),
        (b"{\n1}", "line 2"),
        (b'"\xe9"', "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b"9" * 5000, "digits"),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_doubtful_json_is_refused_with_file_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ScoringError, match=f"bad.json.*{cause}"):
        read_json(tmp_path / "bad.json")
