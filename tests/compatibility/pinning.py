"""Pins the public interfaces, as one fact to a line. `make pins` adds new facts, and refuses to break old ones."""

import sys
from pathlib import Path

from tests.compatibility import command_facts, http_facts, python_facts, setting_facts, tool_facts
from tests.compatibility.breaking import breaks, lines

PINS = Path(__file__).with_name("pins")
INTERFACES = {
    "http": http_facts.current,
    "commands": command_facts.current,
    "python": python_facts.current,
    "settings": setting_facts.current,
    "tools": tool_facts.current,
}


def pinned(folder, name):
    return set((folder / f"{name}.txt").read_text().splitlines())


def refresh(folder, interfaces):
    current = {name: lines(facts()) for name, facts in interfaces.items()}
    if broken := [line for name, new in current.items() for line in breaks(pinned(folder, name), new)]:
        sys.exit("\n".join(["These changes would break callers, so nothing was pinned:", *broken]))
    for name, new in current.items():
        print(f"{name}: {len(new)} facts, {len(new - pinned(folder, name))} of them new")
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(new)))


if __name__ == "__main__":
    refresh(PINS, INTERFACES)
