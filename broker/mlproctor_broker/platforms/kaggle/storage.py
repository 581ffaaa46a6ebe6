"""Sends a file to the resumable upload session that Kaggle has opened for it. The SDK leaves this step to us."""

import re
from pathlib import Path

import requests

from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import KaggleTrouble

_TRIES_WITHOUT_PROGRESS = 3


def put(connection: Connection, url: str, file: Path) -> None:
    """Goes on from the last byte received after a break. Returns only if the host has the whole file."""
    if not url.startswith("https://") and not connection.settings.kaggle_endpoint:
        raise KaggleTrouble("Kaggle gave no https address to upload to")
    size = file.stat().st_size
    start = failures = 0
    while True:
        try:
            with connection.storage() as session, file.open("rb") as content:
                content.seek(start)
                rest = {"Content-Range": f"bytes {start}-{size - 1}/{size}"} if start else {}
                response = session.put(url, data=content, headers=rest, allow_redirects=False)
            if response.status_code in (200, 201):
                return
            trouble = _trouble(response)
        except KaggleTrouble as broken:
            trouble = broken
        received = _received(connection, url, size)
        if received == size:
            return
        failures = 0 if received > start else failures + 1
        if failures == _TRIES_WITHOUT_PROGRESS:
            raise trouble
        start = max(start, received)


def _received(connection: Connection, url: str, size: int) -> int:
    with connection.storage() as session:
        response = session.put(url, headers={"Content-Range": f"bytes */{size}"}, allow_redirects=False)
    if response.status_code in (200, 201):
        return size
    if response.status_code != 308:
        raise _trouble(response)
    held = re.fullmatch(r"bytes=0-(\d+)", response.headers.get("Range", ""))
    return min(int(held[1]) + 1, size - 1) if held else 0


def _trouble(response: requests.Response) -> KaggleTrouble:
    return KaggleTrouble(f"the storage host answered an upload with {response.status_code}")
