"""What the making of a release's fixtures and the tests that open them agree on."""

import json
from pathlib import Path

RELEASES = Path(__file__).with_name("releases")
VERSIONS = sorted(folder.name for folder in RELEASES.iterdir() if folder.is_dir())


def answer(service, route):
    """An operator's GET: the value of JSON, the values of an exported trajectory's lines, or else the exact text."""
    response = service.request("GET", route)
    assert response.status_code == 200, f"{route}: {response.text}"
    if route.endswith("format=jsonl"):
        return [json.loads(line) for line in response.text.splitlines()]
    is_file = "/files/" in route or "/artifacts/" in route or route.endswith(("/trajectory", "/workspace"))
    return response.text if is_file else response.json()
