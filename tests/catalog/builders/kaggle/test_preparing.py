import io
import json
import shutil
import tomllib

import polars as pl
import pytest

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.kaggle import steps
from mlproctor_catalog.builders.kaggle.selection import matches
from mlproctor_catalog.builders.kaggle.store import CompetitionStore
from mlproctor_catalog.builders.kaggle.unpacking import walk
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.folder import load
from mlproctor_catalog.official import official_task, official_tasks
from mlproctor_catalog.official.preparation_record import Choices, problems, read_record
from tests.catalog.builders.kaggle.material import (
    LEAF,
    SPOOKY,
    accuracies,
    dojo_file,
    leaf_files,
    losses,
    platform_of,
)
from tests.support.files import zipped
from tests.support.kaggle import Contest
from tests.support.service import proctor

SALES = official_task("rossmann-store-sales")
TABLES = {"train.csv": "Id,x,y\n1,2,3\n2,3,5\n", "test.csv": "Id,x\n007,2\n8,1\n"}
SAMPLE = "Id,y\n007,0\n8,0\n"


@pytest.fixture
def prepare(store, tmp_path):
    """With everything on disk. Gives the folder."""

    def run(files, task=SALES, **choices):
        (archive := tmp_path / "data.zip").write_bytes(zipped(files))
        board = dojo_file(
            tmp_path / "board.csv", losses() if task.metric_direction == "lower" else accuracies()
        )
        steps.prepare(store, task, None, steps.Request(archive, board, Choices(**choices)))
        return store.folder(task.id)

    return run


@pytest.fixture
def confirmed(prepare, store):
    folder = prepare(leaf_files(), LEAF)
    steps.confirm(store, LEAF, "operator", sign_off_board=True)
    return folder


def contents(folder):
    return {path: (folder / path).read_bytes() for path in walk(folder)}


def test_a_task_is_admitted_only_once_its_brief_is_confirmed_and_its_doubted_board_signed_off(prepare, store):
    folder = prepare(leaf_files(), LEAF)
    assert ["not confirmed" in each or "sign-off" in each for each in admit(folder).problems] == [True, True]
    steps.confirm(store, LEAF, "operator", sign_off_board=False)
    (left,) = admit(folder).problems
    assert "--sign-off-board" in left
    steps.confirm(store, LEAF, "operator", sign_off_board=True)
    assert admit(folder).problems == ()


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("brief.md", "leaf", "petal", "edited after it was confirmed"),
        ("data/train.csv", "Acer", "Alnus", "changed since it was prepared in 1 file (data/train.csv)"),
        ("private/reference.csv", "0.01137", "0.01138", "not the board that was frozen"),
        ("task.toml", "score_decimals = 5", "score_decimals = 2", "score_decimals is 2"),
        ("task.toml", '"private"', '"public"', "score_field is 'public'"),
        ("private/preparation.json", '"format": 1', '"format": ', "is damaged"),
    ],
)
def test_a_change_after_the_confirmation_is_found(confirmed, name, old, new, reason):
    assert problems(confirmed) == []
    (confirmed / name).write_text((confirmed / name).read_text().replace(old, new))
    (found,) = problems(confirmed)
    assert reason in found


def test_a_brief_that_names_the_source_cannot_be_confirmed(confirmed, store):
    (confirmed / "brief.md").write_text("This is Leaf Classification.\n")
    with pytest.raises(TaskError, match="gives away"):
        steps.confirm(store, LEAF, "operator", sign_off_board=False)


def test_preparing_again_gives_the_same_task_and_keeps_what_the_operator_added(confirmed, store):
    (confirmed / "brief.md").write_text((confirmed / "brief.md").read_text() + "\nMind the margins.\n")
    (confirmed / "starter").mkdir()
    (confirmed / "starter/hint.txt").write_text("Look first.")
    steps.confirm(store, LEAF, "operator", sign_off_board=False)
    before = load(confirmed).task
    assert steps.prepare(store, LEAF, None, steps.Request())[1] is False
    (confirmed / "data/test.csv").unlink()
    assert steps.prepare(store, LEAF, None, steps.Request(again=True))[1] is True
    assert (load(confirmed).task, problems(confirmed)) == (before, [])

    steps.prepare(store, LEAF, None, steps.Request(choices=Choices(deny=("images",))))
    assert "not confirmed" in problems(confirmed)[0]
    (kept,) = confirmed.glob("private/*-brief.md")
    assert kept.read_text() == before.brief


def test_a_new_board_leaves_the_data_alone_and_needs_a_new_sign_off(confirmed, store, tmp_path):
    data = (confirmed / "data").stat().st_ino
    steps.freeze(store, LEAF, None, dojo_file(tmp_path / "new.csv", [n / 100 for n in range(1, 34)]))
    snapshot = load(confirmed).task.snapshot
    assert (len(snapshot["rows"]), snapshot["score_decimals"], (confirmed / "data").stat().st_ino) == (
        33,
        2,
        data,
    )
    (left,) = problems(confirmed)
    assert "sign-off" in left


def test_a_failure_or_a_kill_leaves_the_earlier_folder_whole(confirmed, prepare, store):
    before = contents(confirmed)
    with pytest.raises(TaskError, match="no sample submission"):
        prepare(TABLES, LEAF)
    assert contents(confirmed) == before
    # As a process leaves it that dies between the two renames.
    (scratch := store.root / ".work" / LEAF.id).mkdir()
    confirmed.rename(scratch / "replaced")
    assert steps.prepare(store, LEAF, None, steps.Request())[1] is False
    assert (contents(confirmed), scratch.exists()) == (before, False)


def test_neither_a_strangers_folder_nor_a_task_in_hand_is_touched(prepare, store):
    with store.working_on(SALES.id), pytest.raises(TaskError, match="another command"):
        prepare(TABLES)
    store.folder(SALES.id).mkdir()
    (store.folder(SALES.id) / "mine.txt").write_text("x")
    with pytest.raises(TaskError, match="will not replace it"):
        prepare(TABLES)


def test_an_opaque_id_is_stable_for_one_operator_and_differs_for_another(confirmed, prepare, tmp_path):
    first = read_record(confirmed).task
    shutil.rmtree(confirmed)
    assert (
        load(prepare(leaf_files(), LEAF)).task.id
        == first
        != CompetitionStore(tmp_path / "other").opaque_id(LEAF.id)
    )


def parquet(text):
    pl.read_csv(text.encode(), infer_schema=False).write_parquet(content := io.BytesIO())
    return content.getvalue()


SAMPLES = {
    "sampleSubmission.csv": SAMPLE,
    "SampleSubmission.csv.zip": zipped({"SampleSubmission.csv": SAMPLE}),
    "sampleEntry.csv": "Id,y\n007,0\n8,0.93\n",
    "example_test_files/sample_submission.csv": SAMPLE,
    "submission_format.csv": SAMPLE.replace(",", ";").encode("utf-16"),
    "sample_submission.parquet": parquet(SAMPLE),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_of_any_name_becomes_the_plain_one_and_holds_no_models_predictions(prepare, name):
    folder = prepare(TABLES | {name: SAMPLES[name]})
    assert walk(folder / "data") == ["sample_submission.csv", "test.csv", "train.csv"]
    assert (folder / "data/sample_submission.csv").read_text() == SAMPLE
    spec = load(folder).task.spec
    assert (spec.id_column, spec.target_columns) == ("Id", ("y",))


def test_where_the_sample_is_missing_or_in_doubt_the_operator_is_told_what_to_supply(prepare, tmp_path):
    with pytest.raises(TaskError, match=r"header .* a row for each test id.* --sample FILE"):
        prepare(TABLES)
    (tmp_path / "mine.csv").write_text(SAMPLE)
    assert (
        prepare(TABLES, sample=str(tmp_path / "mine.csv")) / "data/sample_submission.csv"
    ).read_text() == SAMPLE

    two = TABLES | {"sample_submission_1.csv": "Id,y\n1,0\n", "sample_submission_2.csv": "y,key\n0,a\n0,b\n"}
    with pytest.raises(TaskError, match=r"several .* --sample NAME"):
        prepare(two, SPOOKY)
    with pytest.raises(TaskError, match="--id-column"):
        prepare(two, SPOOKY, sample="sample_submission_2.csv")
    folder = prepare(two, SPOOKY, sample="sample_submission_2.csv", id_column="key")
    assert walk(folder / "data") == ["sample_submission.csv", "test.csv", "train.csv"]


def test_agents_get_no_labels_and_no_name_or_document_that_tells_the_source(prepare):
    files = TABLES | {
        "sample_submission.csv": SAMPLE,
        "test_labels.csv.zip": zipped({"plain.csv": "Id,y\n007,4\n"}),
        "more.zip": zipped({"a/Solution.csv": "Id,y\n007,4\n", "a/fine.csv": "a\n1\n"}),
        "late.zip": zipped({"post_competition/truth.csv": "Id,y\n007,4\n"}),
        "README.txt": "Welcome to Kaggle.",
        "guide.pdf": "%PDF",
        "data_description.txt": "x is a count.",
        "rossmann_extra/RossmannStores.csv": "a\n1\n",
        "kaggle_train.csv": "a\n2\n",
    }
    folder = prepare({f"wrapper/{name}": content for name, content in files.items()}, allow=("*",))
    kept = [
        "data_description.txt",
        "extra/Stores.csv",
        "more/a/fine.csv",
        "sample_submission.csv",
        "test.csv",
    ]
    assert walk(folder / "data") == [*kept, "train.csv", "train_2.csv"]
    assert (folder / "data/train.csv").read_text() == TABLES["train.csv"]
    assert source_scan.findings(load(folder).task) == []
    assert "test_labels.csv.zip" in "".join(read_record(folder).notes)


def test_what_is_not_recognised_is_held_back_and_listed_until_the_operator_allows_it(prepare):
    known = TABLES | {"sample_submission.csv": SAMPLE, "store.csv": "a\n1\n", "test/7.png": "x"}
    labels = ["truth.csv", "test_with_y.csv", "test.csv.bak", "test/key.csv", "train_and_test.csv"]
    files = known | dict.fromkeys([*labels, *(f"aerial/{n}.png" for n in range(20))], "Id,y\n007,4\n")
    folder = prepare(files)
    assert walk(folder / "data") == sorted(known)
    note = read_record(folder).notes[0]
    assert [name for name in ("aerial/ (20 files)", "--allow", *labels) if name not in note] == []
    listed = (folder / "private/withheld.txt").read_text().splitlines()
    assert listed == [f"unknown\t{path}" for path in sorted(files.keys() - known.keys())]
    prepare(files, allow=("aerial/1.png",))
    assert walk(prepare(files, allow=("aerial/2.png",)) / "data") == sorted(
        [*known, "aerial/1.png", "aerial/2.png"]
    )
    assert walk(prepare(files, allow=("",)) / "data") == sorted(known)


def test_the_allowlists_name_the_tables_that_a_task_is_derived_from_and_no_stranger():
    for task in official_tasks():
        needed = filter(None, [task.derive.train, task.derive.test, *task.derive.join])
        assert [name for name in needed if not matches(name, task.allow)] == []
        assert [name for name in ("key.csv", "test/key.csv", "test_y.csv") if matches(name, task.allow)] == []


def test_a_sample_that_holds_class_names_as_predictions_is_made_constant_too(prepare):
    folder = prepare(TABLES | {"best_submission.csv": "Id,y\n007,greek\n8,thai\n"})
    assert (folder / "data/sample_submission.csv").read_text() == "Id,y\n007,greek\n8,greek\n"


@pytest.mark.parametrize(
    ("slug", "train", "sample", "options"),
    [
        ("AI4Code", "id,cell_order\na,x y\nb,q p\n", "id,cell_order\nc,m n\nd,u v\n", {"orderings": True}),
        (
            "champs-scalar-coupling",
            "id,type,y\n1,a,0.5\n2,b,3\n",
            "id,y\n3,0\n4,0\n",
            {"group_column": "type"},
        ),
        (
            "sartorius-cell-instance-segmentation",
            "id,annotation\na,1 2\na,5 2\n",
            "id,predicted\nc,\nd,\n",
            {"free_rows": True},
        ),
        (
            "feedback-prize-2021",
            "id,predictionstring\na,1 2\na,5 6\n",
            "id,class,predictionstring\nc,,\nd,,\n",
            {"free_rows": True},
        ),
    ],
)
def test_a_task_with_an_unusual_submission_gets_its_options_and_is_admitted(
    prepare, store, slug, train, sample, options
):
    task = official_task(slug)
    folder = prepare({"train.csv": train, "sample_submission.csv": sample}, task)
    steps.confirm(store, task, "operator", sign_off_board=True)
    assert (load(folder).task.spec.metric_options, admit(folder).problems) == (options, ())


def test_a_task_whose_interface_no_script_can_meet_is_not_admitted(prepare, store):
    task = official_task("optiver-trading-at-the-close")
    folder = prepare(TABLES | {"sample_submission.csv": SAMPLE, "revealed.csv": "y\n1\n"}, task)
    assert "read what was withheld" in steps.confirm(store, task, "operator", sign_off_board=True).notes[-1]
    (problem,) = admit(folder).problems
    assert "interface" in problem


def test_the_brief_describes_the_files_and_columns_that_are_really_there(prepare):
    files = leaf_files() | {
        "odd.csv": 'a|b,day,site\n1.5,2020-01-02,Kaggle\n,2019-12-31,Kaggle\n-2,2020-03-04,"x\ny"\n',
        "records.json": json.dumps([{"id": n, "bands": [1, 2]} for n in range(3)]),
        "indexed.csv": ",z\n0,a\n",
        "broken.parquet": "no table",
        **{f"scans/case{n}/day{n}/slice.png": "x" for n in range(20)},
    }
    brief = (prepare(files, LEAF, allow=("*",)) / "brief.md").read_text()
    assert brief.startswith(LEAF.brief.strip())
    for line in (
        "- `train.csv`: 30 rows and 10 columns",
        "- `images/*.jpg`: 42 files",
        "- `scans/*/*/*.png`: 20 files",
        "- `records.json`: a JSON list of 3 records",
        "- `broken.parquet`: 8 bytes",
        "| `(no name)` | integer |",
        "| `bands` | list | none |  |",
        "| `id` | integer | none | 1 to 30, 30 distinct |",
        "| `species` | text | none | `Acer`, `Betula`, `Quercus` |",
        "| `margin1` to `margin8` (8 columns) | number | none | 0 to 1 |",
        "Those of `train.csv`, without `species`.",
        "| `a\\|b` | number | 33% | -2 to 1.5 |",
        "| `day` | date | none | 2019-12-31 to 2020-03-04 |",
        "| `site` | text | none | 2 distinct |",
        "`id`, then `Acer`, `Betula`, `Quercus`. It needs one row for each of the sample's 12 ids.",
    ):
        assert line in brief


def test_typed_columns_are_described_whatever_their_type(prepare):
    narrow = {f"f{n}": pl.Series([n, 2], dtype=pl.Int8) for n in range(1, 5)}
    typed = pl.DataFrame(narrow | {"f5": [1, 70_000], "wait": pl.Series([1, 2]).cast(pl.Duration)})
    typed.write_parquet(content := io.BytesIO())
    brief = (
        prepare({"train.parquet": content.getvalue(), "submission.csv": SAMPLE}) / "brief.md"
    ).read_text()
    assert "| `f1` to `f5` (5 columns) | integer | none | 1 to 70000, 5 distinct |" in brief
    assert "| `wait` | duration | none |  |" in brief


def test_a_sample_from_a_spreadsheet_gets_decimal_points_and_may_not_end_in_totals(prepare):
    folder = prepare(TABLES | {"sample_submission.csv": "Id;y\r\n007;0,5\r\n8;0,5\r\n"})
    assert (folder / "data/sample_submission.csv").read_text() == "Id,y\n007,0.5\n8,0.5\n"
    with pytest.raises(TaskError, match="a row of totals"):
        prepare(TABLES | {"sample_submission.csv": SAMPLE + "Total,0\n"})


def test_a_kind_that_differs_from_the_catalogs_is_refused_until_the_operator_takes_it(kaggle, store):
    kaggle.competitions.add(LEAF.id, leaf_files(), losses(), Contest(code=True))
    with pytest.raises(TaskError, match="--kind code"):
        steps.prepare(store, LEAF, platform_of(kaggle), steps.Request())
    steps.prepare(store, LEAF, platform_of(kaggle), steps.Request(choices=Choices(kind="code")))
    task = load(store.folder(LEAF.id)).task
    assert (task.kind, task.artifact_path) == ("code", "submission.zip")
    assert "inference.py" in task.brief
    assert "predictions as one CSV" not in task.brief


def test_one_tasks_failure_does_not_stop_the_rest_of_a_tier(tmp_path):
    for task in (LEAF, SPOOKY, SALES):
        dojo_file(tmp_path / "boards" / f"{task.id}.csv", losses())
        (tmp_path / f"{task.id}.zip").write_bytes(zipped(leaf_files())[: 99 if task is SALES else None])
    places = ("--archive", tmp_path, "--board", tmp_path / "boards", "--dir", tmp_path / "official")
    done = proctor("task", "prepare", "easy", *places, "--json")
    outcomes = {outcome["id"]: outcome for outcome in json.loads(done.stdout)}
    assert (done.returncode, len(outcomes)) == (2, 20)
    assert {slug for slug, outcome in outcomes.items() if outcome["state"] == "prepared"} == {
        LEAF.id,
        SPOOKY.id,
    }
    assert f"{SALES.id}: {tmp_path / SALES.id}.zip is damaged" in done.stderr
    settings = tomllib.loads((tmp_path / "official" / LEAF.id / "task.toml").read_text())
    assert settings["id"] == outcomes[LEAF.id]["task"] != outcomes[SPOOKY.id]["task"]
