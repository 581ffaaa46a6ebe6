"""The sandbox that our container has in a pod. Its commands run in the sibling containers."""

import json
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mlproctor_sandbox.backends.containers.supervision import image_path, job_script, supervise
from mlproctor_sandbox.backends.kubernetes import network
from mlproctor_sandbox.backends.kubernetes.keepers import Entrance
from mlproctor_sandbox.backends.kubernetes.plan import ROOT, SIBLINGS_VARIABLE, Sibling
from mlproctor_sandbox.backends.kubernetes.port_watch import PortWatch
from mlproctor_sandbox.backends.kubernetes.sibling import RunningSibling
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.host.disk import empty_folder
from mlproctor_sandbox.interface import (
    AGENT_ADDRESS,
    IMAGE_HOME,
    AgentSetup,
    Command,
    Limits,
    Outcome,
    RuntimeIdentity,
    RuntimeMissing,
    SandboxError,
    Workstation,
)
from mlproctor_sandbox.process.mounts import largest_file
from mlproctor_sandbox.process.workstation.local import NEVER_STARTED, LocalWorkstation, Member

_BACKLOG = 1024


class AllTaken(SandboxError):
    """The pod has too few siblings of a kind."""


class PodSandbox:
    name = "kubernetes"
    unenforced: tuple[str, ...] = ()

    def __init__(self, siblings: Mapping[str, Sibling], root: Path = ROOT) -> None:
        """`siblings` are by their tokens. It takes its sockets now, before a job could."""
        self._entrance = Entrance({token: each.name for token, each in siblings.items()})
        self._siblings = [RunningSibling(each, self._entrance, root) for each in siblings.values()]
        self._port = socket.create_server(AGENT_ADDRESS, backlog=_BACKLOG) if self.hosts_agents else None
        self._ports = PortWatch()
        self._digests: Mapping[str, str] = {}
        self._lock = threading.Lock()
        self._reserved: set[RunningSibling] = set()
        self._workstation = LocalWorkstation(self._siblings[0].tmp, self._start_in_workstation)

    @classmethod
    def here(cls, variables: Mapping[str, str] = os.environ, root: Path = ROOT) -> "PodSandbox":
        described = json.loads(variables[SIBLINGS_VARIABLE])
        siblings = {
            token: Sibling(**each | {"limits": Limits(**each["limits"])}) for token, each in described.items()
        }
        return cls(siblings, root)

    def open(self, digests: Mapping[str, str], unreachable: network.Addresses) -> None:
        """It runs nothing before this. Only the pod's maker can see which image each container really has."""
        if not self._digests:
            network.require_closed(unreachable, network.QUICK_SECONDS)
            self._digests = digests

    def close(self) -> None:
        for each in self._siblings:
            each.close()
        self._entrance.close()
        self._ports.close()
        if self._port:
            self._port.close()

    @property
    def work_folder(self) -> Path:
        """The `work` of its workstation's commands."""
        return self._siblings[0].work

    @property
    def runtime(self) -> RuntimeIdentity:
        return self._identity(self._siblings[0].plan)

    @property
    def gpu_runtime(self) -> RuntimeIdentity:
        return self.runtime

    @property
    def hosts_agents(self) -> bool:
        return any(each.plan.agent for each in self._siblings)

    @property
    def are_several(self) -> bool:
        """Whether jobs are running in more than one of the workstation's containers."""
        return sum(each.is_busy for each in self._siblings if each.work == self.work_folder) > 1

    def share_cores(self) -> None:
        """The pod's own limit does that."""

    def misuse(self, since: float) -> str | None:
        return self._ports.look(since)

    def runtimes(self) -> Mapping[str, RuntimeIdentity]:
        return {each.plan.runtime: self._identity(each.plan) for each in self._siblings if each.plan.runtime}

    def images(self) -> Sequence[str]:
        return [each.plan.image for each in self._siblings if each.plan.own_image]

    def packages(self, runtime: RuntimeIdentity) -> Mapping[str, str]:
        """The pod's maker knows them, from its self-test."""
        return {}

    def workstation(self, scratch: Path) -> Workstation:
        """A pod has one, whose folders are its first sibling's."""
        return self._workstation

    @contextmanager
    def reserved(self, kind: str) -> Iterator[Path]:
        """The empty work folder of a free sibling whose name begins with `kind`, for a command to `run` there."""
        with self._lock:
            free = (each for each in self._siblings if each not in self._reserved)
            sibling = next((each for each in free if each.plan.name.startswith(kind)), None)
            if sibling is None:
                raise AllTaken(f"the pod has no free container for a {kind}")
            self._reserved.add(sibling)
        try:
            yield sibling.work
        finally:
            empty_folder(sibling.work)
            # One that could not be emptied is given to nobody else.
            self._reserved.remove(sibling)

    def run(self, command: Command, stdout: Capture, stderr: Capture, stop: threading.Event) -> Outcome:
        """Its `work` is a reserved folder. Only the test of a GPU needs none, and sees the workstation's files."""
        sibling = next((each for each in self._reserved.copy() if each.work == command.work), None)
        if sibling:
            alone = LocalWorkstation(sibling.tmp, partial(self._start, sibling, command.inputs))
            try:
                return alone.run(command, stdout, stderr, stop)
            finally:
                alone.close()
        sibling = next((each for each in self._siblings if each.plan.gpu), None)
        if not (sibling and command.gpu):
            raise SandboxError(f"no container of the pod has {command.work} for its /work")
        probe = replace(command, limits=replace(sibling.plan.limits, seconds=command.limits.seconds))
        return LocalWorkstation(None, partial(self._start, sibling, None)).run(probe, stdout, stderr, stop)

    def stand_down(self) -> None:
        pass

    def reap(self) -> None:
        pass

    def _identity(self, plan: Sibling) -> RuntimeIdentity:
        if not self._digests:
            raise SandboxError("the pod runs nothing until it has checked that its network is closed")
        name = plan.image if plan.own_image else plan.runtime or plan.image
        return RuntimeIdentity(name, self._digests[plan.name])

    def _start_in_workstation(self, member: Member, held: ExitStack) -> Callable[[], Outcome]:
        command = member.command
        if not command.work.samefile(self.work_folder):
            raise SandboxError(f"the pod's /work is {self.work_folder}, and cannot be {command.work}")
        sharing = (each for each in self._siblings if each.work == self.work_folder)
        sibling = next((each for each in sharing if _fits(each.plan, command)), None)
        if sibling is None:
            raise RuntimeMissing("the pod was made without the runtime, GPU or agent that this job needs")
        if command.agent:
            self._admit(command.agent, sibling, held)
        return self._start(sibling, command.inputs, member, held)

    def _admit(self, agent: AgentSetup, sibling: RunningSibling, held: ExitStack) -> None:
        assert self._port
        with suppress(FileNotFoundError):
            os.link(sibling.image_home / IMAGE_HOME, agent.folder / IMAGE_HOME)
        held.enter_context(agent.serve(held.enter_context(self._port.dup())))

    def _start(
        self, sibling: RunningSibling, inputs: Mapping[str, Path] | None, member: Member, held: ExitStack
    ) -> Callable[[], Outcome]:
        command, most, identity = member.command, sibling.plan.limits, self._identity(sibling.plan)
        if inputs is not None:
            sibling.inputs.show(inputs)
        container = held.enter_context(sibling.place(member.stop))
        if container is None:
            return lambda: NEVER_STARTED
        script, limits = job_script(command, image_path(container.environment)), command.limits
        memory, processes = min(limits.memory_bytes, most.memory_bytes), min(limits.processes, most.processes)
        container.link.hold_to(memory, processes, largest_file(limits))
        return lambda: replace(supervise(member, script, container, self), runtime=identity)


def _fits(plan: Sibling, command: Command) -> bool:
    agent = command.agent
    if (
        plan.agent != bool(agent)
        or plan.gpu != bool(command.gpu)
        or (agent and agent.own_home > plan.own_home)
    ):
        return False
    if agent and agent.image:
        return plan.own_image and plan.image == agent.image
    return (
        not plan.own_image and replace(command, runtime=plan.runtime).named_runtime == command.named_runtime
    )
