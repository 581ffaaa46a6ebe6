"""Writing a task.toml whose values are strings, numbers and lists."""

import json
from collections.abc import Mapping


def document(tables: Mapping[str, Mapping[str, object]]) -> str:
    """Each table under its heading, such as `[source]`; the top one's is empty. None and empty tables are left out."""
    blocks = (
        [heading, *(line(key, value) for key, value in values.items() if value is not None)]
        for heading, values in tables.items()
        if values
    )
    return "\n\n".join("\n".join(block).strip() for block in blocks) + "\n"


def line(key: str, value: object) -> str:
    return f"{key} = {literal(value)}"


def literal(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for the one control character that it leaves bare."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
