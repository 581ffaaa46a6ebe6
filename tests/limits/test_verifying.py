"""The limits on the files that `score`, `stats` and `verify` are given."""

import json
from pathlib import Path

import pytest

from tests.limits.capping import assert_command_refuses
from tests.limits.excess import bomb, sparse
from tests.limits.rows import case

RELEASED = Path(__file__).parents[1] / "compatibility/releases/0.1.0"
VERIFY = ["verify", "f", "--key", RELEASED / "log.key"]
STATS = ["stats", "aup", "f"]


def receipt(change):
    def write(path):
        document = json.loads((RELEASED / "receipt.json").read_text())
        path.write_text(json.dumps(document | change(document)))

    return write


def signatures(document):
    return {"checkpoint": document["checkpoint"] + document["checkpoint"].splitlines(True)[-1] * 100}


@pytest.mark.parametrize(
    ("prepare", "arguments", "cause"),
    [
        case(
            "A JSON file given to `proctor score`",
            lambda path: sparse(path, "{"),
            ["score", "seal", "f"],
            "256 MiB",
        ),
        case(
            "A CSV file given to `proctor stats`",
            lambda path: sparse(path, "system,task\n"),
            STATS,
            "256 MiB",
            part="plain",
        ),
        case(
            "A CSV file given to `proctor stats`",
            lambda path: path.write_bytes(
                bomb(b"system,task,direction,seed,step,score\n", b"s,t,max,1,1,1\n")
            ),
            STATS,
            "256 MiB",
            part="packed",
        ),
        case(
            "A receipt or a bundle given to `verify`",
            lambda path: sparse(path, "{"),
            VERIFY,
            "256 MiB",
            part="size",
        ),
        case(
            "A receipt or a bundle given to `verify`",
            receipt(lambda _: {"entry": json.loads("[" * 65 + "]" * 65)}),
            VERIFY,
            "deep",
            part="depth",
        ),
        case(
            "A receipt or a bundle given to `verify`",
            receipt(signatures),
            VERIFY,
            "100 signatures",
            part="signatures",
        ),
    ],
)
def test_a_file_beyond_a_limit_is_refused(tmp_path, prepare, arguments, cause):
    prepare(tmp_path / "f")
    assert_command_refuses(tmp_path, arguments, cause)
