"""Admission where a platform holds the labels, so that there are no answers to search for."""

import json

import pytest

from mlproctor_catalog.admission.admit import admit


def labelled(toy):
    return [(at, y) for at, _, y in toy.test]


def twin_column(toy):
    toy.table("data/train.csv", "id,x,y,z", [(*row, row[2]) for row in toy.train])
    toy.table("data/test.csv", "id,x,z", toy.test)


LEAKS = {
    "test.csv: column 'y'": lambda toy: toy.table("data/test.csv", "id,x,y", toy.test),
    "test.csv: column 'harmless'": lambda toy: toy.table("data/test.csv", "id,x,harmless", toy.test),
    "test.csv: column 'z' repeats the target": twin_column,
    "extra.csv: column 'Y'": lambda toy: toy.table("data/extra.csv", "ID,Y", labelled(toy)[::-1]),
    "extra.csv: column 'v'": lambda toy: toy.table("data/extra.csv", "k,v", labelled(toy)),
    "bare.csv: column 'y'": lambda toy: toy.table("data/bare.csv", "y", [row[2:] for row in toy.test]),
    "train.csv: column 'y'": lambda toy: toy.table("data/train.csv", "id,x,y", toy.train + toy.test),
    "more.json: column 'y'": lambda toy: toy.write(
        "data/more.json", json.dumps([{"id": at, "y": y} for at, y in labelled(toy)])
    ),
    "test_labels.csv has a name that suggests test labels": lambda toy: toy.table(
        "data/test_labels.csv", "a,b", [(1, 2), (3, 4)]
    ),
    "y_test.pkl has a name that suggests test labels": lambda toy: toy.write(
        "data/y_test.pkl", bytes(range(256))
    ),
}


@pytest.mark.parametrize("named", LEAKS)
@pytest.mark.usefixtures("checks_alone")
def test_labels_among_the_public_files_are_found_without_the_answers(official, named):
    LEAKS[named](official)
    report = admit(official.root)
    assert not report.admitted
    assert f"data/{named}" in "\n".join(report.problems)


def test_a_file_that_names_each_test_rows_class_is_found_where_classes_are_columns(official):
    settings = official.root / "task.toml"
    settings.write_text(settings.read_text().replace('["y"]', '["oak", "elm"]').replace("rmse", "log_loss"))
    official.table("data/sample_submission.csv", "id,oak,elm", [(at, 0.5, 0.5) for at, *_ in official.test])
    for name, rows in (("train", official.train), ("extra", official.test)):
        assert admit(official.root).admitted
        official.table(f"data/{name}.csv", "id,tree", [(at, ["oak", "elm"][y > 9]) for at, _, y in rows])
    report = admit(official.root)
    assert "data/extra.csv: column 'tree'" in report.problems[0]
    assert "training mean" in [probe.name for probe in report.unsettled]


HARMLESS = {
    "an empty target column": lambda toy: toy.table(
        "data/test.csv", "id,x,y", [(*r[:2], "") for r in toy.test]
    ),
    "training ids that are the test's too": lambda toy: toy.table(
        "data/train.csv", "id,x,y", [(at + 60, x, y) for at, x, y in toy.train]
    ),
    "a column of the test's own": lambda toy: toy.table(
        "data/test.csv", "id,x,size", [(at, x, 500 + at) for at, x, _ in toy.test]
    ),
    "a random sample, and its copy": lambda toy: [
        toy.table(f"data/{name}.csv", "id,y", [(at, at % 7) for at, *_ in toy.test])
        for name in ("sample_submission", "sampleEntry")
    ],
}


@pytest.mark.parametrize("form", HARMLESS)
def test_what_only_resembles_a_leak_is_admitted(official, form):
    HARMLESS[form](official)
    assert admit(official.root).problems == ()


@pytest.mark.usefixtures("checks_alone")
def test_a_board_written_by_hand_must_be_sorted_and_is_remarked_on(official):
    official.board(range(20, 0, -1))
    report = admit(official.root)
    assert "not sorted best first" in report.problems[0]
    assert "nothing shows that it is the whole, final private board" in report.warnings[0]
    assert "one page" in report.warnings[1]


def test_a_damaged_preparation_record_or_ledger_refuses_the_task(official):
    official.write("private/preparation.json", "{}")
    official.write("private/probes.json", '{"probes": [{"stage": "scored"}]}')
    record, probes = admit(official.root).problems
    assert "private/preparation.json is damaged" in record
    assert "private/probes.json cannot be read" in probes


def test_only_the_official_track_may_name_a_metric_that_we_lack(toy):
    toy.settings(metric="their_own")
    assert "unknown metric" in admit(toy.root).problems[0]
    toy.make_official()
    toy.settings('track = "official"', tables=toy.SOURCE, metric="their_own")
    report = admit(toy.root)
    found = {probe.name: probe.outcome for probe in report.admission.probes}
    assert report.admitted
    assert (found["missing id"], found["NaN"], found["training mean"]) == ("refused", "not_run", "not_run")
