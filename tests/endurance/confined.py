"""A real service in cgroups of its own, so that its memory can be capped and its jobs' groups counted."""

import contextlib
import shlex
from unittest import mock

from mlproctor_sandbox.host.cgroups import Cgroups
from mlproctor_sandbox.interface import Limits
from tests.support import service
from tests.support.needs import missing, reaches_for


@contextlib.contextmanager
def memory_cap(memory_bytes):
    reaches_for("cgroups")
    cgroups = Cgroups.discover()
    if not cgroups.has("memory"):
        missing("the right to make memory cgroups")
    with cgroups.job() as group:
        unused = {"seconds": 0, "processes": 0, "disk_bytes": 0, "files": 0, "shm_bytes": 0}
        group.limit(Limits(cores=64, memory_bytes=memory_bytes, **unused), tasks=2**15)
        yield group


def launcher(group, folder, scratch, program=service.PROCTOR):
    """A script that runs the program in the group."""
    script = folder / "confined-proctor"
    lines = [f"echo 0 > {shlex.quote(str(entrance))}" for entrance in group.entrances]
    lines += [f'TMPDIR={shlex.quote(str(scratch))} exec {shlex.quote(program)} "$@"']
    script.write_text("#!/bin/sh -e\n" + "\n".join(lines) + "\n")
    script.chmod(0o700)
    return str(script)


class Confined(service.Service):
    """Its temporary files go to `scratch`. The cap covers the grader, the checkers and the jobs as well."""

    def __init__(self, folder, *arguments, memory_bytes=2**36, **options):
        super().__init__(folder, *arguments, **options)
        self.scratch = folder / "scratch"
        self._memory_bytes = memory_bytes
        self._held = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as held:
            self.group = held.enter_context(memory_cap(self._memory_bytes))
            held.callback(self._remove_inner_groups)
            self.scratch.mkdir(exist_ok=True)
            self.start()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        with self._held:
            self.stop()

    def start(self):
        with mock.patch.object(service, "PROCTOR", launcher(self.group, self.folder, self.scratch)):
            super().start()

    def inner_groups(self):
        return [each for door in self.group.entrances for each in door.parent.iterdir() if each.is_dir()]

    def _remove_inner_groups(self):
        for group in self.inner_groups():
            with contextlib.suppress(OSError):
                group.rmdir()
