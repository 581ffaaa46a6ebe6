"""The guard that keeps these tests to their own servers."""

import os
import socket
import subprocess
import sys

import pytest

from mlproctor_broker.platforms.kaggle import errors
from tests.support.kaggle import guard


@pytest.mark.parametrize("host", ["127.0.0.2", "127.0.0.1"])
def test_neither_a_test_nor_its_child_can_reach_another_host_or_port(request, host):
    with socket.create_server((host, 0)) as other:
        address = other.getsockname()
        socket.create_connection(address).close()
        kaggle = request.getfixturevalue("kaggle")
        with socket.socket() as plain, pytest.raises(OSError, match=guard.REFUSAL):
            plain.connect(address)
        with pytest.raises(errors.Unreachable, match=guard.REFUSAL):
            kaggle.connection(tries=1, kaggle_endpoint=f"http://{host}:{address[1]}").call(
                "GetSubmissionLimits"
            )
        child = subprocess.run(
            [sys.executable, "-c", f"import socket; socket.create_connection({address})"],
            env=os.environ,
            capture_output=True,
            text=True,
            check=False,
        )
        assert guard.REFUSAL in child.stderr
