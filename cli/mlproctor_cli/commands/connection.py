"""How a command reaches the service that PROCTOR_URL names."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlproctor._admin.client import AdminClient


def connect(*, timeout: float = 600, public: bool = False) -> "AdminClient":
    """The client is imported here, so that `--help` need not wait for it. A `public` route needs no token."""
    from mlproctor._admin.client import AdminClient

    return AdminClient.for_public() if public else AdminClient(timeout=timeout)
