"""The Docker sandbox: a container for each workstation, and one for each command that has none.

The container's keeper forks each job, which is far quicker than `docker exec`. A job's shell adopts its orphans, so
its processes can be told apart without a namespace.
"""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlproctor_sandbox.backends.containers.supervision import image_path, job_script, supervise
from mlproctor_sandbox.backends.docker import container
from mlproctor_sandbox.backends.docker.engine import Engine, Image
from mlproctor_sandbox.backends.docker.named_images import NamedImages
from mlproctor_sandbox.backends.docker.ownership import hand_over, job_user
from mlproctor_sandbox.backends.docker.running import Container
from mlproctor_sandbox.backends.docker.workstation import Containers, IdleContainers
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import (
    IMAGE_HOME,
    AgentSetup,
    Command,
    Outcome,
    RuntimeIdentity,
    RuntimeMissing,
    Workstation,
)
from mlproctor_sandbox.process import agent_port
from mlproctor_sandbox.process.mounts import largest_file
from mlproctor_sandbox.process.seccomp import compile_filter
from mlproctor_sandbox.process.workstation.local import NEVER_STARTED, LocalWorkstation, Member
from mlproctor_sandbox.process.workstation.tmp_folder import TmpFolder
from mlproctor_sandbox.runtimes.system import JOB_HOME


class DockerSandbox:
    name = "docker"

    def __init__(
        self,
        engine: Engine,
        image: Image,
        gpu_image: Image,
        hide: Sequence[Path] = (),
        named: NamedImages | None = None,
    ) -> None:
        self._named = named or NamedImages(engine, {}, lambda _: None)
        self.surveyed: dict[str, Mapping[str, str]] = {}
        """The packages that each image's self-test found, by the image's hash."""
        self._engine = engine
        self._idle = IdleContainers()
        self._image = image
        self._gpu_image = gpu_image
        self._hide = [path.resolve() for path in hide]
        self._filter = compile_filter(as_root=os.geteuid() == 0 or os.getegid() == 0, machine=engine.machine)

    @property
    def runtime(self) -> RuntimeIdentity:
        return self._image.identity

    @property
    def unenforced(self) -> tuple[str, ...]:
        return self._engine.unenforced

    @property
    def gpu_runtime(self) -> RuntimeIdentity:
        return self._gpu_image.identity

    def packages(self, runtime: RuntimeIdentity) -> Mapping[str, str]:
        return self.surveyed.get(runtime.sha256, {})

    def runtimes(self) -> Mapping[str, RuntimeIdentity]:
        return self._named.identities()

    def images(self) -> Sequence[str]:
        return list(self._named.offered)

    @property
    def hosts_agents(self) -> bool:
        return not self._engine.is_gvisor

    def run(self, command: Command, stdout: Capture, stderr: Capture, stop: threading.Event) -> Outcome:
        return self._workstation(None).run(command, stdout, stderr, stop)

    def workstation(self, scratch: Path) -> Workstation:
        return self._workstation(TmpFolder(scratch.resolve()))

    def stand_down(self) -> None:
        self._idle.dismiss(everything=True)

    def reap(self) -> None:
        self._idle.dismiss(everything=False)
        self._engine.reap()
        self._named.refresh()

    def _workstation(self, tmp: TmpFolder | None) -> Workstation:
        containers = Containers(self._idle)
        start = partial(self._start, containers)
        return LocalWorkstation(tmp, start, release=containers.release, owner=job_user())

    def _start(self, containers: Containers, member: Member, held: ExitStack) -> Callable[[], Outcome]:
        command, tmp = member.command, member.tmp.path if member.tmp else None
        image = self._gpu_image if command.gpu else self._image
        data, agent = command.data.resolve(), command.agent
        if agent and agent.image:
            image = self._named.tagged(agent.image)
        elif command.named_runtime:
            image = self._named.get(command.named_runtime)
        agents_folders = self._admit(agent, image, held) if agent else []
        script = _script(member, image)
        inputs = [data, *(folder for folder in agents_folders if not folder.is_relative_to(data))]
        hand_over(command.work.resolve(), inputs, self._hide)
        plan = container.plan(image, command, tmp, self._hide)

        def create(api: Any, name: str) -> None:
            container.create(api, name, self._engine, image, command, tmp, self._hide)

        def start() -> Container | None:
            new = Container(self._engine, plan)
            return new if new.start(create, self._keeper_settings(command, image), member.stop) else None

        place = held.enter_context(containers.place(plan, start))
        if place is None:
            return lambda: NEVER_STARTED
        runtime = None if image == self._image and not (agent and agent.image) else image.identity
        return lambda: replace(supervise(member, script, place, containers), runtime=runtime)

    def _admit(self, agent: AgentSetup, image: Image, held: ExitStack) -> list[Path]:
        """Gives the folders that it must be able to read."""
        if self._engine.is_gvisor:
            raise RuntimeMissing(
                "a hosted agent cannot be given its port under gVisor; use workers with runc or bubblewrap"
            )
        if agent.image and agent.own_home:
            self._engine.copy_out(image, "/home", agent.folder / IMAGE_HOME)
        held.enter_context(agent_port.received(agent))
        return [folder.resolve() for folder in (agent.folder, *agent.folders.values())]

    def _keeper_settings(self, command: Command, image: Image) -> dict[str, object]:
        return {
            # Libraries look the user's name up, and an image may have no entry for the worker's id.
            "environment": {**image.environment, "USER": "agent", **container.visible_gpu(command)},
            "rules": self._filter,
            "largest_file": largest_file(command.limits),
        }


def _script(member: Member, image: Image) -> bytes:
    command, path = member.command, image_path(image.environment)
    home = b"" if member.tmp else f"mkdir {JOB_HOME} || exit\n".encode()
    return home + agent_port.opening_script(command, path) + job_script(command, path)
