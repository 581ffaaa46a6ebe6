"""How a worker or the grader makes pods."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

_TEMPLATE_FIELDS = {
    "metadata": ("annotations", "labels"),
    "spec": (
        "affinity",
        "imagePullSecrets",
        "nodeSelector",
        "priorityClassName",
        "runtimeClassName",
        "serviceAccountName",
        "tolerations",
    ),
}


def _checked_template(template: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Any other field could undo a pod's isolation."""
    allowed = [f"{part}.{name}" for part, names in _TEMPLATE_FIELDS.items() for name in names]
    given = {f"{part}.{name}" for part, fields in template.items() for name in fields}
    if unknown := sorted(given - set(allowed)):
        raise ValueError(f"a pod's template cannot set {', '.join(unknown)}; it may set {', '.join(allowed)}")
    return {
        part: {name: value for name, value in fields.items() if value} for part, fields in template.items()
    }


def split_list(value: object) -> object:
    """A variable may separate a list's items by commas or by spaces."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _checked_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{address!r} is not a host with a port; write HOST:PORT,HOST:PORT")
    return address


_Template = Annotated[dict[str, dict[str, Any]], AfterValidator(_checked_template)]
_Address = Annotated[str, AfterValidator(_checked_address)]


class PodSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROCTOR_", env_ignore_empty=True)

    pod_image: str | None = None
    """The service's image, for our container in each pod."""
    pod_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """For every image of a pod."""
    pod_namespace: str | None = None
    """Where pods are made. By default it is their maker's own namespace."""
    pod_template: _Template = {}
    """A partial pod in JSON, with the labels that network policies select and the fields that place it."""
    gpu_pod_template: _Template | None = None
    """The same for pods with a GPU. By default they have the other template."""
    pod_cache_claim: str | None = None
    """A ReadWriteMany claim on which data, weights and agents' packages are cached."""
    pod_cores: PositiveInt | None = None
    """The most cores that the cluster can give a pod's jobs."""
    pod_memory_mib: PositiveInt | None = None
    """The most memory that the cluster can give a pod's jobs."""
    pod_disk_mib: PositiveInt | None = None
    """The most disk that the cluster can give a pod's jobs."""
    pod_requests: dict[Literal["cpu", "memory", "ephemeral-storage"], str | int | float] = {}
    """Requests in JSON that replace those of a runtime's container, for a test cluster that overcommits."""
    pod_gpus: NonNegativeInt = 0
    """How many pods with a GPU may run at once."""
    pod_gpu_resource: str = Field(default="nvidia.com/gpu", min_length=1)
    """The resource that such a pod asks for."""
    pod_start_seconds: PositiveFloat = 600
    """How long a pod may take to be placed and to pull its images."""
    pod_unreachable: Annotated[list[_Address], NoDecode, BeforeValidator(split_list)] = []
    """The release's own services, as `host:port`, which the self-test must fail to reach from a pod."""

    def template(self, *, gpu: bool) -> dict[str, dict[str, Any]]:
        return self.gpu_pod_template if gpu and self.gpu_pod_template else self.pod_template
