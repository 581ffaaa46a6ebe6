"""Take the source's names and addresses out of what an agent reads, by the rules that admission applies."""

import re
from pathlib import Path

from mlproctor_catalog.admission.source_scan import PLATFORMS, Reading, is_named_as_document, scan_text
from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.files import files_in, move
from mlproctor_catalog.format.task import Source
from mlproctor_catalog.format.text import MAX_TEXT_BYTES, peek_text

# A plain word, so that code and file names stay valid, and agree with each other and with the brief.
WITHHELD = "withheld"
_IMAGE = re.compile(r"!\[[^\]\n]*\]\([^)\n]*\)")
_LINK = re.compile(r"\[([^\]\n]*)\]\((?:\w+://|/|www\.)[^)\n]*\)")
_ADDRESS = re.compile(r"(?:doi:\s*)?[\w-]+[.:][^\s<>\"'`()\[\]{},]*[\w/]", re.IGNORECASE)


def scrub(text: str, source: Source, reading: Reading) -> str:
    def gives_away(words: str) -> bool:
        return bool(scan_text("", words, source, reading))

    if not gives_away(text):
        return text
    if reading is Reading.PROSE:
        text = _LINK.sub(r"\1", _IMAGE.sub("", text))

    def without_address(found: re.Match[str]) -> str:
        # What follows tells a call from a host.
        findings = scan_text("", found.string[found.start() : found.end() + 1], Source(), reading)
        return WITHHELD if any("the address" in finding for finding in findings) else found[0]

    def without_name(found: re.Match[str]) -> str:
        return f"{found[1]}{WITHHELD}{found[2]}" if gives_away(found[0]) else found[0]

    text = _ADDRESS.sub(without_address, text)
    for name in sorted((*source.names, *PLATFORMS), key=len, reverse=True):
        letters = r"[\W_]{0,3}".join(re.findall(r"[^\W_]", name))
        text = re.sub(rf"([^\W_]{{0,40}}?){letters}([^\W_]{{0,40}})", without_name, text, flags=re.IGNORECASE)
    # What is left is disguised, by accents or markup. Its line goes.
    while findings := scan_text("", text, source, reading):
        lines = text.split("\n")
        del lines[min(int(findings[0].split()[1]), len(lines)) - 1]
        text = "\n".join(lines)
    return text


def scrub_name(name: str, source: Source) -> str:
    return "/".join(part and (scrub(part, source, Reading.NAME) or WITHHELD) for part in name.split("/"))


def scrub_files(conversion: Conversion, source: Source) -> list[str]:
    """Rewrite and rename the public files that give the source away. Returns their old names."""
    changed = []
    for area in (conversion.starter, conversion.data):
        for file in files_in(area):
            name = file.relative_to(area).as_posix()
            if file.stat().st_size <= MAX_TEXT_BYTES and _is_read(name, area == conversion.starter):
                text = peek_text(file, MAX_TEXT_BYTES)
                if text and (clean := scrub(text, source, Reading.CODE)) != text:
                    file.write_text(clean, encoding="utf-8")
                    changed.append(f"{area.name}/{name}")
            if (new := scrub_name(name, source)) != name:
                if (area / new).exists():
                    raise OSError(
                        f"{name} gives the source away, and cannot be renamed to {new}, which already exists"
                    )
                move(file, area / new)
                changed.append(f"{area.name}/{name}")
    return list(dict.fromkeys(changed))


def _is_read(name: str, in_starter: bool) -> bool:
    """Documents and code. The data themselves may mention anything."""
    path = Path(name.lower())
    if in_starter:
        return path.suffix not in (".csv", ".tsv")
    return path.suffix in (".md", ".rst") or is_named_as_document(path)
