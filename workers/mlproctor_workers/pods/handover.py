"""What a dispatcher sends to a pod. After an upgrade the pod may be of the release before."""

from pydantic import Field

from mlproctor_controller.schemas.worker import Assignment, Message, Preparation

ROUTE = "/job"
"""It answers false if the pod takes no more jobs."""


class Handover(Message):
    lease: str = Field(repr=False)
    assignment: Assignment
    pod: str
    """The pod's own name."""
    url: str
    """Of the gateway's lease port."""
    idle_seconds: float
    cache_bytes: int | None
    """The bound of the cache's claim, if the pod has one."""
    tests_gpu: bool
    preparation: Preparation = Preparation()
