"""The grader's settings, and the sandbox that they describe."""

import hashlib
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, SecretStr

from mlproctor_sandbox.backends.kubernetes.settings import PodSettings
from mlproctor_sandbox.interface import Sandbox, SandboxUnavailable

if TYPE_CHECKING:
    from mlproctor_grader.judges.pods import JudgePods


class SandboxSettings(PodSettings):
    grader_folder: Path
    grader_sandbox: Literal["bubblewrap", "docker", "kubernetes", "none"] = "bubblewrap"
    """Apart from the workers' settings, so that labels never reach their engine by default."""
    grader_image: str | None = None
    grader_images: dict[str, str] = Field(default={})
    """In Docker and Kubernetes, the image of each named runtime."""
    grader_docker_runtime: str | None = None

    def open_sandbox(self, scratch: Path) -> "Sandbox | JudgePods":
        """In Docker, it first removes the containers that an earlier user of this `scratch` left."""
        from mlproctor_sandbox.open import DockerOptions, open_sandbox

        if self.grader_sandbox in ("docker", "kubernetes") and not self.grader_image:
            raise SandboxUnavailable(
                f"the {self.grader_sandbox.title()} sandbox needs an image to grade in; set PROCTOR_GRADER_IMAGE"
            )
        if self.grader_sandbox == "kubernetes" and self.grader_image:
            # The client is slow to import, and most graders never use it.
            from mlproctor_grader.judges.pods import JudgePods

            return JudgePods(self, self.grader_image, self.grader_images)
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
    """How many judges may run at once, not counting one that measures speed."""
