"""The reference agents' kits, settings, scripts and memory, with no service."""

import json

import pytest

from mlproctor import BadArgument
from mlproctor.agents import Kit, Settings, check
from mlproctor.agents._memory import Memory
from mlproctor.agents._scripts import split, validation_score
from mlproctor.agents.chat import Completion, Message, ToolCall
from mlproctor.agents.chat._messages import characters
from mlproctor.operations import JobReply
from mlproctor.training import KIT_BYTES
from tests.support.files import write_files
from tests.support.models import KEY, use_key


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    use_key(monkeypatch)


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"prompt.txt": "x"}, "is not a kit"),
        ({"prompt.md": b"caf\xe9"}, "not UTF-8"),
        ({"prompt.md": "x".encode("utf-16-le")}, "not UTF-8"),
        ({"skills/a.txt": "x"}, "would go unused"),
        ({"code/big": bytes(KIT_BYTES + 1)}, "4 MiB"),
        ({"code/\udcff.py": "x"}, "rename it"),
        ({"code/key.py": f"KEY = '{KEY}'"}, "holds the model's key"),
    ],
)
def test_a_faulty_kit_is_refused_with_the_cause(tmp_path, files, says):
    with pytest.raises(BadArgument, match=says):
        check("react", Settings(model="m", model_url="http://127.0.0.1:1", kit=write_files(tmp_path, files)))


def test_a_kit_does_not_follow_links_out_of_its_folder(tmp_path):
    kit = write_files(tmp_path, {"code/a.py": "", "outside": "private"})
    (kit / "code" / "link").symlink_to(kit / "outside")
    with pytest.raises(BadArgument, match="is a link"):
        Kit.load(kit)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"max_cost": 1}, "give both input_price and output_price"),
        ({"max_steps": 0}, "max_steps"),
        ({"model_options": "{temperature: 1}"}, "must be a JSON object"),
        ({"model_options": '{"stream": true}'}, "sets stream itself"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(given, says):
    with pytest.raises(BadArgument, match=says):
        Settings.from_environment(given)


def test_cached_tokens_have_their_own_price_and_an_endpoints_own_cost_comes_first():
    settings = Settings(input_price=2, cached_price=0.5, output_price=10)
    assert settings.cost(Completion(Message("assistant", ""), "", False, 3 * 10**6, 10**6, 2 * 10**6)) == 13
    assert settings.cost(Completion(Message("assistant", ""), "", False, 1, 1, cost_usd=0.25)) == 0.25


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("```python\r\na\r\n```", "a\n"),
        ("```sh\npip install everything\n```\nthen\n```\na\n```", "a\n"),
        ("1. Do this:\n   ```Python\n   if a:\n       b\n   ```", "if a:\n    b\n"),
        ("```python\nprint('```')\n```", "print('```')\n"),
        ("```python\nunfinished(", None),
    ],
)
def test_the_script_is_found_in_a_reply(text, code):
    assert split(Completion(Message("assistant", text), "", False, 0, 0))[1] == code


@pytest.mark.parametrize(
    ("printed", "score"),
    [
        ("1\nVALIDATION_SCORE: -2.5e-1", -0.25),
        ("np.float64(3.0)", 3),
        ("1\nVALIDATION_SCORE: nan", None),
        ("1e999", None),
    ],
)
def test_the_last_validation_score_counts_if_it_is_finite(printed, score):
    assert validation_score(JobReply.model_construct(stdout=f"VALIDATION_SCORE: {printed}\n")) == score


def test_one_huge_turn_is_cut_to_fit():
    memory = Memory("The task.", "", resumed=False)
    huge = ToolCall("1", "write_file", json.dumps({"content": "x" * 50_000}))
    memory.add([Message("assistant", "y" * 50_000, (huge,)), Message("tool", "z" * 50_000, call_id="1")])
    assert characters(memory.compose(3000)) <= 3000
    assert [message.role for message in memory.compose(3000)] == ["user", "assistant", "tool"]
