"""The operator's client, with paths spelt out."""

from typing import Any

from mlproctor import _wire
from mlproctor._admin.client import AdminClient

segment = _wire.segment


class Remote(AdminClient):
    def get(self, route: str, **query: Any) -> Any:
        return self._json("GET", route, params=query)

    def post(self, route: str, body: object = None) -> Any:
        return self._json("POST", route, json=body)
