"""Starts `proctor` as a fork of a process that has imported the components, since that is most of their start.

Compose's tests and the chart's start each component afresh.
"""

import ctypes
import gc
import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection

_OWN_NETWORK = "/proc/thread-self/ns/net"
_LOADED = [
    "boto3",
    "celery.apps.worker",
    "docker",
    "psycopg",
    "redis",
    "sqlalchemy.dialects.postgresql",
    "uvicorn",
    "mlproctor_broker.broker",
    "mlproctor_broker.proxy.app",
    "mlproctor_cli.main",
    "mlproctor_cli.services.cluster.components",
    "mlproctor_controller.lifecycle.sweeper",
    "mlproctor_gateway.app",
    "mlproctor_grader.app",
    "mlproctor_workers.worker",
]


class _Fork:
    """As much of `subprocess.Popen` as a component needs. It too starts in the network of the thread that asks."""

    def __init__(self, command, env, stdout, stderr):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_LOADED)
        # A connection is how multiprocessing passes a descriptor.
        with Connection(os.open(_OWN_NETWORK, os.O_RDONLY)) as network:
            self._process = context.Process(
                target=_run, args=(command, env, stdout.name, stderr.name, network)
            )
            self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "it has not ended"
        return self.poll()


popen = subprocess.Popen if os.environ.get("TEST_COLD_STARTS") else _Fork


def _run(command, env, stdout, stderr, network):
    gc.freeze()
    with network:
        if not os.path.samestat(os.fstat(network.fileno()), os.stat(_OWN_NETWORK)):
            assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
    for number, name in ((1, stdout), (2, stderr)):
        with open(name, "ab") as log:
            os.dup2(log.fileno(), number)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    sys.modules["mlproctor_cli.main"].main()
