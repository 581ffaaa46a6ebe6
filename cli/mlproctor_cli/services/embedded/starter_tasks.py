"""Installs the starter tasks that a service lacks.

It runs as a process of its own, like an operator's `task add`, so that no label passes through the gateway's.
"""

import os
import subprocess
import sys

from mlproctor._admin.client import AdminClient
from mlproctor_catalog.builders.starter import STARTER_TASKS
from mlproctor_cli.output.errors import CommandError


def install_missing(url: str, token: str, known: set[str]) -> None:
    if missing := [task for task in STARTER_TASKS if task not in known]:
        ended = subprocess.run(
            [sys.executable, "-P", "-m", __name__, *missing],
            env=os.environ | {"PROCTOR_URL": url, "PROCTOR_TOKEN": token, "PROCTOR_GRADER_URL": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if ended.returncode:
            cause = ended.stderr.strip().rpartition("\n")[2]
            raise CommandError(f"the starter tasks could not be installed: {cause}")


if __name__ == "__main__":
    from mlproctor_cli.services.installation import install_starter

    with AdminClient() as admin:
        for task in sys.argv[1:]:
            install_starter(admin, task)
