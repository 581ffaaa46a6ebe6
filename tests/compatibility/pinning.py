"""Pins what the manual shows, as one fact to a line. `make pins` adds new facts, and refuses to break old ones."""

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
PROCEDURE = """\
These changes would break a program that follows the manual. To make one on purpose:
  1. edit tests/compatibility/pins: delete each line that is gone, and add each new demand;
  2. add an upgrade step to CHANGELOG.md, which tells users what to change;
  3. run `make pins`."""


def pinned(folder, name):
    return set((folder / f"{name}.txt").read_text().splitlines())


def refresh(folder, interfaces):
    current = {name: lines(facts()) for name, facts in interfaces.items()}
    if broken := [line for name, new in current.items() for line in breaks(pinned(folder, name), new)]:
        sys.exit("\n".join([PROCEDURE, *broken, "Nothing was pinned."]))
    for name, new in current.items():
        print(f"{name}: {len(new)} facts, {len(new - pinned(folder, name))} of them new")
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(new)))


if __name__ == "__main__":
    refresh(PINS, INTERFACES)
