"""A worker's settings, and the sandbox and node that they describe."""

import contextlib
import json
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from mlproctor_controller.limits import MIB
from mlproctor_controller.schemas.worker import Pool
from mlproctor_sandbox.backends.kubernetes.settings import split_list
from mlproctor_sandbox.interface import DEFAULT_RUNTIME, RUNTIME_NAME, Gpu, Sandbox
from mlproctor_sandbox.open import DockerOptions, open_sandbox
from mlproctor_workers.worker import Node


def _images(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        pairs = list(json.loads(value).items())
    else:
        pairs = [entry.partition("=")[::2] for entry in value.replace(",", " ").split()]
    for name, image in pairs:
        if not (image and re.fullmatch(RUNTIME_NAME, name)) or name == DEFAULT_RUNTIME:
            raise ValueError(f"{name!r} is not a runtime's name with an image; write NAME=IMAGE,NAME=IMAGE")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a runtime is named twice")
    return dict(pairs)


class NodeSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROCTOR_", env_ignore_empty=True)

    worker_folder: Path
    worker_name: str = Field(default_factory=socket.gethostname, max_length=200)
    pools: Annotated[list[Pool], NoDecode, BeforeValidator(split_list), Field(min_length=1)] = list(
        get_args(Pool)
    )
    slots: int | None = Field(default=None, ge=1, le=1024)
    sandbox: str = "auto"
    runtime_image: str | None = None
    gpu_runtime_image: str | None = None
    runtime_images: Annotated[dict[str, str], NoDecode, BeforeValidator(_images)] = {}
    agent_images: Annotated[list[str], NoDecode, BeforeValidator(split_list)] = []
    docker_runtime: str | None = None
    data_cache_mib: NonNegativeInt = Node.data_cache_bytes // MIB
    checkout_cache_mib: NonNegativeInt = Node.checkout_cache_bytes // MIB
    drain_seconds: NonNegativeFloat = 20

    def open_sandbox(self, *hide: Path) -> Sandbox:
        if self.runtime_image and self.sandbox in ("auto", "docker"):
            # The self-test needs a folder that the engine sees at the same path.
            with contextlib.suppress(OSError):
                self.worker_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        docker = None
        if self.runtime_image:
            docker = DockerOptions(
                self.worker_name,
                self.runtime_image,
                self.gpu_runtime_image,
                self.docker_runtime,
                self.runtime_images,
                self.agent_images,
            )
        return open_sandbox(self.sandbox, hide=[self.worker_folder.absolute(), *hide], docker=docker)

    def node(self, default_slots: int, gpus: Sequence[Gpu]) -> Node:
        return Node(
            folder=self.worker_folder.absolute(),
            name=self.worker_name,
            pools=list(dict.fromkeys(self.pools)),
            slots=self.slots or default_slots,
            gpus=gpus,
            data_cache_bytes=self.data_cache_mib * MIB,
            checkout_cache_bytes=self.checkout_cache_mib * MIB,
        )
