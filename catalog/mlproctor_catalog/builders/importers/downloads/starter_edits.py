"""Small changes to a starter that would download its data, so that it reads what the task gives it."""

from collections.abc import Mapping

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.outcome import Need


def edit_starter(conversion: Conversion, name: str, changes: Mapping[str, str], why: str) -> None:
    """Each key must be in the file, since a starter that is changed by half would fail only in a run."""
    text = files.text_of(conversion.starter / name)
    for old, new in changes.items():
        if old not in text:
            conversion.stop(
                Need.FILE,
                f"its {name} has no `{old}`, which importing must change",
                "use a checkout in which that file is as it was published",
            )
        text = text.replace(old, new)
    (conversion.starter / name).write_text(text, encoding="utf-8")
    conversion.note(f"starter/{name} is changed: {why}.")
