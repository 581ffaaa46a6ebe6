"""`make release-fixtures`: uses this version as its users do, and keeps what that leaves in releases/VERSION."""

import argparse
import contextlib
import getpass
import json
import os
import re
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from mlproctor import __version__
from tests.compatibility.history import History
from tests.compatibility.stored import RELEASES, answer
from tests.support.model_endpoint import KEY
from tests.support.proxied import KEY_VARIABLE
from tests.support.service import Service


def make(scratch):
    (out := scratch / "out").mkdir()
    os.environ[KEY_VARIABLE] = KEY
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")  # or its worker would list this machine's runtimes
    with Service(scratch, starter_tasks=False, log_origin="mlproctor/fixture") as service:
        history = History(service, out)
        history.make()
        answers = {route: answer(service, route) for route in history.routes()}
        history.proctor(
            "backup", scratch / "backup", "--home", service.home, "--grader", service.home / "grader"
        )
    manifest = {"made_at": datetime.now(UTC).isoformat(), "tokens": history.tokens, "runs": history.runs}
    (out / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
    (scratch / "answers.json").write_text(json.dumps(answers))

    shutil.rmtree(service.home / "worker")
    with contextlib.closing(sqlite3.connect(service.home / "controller/state.db")) as database:
        with database:  # or the years until it is opened would be an outage of its live runs
            database.execute("DELETE FROM service_heartbeats")
        database.execute("VACUUM")
    kept = [*service.home.rglob("*"), *scratch.glob("backup/**/*"), *out.iterdir(), scratch / "answers.json"]
    refuse_traces(kept, scratch)
    with tarfile.open(out / "home.tar.xz", "w:xz") as archive:
        for name in ("home", "backup", "answers.json"):
            archive.add(scratch / name, name, filter=anonymous)
    return out


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


def refuse_traces(paths, scratch):
    traces = [str(each) for each in (scratch, RELEASES.parents[2], sys.prefix, sys.base_prefix, Path.home())]
    # A short name, such as `vm` or `root`, also turns up by chance.
    traces += [name for name in (socket.gethostname(), getpass.getuser()) if len(name) > 4]
    pattern = re.compile("|".join(rf"{re.escape(trace)}\b" for trace in traces).encode())
    for path in filter(Path.is_file, paths):
        if found := pattern.search(path.read_bytes()):
            sys.exit(f"{path.relative_to(scratch)} holds {found[0].decode()!r}, which is this machine's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="only for a version that was never published")
    replace, folder = parser.parse_args().replace, RELEASES / __version__
    if folder.exists() and not replace:
        sys.exit(
            f"{folder} exists. Set a new version, or if this one was never published, give ARGS=--replace."
        )
    with tempfile.TemporaryDirectory() as scratch:
        made = make(Path(scratch))
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(made, folder)
    print(f"Wrote {folder}: {sum(path.stat().st_size for path in folder.iterdir()) // 1024} KiB")
