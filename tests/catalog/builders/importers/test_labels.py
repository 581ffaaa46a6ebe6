"""No form of the answers stays with the agent, and what is no secret does."""

import pytest

from mlproctor_catalog.builders.importers.conversion import Conversion, Draft, Options
from mlproctor_catalog.builders.importers.files import files_in
from mlproctor_catalog.builders.importers.hiding.labels import withhold_copies
from mlproctor_catalog.builders.importers.outcome import ImportResult, Status
from mlproctor_catalog.format.benchmark import BenchmarkName
from mlproctor_scoring.spec import Direction
from tests.catalog.builders.importers import checkouts
from tests.catalog.builders.importers.checkouts import JOINING_GRADER, LABELS, lay, table, write_zip

WEIGHED = "PlumId,weight,ripe\n" + "".join(f"{100 + at},{at},{x}\n" for at, x in enumerate(LABELS))
HARMLESS = {
    "test.csv": table(range(10), "weight"),
    "train.csv": table([1, *LABELS], ids=range(11)),
    "sample_submission.csv": table([0] * 10),
}


def withheld(tmp_path, answers, public):
    outcome = ImportResult(BenchmarkName.MLGYM, "plums", "plums")
    conversion = Conversion(tmp_path, True, Options(), None, outcome, tmp_path)
    lay(conversion.data, public)
    labels = [lay(conversion.original, {"answer.csv": answers}) / "answer.csv"]
    withhold_copies(conversion, Draft("accuracy", Direction.HIGHER, "", {}, {}, labels=labels))
    left = files_in(conversion.data)
    return {file.relative_to(conversion.data).as_posix(): file.read_text() for file in left}, outcome


@pytest.mark.parametrize("answers", [table(LABELS), WEIGHED], ids=["bare", "with features"])
@pytest.mark.parametrize("sampled", [True, False])
def test_a_longer_table_a_renamed_column_a_tsv_and_a_zip_are_withheld(tmp_path, answers, sampled):
    harmless = {name: text for name, text in HARMLESS.items() if sampled or "sample" not in name}
    leaking = {
        "all.csv": table([1, 0, 0, *LABELS], ids=range(97, 110)),
        "renamed.csv": table(LABELS, "verdict"),
        "copy.tsv": table(LABELS).replace(",", "\t"),
    }
    write_zip(tmp_path / "task/data/extra.zip", {"deep/a.csv": table(LABELS)})
    left, outcome = withheld(tmp_path, answers, harmless | leaking)
    assert left == harmless
    assert {move.file for move in outcome.moved} == {f"data/{name}" for name in (*leaking, "extra.zip")}
    assert "data/all.csv: column 'ripe' holds the labels for 'ripe' in 10 of 10" in outcome.notes[0]


@pytest.mark.parametrize("folder", ["", "examples/"])
def test_a_second_key_that_the_sample_shares_with_the_answers_is_no_secret(tmp_path, folder):
    def rows(labels):
        return "PlumId,ripe,month\n" + "".join(f"{100 + at},{x},{at}\n" for at, x in enumerate(labels))

    public = {f"{folder}sample_submission.csv": rows([0] * 10), "visits.csv": table(range(10), "month")}
    assert withheld(tmp_path, rows(LABELS), public)[0] == public


def test_a_labelled_test_table_that_the_starter_names_loses_its_labels(bring, grade, tmp_path, out):
    source = checkouts.mlgym_table(tmp_path / "gym", JOINING_GRADER.replace("answer.csv", "test.csv"))
    data = lay(tmp_path / "gym/data/plums/data", {"test.csv": WEIGHED})
    (data / "answer.csv").unlink()
    outcome = bring("mlgym", source)
    assert outcome.status is Status.IMPORTED, outcome.missing
    assert {file.name: file.read_text() for file in (out / "data").iterdir()} == {
        "test.csv": table(range(10), "weight"),
        "sample_submission.csv": table([0] * 10),
    }
    assert grade(table([1] * 10)).raw_score == "0.6"


def test_what_the_grader_reads_stays_only_if_it_is_seen_to_hold_no_labels(bring, tmp_path, out):
    grader = JOINING_GRADER + "    open('data/test.csv'), open('data/key.bin')\n"
    source = checkouts.mlgym_table(tmp_path / "gym", grader, description="Use test.csv and key.bin.")
    (tmp_path / "gym/data/plums/data/key.bin").write_bytes(bytes(LABELS))
    outcome = bring("mlgym", source)
    assert sorted(file.name for file in (out / "data").iterdir()) == ["sample_submission.csv", "test.csv"]
    assert any("copy it back from private/grader/original/data/key.bin" in note for note in outcome.notes)


def test_mlagentbench_keeps_no_labels_that_its_grader_reads_from_the_workspace(bring, tmp_path, out):
    folder = checkouts.mlagentbench(tmp_path / "bench", scripts_prepare=None)
    grader = folder / "scripts/eval.py"
    grader.write_text(grader.read_text().replace('"answer.csv"', '"../env/test.csv"'))
    prices = {"env/test.csv": table([3, 1, 2], "price"), "env/sample_submission.csv": table([0] * 3, "price")}
    lay(folder, prices)
    outcome = bring("mlagentbench", folder)
    assert outcome.status is Status.IMPORTED, outcome.missing
    assert (out / "data/test.csv").read_text() == "PlumId\n100\n101\n102\n"
