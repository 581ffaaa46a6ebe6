import pytest

from mlproctor_catalog.admission.source_scan import Reading, scan_text
from mlproctor_catalog.builders.importers.hiding.scrubbing import scrub
from mlproctor_catalog.format.task import Source

SOURCE = Source(names=("Orchard Cup", "plums"))


@pytest.mark.parametrize(
    ("text", "reading", "expected"),
    [
        ("Kagglers won the orchard-cup.", Reading.PROSE, "withheldrs won the withheld."),
        (
            "See [this](https://example.org/a) ![x](/b.png) or example.com.",
            Reading.PROSE,
            "See this  or withheld.",
        ),
        ("On Kaggle: event-driven data, lucid.", Reading.PROSE, "On withheld: event-driven data, lucid."),
        ("Keep\nKäggle goes\nKeep", Reading.PROSE, "Keep\nKeep"),
        (
            "plums_df = self.net.com(x)  # https://example.org/x",
            Reading.CODE,
            "withheld_df = self.net.com(x)  # withheld",
        ),
    ],
)
def test_only_what_gives_the_source_away_is_taken_out(text, reading, expected):
    assert scrub(text, SOURCE, reading) == expected
    assert not scan_text("", expected, SOURCE, reading)
