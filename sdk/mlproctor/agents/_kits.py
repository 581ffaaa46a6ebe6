"""A kit: the prompt, skills and code that an agent brings to every task."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mlproctor import BadArgument, training
from mlproctor.tools._lines import decode

_PARTS = ("prompt.md", "skills", "code")


@dataclass(frozen=True)
class Kit:
    prompt: str = ""
    skills: dict[str, str] = field(default_factory=dict)
    """By file name."""
    code: dict[str, bytes] = field(default_factory=dict)
    """By path in `/work`."""

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read `prompt.md`, `skills/*.md` and `code/**`. Hidden files, such as `.env`, are left out."""
        root = Path(folder).expanduser()
        if not root.is_dir():
            raise BadArgument(f"the kit {root} is not a folder")
        held = training.Kit.read(root).files
        files = {name: file.content for name, file in held.items() if name.partition("/")[0] in _PARTS}
        if held and not files:
            raise BadArgument(f"{root} is not a kit: it has none of prompt.md, skills/ and code/")
        for name in files:
            is_skill = name.startswith("skills/") and name.count("/") == 1 and name.endswith(".md")
            if not (is_skill or name == "prompt.md" or name.startswith("code/")):
                raise BadArgument(
                    f"{root / name} would go unused: a kit has prompt.md, skills/*.md and code/**"
                )
        return cls(
            _text(root / "prompt.md", files.pop("prompt.md", b"")),
            {name[7:]: _text(root / name, files[name]) for name in files if name.startswith("skills/")},
            {name[5:]: files[name] for name in files if name.startswith("code/")},
        )

    def instructions(self) -> str:
        """What it adds to a system prompt."""
        parts = [self.prompt, *(f"# Skill: {name[:-3]}\n\n{text}" for name, text in self.skills.items())]
        if self.code:
            parts.append(f"Your kit has put these files into /work: {', '.join(list(self.code)[:50])}.")
        return "\n\n".join(filter(None, parts))

    def files(self) -> dict[str, bytes]:
        """What it puts into `/work`."""
        return {f"skills/{name}": f"{text}\n".encode() for name, text in self.skills.items()} | self.code


def _text(path: Path, content: bytes) -> str:
    text = decode(content)
    if text is None:
        raise BadArgument(f"the kit's {path} is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()
