from hypothesis import example
from hypothesis import strategies as st

from mlproctor_catalog.admission.source_scan import Reading, scan_text
from mlproctor_catalog.format.task import Source
from tests.fuzz.fuzzing import fuzz


@example(before="ẞẞẞẞ İİİİ", after="")
@fuzz(75, before=st.text(), after=st.text())
def test_no_surrounding_text_hides_a_name(before, after):
    text, source = f"{before} Toy Prices {after}", Source(names=("toy prices",))
    assert any("toy prices" in finding for finding in scan_text("brief.md", text, source, Reading.PROSE))
