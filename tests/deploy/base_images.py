"""Stand-ins for the public images, made from this machine's files, since no test may pull one."""

import re
import subprocess
import sys
import tarfile
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mlproctor_sandbox.runtimes import python, system
from tests.deploy.layers import Layer, tar_entry, with_bytecode
from tests.deploy.namespace import tool
from tests.support.needs import missing
from tests.support.repository import ROOT
from tests.support.services import TOOLS, postgres_programs, program

PYTHON, STORES = "stand-in-python:local", "stand-in-stores:local"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SITE = Path("/usr/local", python.SITE_PACKAGES)
# The runtime is for jobs, which look up no names.
NAME_LOOKUP = tar_entry("etc/nsswitch.conf", "hosts: files dns\n")
# What the public PostgreSQL image does with the same variables.
_START_POSTGRES = """#!/bin/bash -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    initdb --no-sync --auth=scram-sha-256 -E UTF8 -U "$POSTGRES_USER" --pwfile=<(echo "$POSTGRES_PASSWORD")
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
fi
exec postgres -c 'listen_addresses=*' "${@:2}"
"""


def make_python(engine):
    """Python with pip, bubblewrap and the service's dependencies, since a build here has no network."""
    files = package_files(closure([*PROJECT["project"]["dependencies"], "pip"]), Path(tool("bwrap")))
    files |= {Path("/wheels", wheel.name): wheel for wheel in _build_wheels().glob("*.whl")}
    _derive(engine, PYTHON, files, [], ["ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels", 'CMD ["python3"]'])


def make_stores(engine):
    _derive(engine, STORES, *store_files(), ['CMD ["start-postgres"]'])


def package_files(distributions, *programs):
    """What the jobs' runtime lacks of these, by its place in an image."""
    in_runtime = {each.name for each in python.distributions()}
    files = {}
    for distribution in distributions:
        is_new = distribution.name not in in_runtime
        for file in distribution.files:
            # Even of its own packages, the runtime lacks the data sets and the lists of files.
            wanted = is_new or str(file).startswith("sklearn/datasets/") or file.name == "RECORD"
            if wanted and ".." not in file.parts and file.locate().is_file():
                files[SITE / file] = file.locate()
    extensions = [file for file in files.values() if file.suffix == ".so"]
    for name, file in system.libraries([*extensions, *programs]).items():
        if "site-packages" not in file.parts:
            files[Path("/usr/lib", name)] = file.resolve()
    files |= {Path("/usr/bin", file.name): file.resolve() for file in (Path(tool("ldd")), *programs)}
    return with_bytecode(files)


def store_files():
    """PostgreSQL, Redis and MinIO, each where it is on this machine, and the entries that are made for them."""
    postgres = postgres_programs()
    names = ("initdb", "postgres", "pg_isready", "pg_dump", "pg_restore", "psql")
    programs = {name: postgres / name for name in names}
    programs |= {name: program(name, TOOLS / "redis/bin").resolve() for name in ("redis-server", "redis-cli")}
    programs["minio"] = program("minio", TOOLS / "minio/bin").resolve()
    modules = [file for name in ("plpgsql", "dict_snowball") for file in postgres.parent.rglob(f"{name}.so")]
    shared = [
        file for top in (Path("/usr/share/postgresql"), postgres.parent / "share") for file in top.rglob("*")
    ]
    listed = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=False).stdout
    libraries = map(Path, re.findall(r"=> (/\S+)", listed))
    files = {
        file.parent.resolve() / file.name: file.resolve()
        for file in (*programs.values(), *modules, *shared, *libraries)
        if file.is_file()
    }
    made = [
        *(
            tar_entry(f"usr/local/bin/{name}", type=tarfile.SYMTYPE, linkname=str(at))
            for name, at in programs.items()
        ),
        tar_entry("usr/local/bin/start-postgres", _START_POSTGRES),
        # What the entry point of the public S3 image makes of this word.
        tar_entry("usr/local/bin/server", '#!/bin/sh\nexec minio server "$@"\n'),
        tar_entry("etc/passwd", "root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n"),
        tar_entry("var/lib/postgresql/data", type=tarfile.DIRTYPE, uid=999, gid=999),
    ]
    return files, made


def closure(requirements):
    found, pending = {}, [Requirement(each) for each in requirements]
    while pending:
        wanted = pending.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in found:
                found[key] = metadata.distribution(wanted.name)
                needed = map(Requirement, found[key].requires or ())
                pending += [
                    each for each in needed if not each.marker or each.marker.evaluate({"extra": extra})
                ]
    return [distribution for (_, extra), distribution in found.items() if not extra]


def _build_wheels():
    """The build backend, fetched once, outside the namespace."""
    folder = TOOLS / "build-wheels"
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    download += PROJECT["build-system"]["requires"]
    if subprocess.run([*download, "--no-index", "-f", folder], capture_output=True, check=False).returncode:
        subprocess.run(download, check=True)
    return folder


def _derive(engine, name, files, entries, changes):
    """From the engine's own image, which is the jobs' runtime."""
    if engine.client.info()["Driver"] != "overlay2":
        missing("a Docker engine with the storage driver overlay2")
    layer = Layer(name, lambda: files, [*entries, NAME_LOOKUP])
    container = engine.client.containers.create(engine.image, "true", network_mode="none")
    container.put_archive("/", layer.archive())
    container.commit(*name.split(":"), changes=changes)
    container.remove()
    layer.fill(engine.folder, "data/overlay2/*/diff")
