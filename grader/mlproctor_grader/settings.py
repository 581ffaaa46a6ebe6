"""The grader's settings, and the sandbox that they describe."""

import hashlib
import socket
from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from mlproctor_sandbox.interface import Sandbox, SandboxUnavailable


class SandboxSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROCTOR_", env_ignore_empty=True)

    grader_folder: Path
    grader_sandbox: Literal["bubblewrap", "docker", "none"] = "bubblewrap"
    """Apart from the workers' settings, so that labels never reach their engine by default."""
    grader_image: str | None = None
    grader_images: dict[str, str] = {}
    """In Docker, the image of each named runtime."""
    grader_docker_runtime: str | None = None

    def open_sandbox(self, scratch: Path) -> Sandbox:
        """In Docker, it first removes the containers that an earlier user of this `scratch` left."""
        from mlproctor_sandbox.open import DockerOptions, open_sandbox

        if self.grader_sandbox == "docker" and not self.grader_image:
            raise SandboxUnavailable(
                "the Docker sandbox needs an image to grade in; set PROCTOR_GRADER_IMAGE"
            )
        docker = None
        if self.grader_image:
            place = f"{socket.gethostname()}:{scratch.absolute()}"
            docker = DockerOptions(
                owner=f"grader-{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:8]}",
                image=self.grader_image,
                runtime=self.grader_docker_runtime,
                named_images=self.grader_images,
            )
        return open_sandbox(self.grader_sandbox, hide=[scratch.absolute()], docker=docker)


class Settings(SandboxSettings):
    grant_key: SecretStr
    grader_token: SecretStr
    """What a broker must show."""
    grader_judges: int = Field(default=2, ge=1, le=256)
    """How many judges run at once, besides one that times."""
