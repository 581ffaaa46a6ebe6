"""What a pod is to hold, and where its folders are. Its maker and our container in it both go by this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mlproctor_sandbox.interface import Limits

PORT = 8754
OUR_CONTAINER = "proctor"
USER = 10001

ROOT = Path("/pod")
"""Our container has every volume whole under this. A sibling has only its own folders of them."""
DISK, CACHE, MEMORY = ROOT / "disk", ROOT / "cache", ROOT / "memory"
OWN = DISK / "own"
"""For our container's files. They can be linked into a sibling's folders, which are on the same volume."""

SECRET_VARIABLE, ADDRESS_VARIABLE = "MLPROCTOR_POD_SECRET", "MLPROCTOR_POD_ADDRESS"
SIBLINGS_VARIABLE, KEEPER_VARIABLE = "MLPROCTOR_POD_SIBLINGS", "MLPROCTOR_KEEPER"


@dataclass(frozen=True)
class Sibling:
    """A container in which commands run. It holds no credential."""

    name: str
    image: str
    limits: Limits
    """The most that its commands may ask for. `seconds` means nothing here."""
    runtime: str | None = None
    """The named runtime that `image` is."""
    gpu: bool = False
    agent: bool = False
    """It is for a hosted agent, whose secret the jobs beside it must not read."""
    own_home: bool = False
    own_image: bool = False
    """`image` is the agent's own, and no runtime."""
    shares: str | None = None
    """The sibling whose /work, /tmp and limits it shares."""
    places: Sequence[str] = ("/data",)
    """Where it has read-only folders. A place inside one of these needs no mount of its own."""
    cached: Mapping[str, str] = field(default_factory=dict)
    """The places that are mounted straight from the cache's claim, each with its folder there."""
    loopback: bool = True
    """Whether its commands may open network sockets. All of a pod's containers have one loopback."""

    @property
    def work(self) -> Path:
        return DISK / "siblings" / (self.shares or self.name) / "work"

    @property
    def tmp(self) -> Path:
        return self.work.with_name("tmp")

    @property
    def image_home(self) -> Path:
        """Where what its image has in /home is put, before a folder of its own hides that."""
        return DISK / "siblings" / self.name / "image-home"

    @property
    def inputs(self) -> dict[str, Path]:
        own = DISK / "siblings" / self.name / "inputs"
        staged = {place: own / place.strip("/").replace("/", "-") for place in self.places}
        return staged | {place: CACHE / folder for place, folder in self.cached.items()}

    @property
    def in_memory(self) -> dict[str, Path]:
        """Each of these is a volume, since only a whole one can have a size."""
        places = {"/dev/shm": "shm", **({"/home": "home"} if self.own_home else {})}
        return {place: MEMORY / f"{self.name}-{kind}" for place, kind in places.items()}


@dataclass(frozen=True)
class PodPlan:
    kind: str
    """`workstation`, `judge` or `self-test`."""
    command: Sequence[str]
    """Of our container. The pod ends when it does."""
    siblings: Sequence[Sibling]
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    disk_bytes: int = 0
    """What our container will keep on the pod's disk, besides the siblings' /work and /tmp."""
    grace_seconds: int = 30
    """How long our container has after SIGTERM. Its siblings run until it has ended."""
    like_gpu_pods: bool = False
    """Whether it has the template of pods with a GPU, even if no sibling asks for a device."""

    @property
    def is_for_gpus(self) -> bool:
        return self.like_gpu_pods or any(each.gpu for each in self.siblings)
