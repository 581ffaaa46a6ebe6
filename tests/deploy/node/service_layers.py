"""What deploy/images/service.Dockerfile installs, as layers to go on top of the jobs' runtime."""

import re
import tarfile
import tomllib
from functools import cache

from mlproctor_sandbox.runtimes import python
from tests.deploy.base_images import PROJECT, SITE, closure, package_files
from tests.deploy.layers import Layer, tar_entry, with_bytecode

_SCRIPT = "#!/usr/local/bin/python3\nimport sys\nfrom {0} import {1}\nsys.exit({1}())\n"
_USER = [
    tar_entry("etc/passwd", "root:x:0:0::/root:/bin/bash\nproctor:x:10001:10001::/tmp:/bin/false\n"),
    tar_entry("etc/group", "root:x:0:\nproctor:x:10001:\n"),
    tar_entry("var/lib/mlproctor", type=tarfile.DIRTYPE, uid=10001, gid=10001),
]


@cache
def service_layers(source):
    """The dependencies, at the versions that are installed here, and then that tree's own code."""
    project = tomllib.loads((source / "pyproject.toml").read_text())
    # With this checkout's too, so that an older tree shares its layer.
    needed = closure([*project["project"]["dependencies"], *PROJECT["project"]["dependencies"]])
    versions = sorted((each.name, each.version) for each in needed)
    return [Layer(versions, lambda: package_files(needed), _USER), _code(source, project)]


def _code(source, project):
    hatch = project["tool"]["hatch"]
    files = {
        SITE / file.relative_to((source / package).parent): file
        for package in hatch["build"]["targets"]["wheel"]["packages"]
        for file in python.files_under(source / package)
    }
    version = re.search(r'= "(.+)"', (source / hatch["version"]["path"]).read_text())[1]
    facts = ["Metadata-Version: 2.1", "Name: mlproctor", f"Version: {version}"]
    facts += [f"Requires-Dist: {each}" for each in project["project"]["dependencies"]]
    entries = [tar_entry(f"{SITE}/mlproctor-{version}.dist-info/METADATA", "\n".join(facts) + "\n")]
    for name, target in project["project"]["scripts"].items():
        entries.append(tar_entry(f"usr/local/bin/{name}", _SCRIPT.format(*target.split(":"))))
    return Layer.of(with_bytecode(files), entries)
