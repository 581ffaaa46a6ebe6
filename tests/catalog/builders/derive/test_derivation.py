import hashlib
import json

import numpy as np
import pandas as pd
import pytest

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.derive import boards, fitting, own_data
from mlproctor_catalog.builders.derive.cutting import cut
from mlproctor_catalog.builders.derive.making import derive
from mlproctor_catalog.builders.derive.parent import open_parent, with_hints
from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.starter import starter_folder
from mlproctor_catalog.errors import TaskError
from mlproctor_scoring import metrics, submission
from mlproctor_scoring.spec import SubmissionSpec
from tests.support.files import write_files
from tests.support.service import proctor

ROWS = 200
KINDS = ["ash", "elm", "oak"]


def table():
    """Sorted by class, as real tables often are."""
    random = np.random.RandomState(0)
    kind = np.arange(ROWS) * 3 // ROWS
    x = (kind + random.normal(0, 0.5, ROWS)).round(4)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS) + 1000,
            "x": x,
            "site": random.choice(list("abcdefghij"), ROWS),
            "day": (pd.Timestamp("2020-01-01") + pd.to_timedelta(random.randint(0, 50, ROWS), "D")).astype(
                str
            ),
            "kind": np.array(KINDS)[kind],
            "y": np.exp(x + random.normal(0, 0.1, ROWS)).round(4),
        }
    )


def make_parent(root, train, *, metric="rmse", targets=("y",), tested=("id", "x"), id_column="id", **more):
    """An official folder with no board. Its test rows are no table, so reading them would fail."""
    root = root / more.get("competition", "parent")
    files = {
        "task.toml": f"""id = "task-parent"\ntier = "easy"\ntrack = "official"\nmetric = "{metric}"
direction = "lower"\nmetric_options = {more.get("options", "{}")}
[submission]\nid_column = "{id_column}"\ntarget_columns = {json.dumps(list(targets))}
[source]\nplatform = "kaggle"\ncompetition = "{more.get("competition", "tree-contest")}"\nscore_field = "private"
""",
        "brief.md": "Trees were measured.\n",
        **({"data/train.csv": train.to_csv(index=False)} if train is not None else {}),
        **({"data/test.csv": ",".join(tested) + '\nSECRET,"unclosed\n'} if tested else {}),
        **{f"data/{name}": text for name, text in more.get("files", {}).items()},
    }
    return write_files(root, files)


def drafted(root, name="out", **choices):
    return derive(root, Recipe(**choices), root.parent / name, draft=True)


def sides(derived):
    names = ("data/train.csv", "data/test.csv", "private/answers.csv")
    return [pd.read_csv(derived.path / name) for name in names]


def public(derived):
    files = (path for path in (derived.path / "data").rglob("*") if path.is_file())
    return {path.relative_to(derived.path / "data").as_posix(): path.read_text() for path in files}


@pytest.mark.system
def test_the_command_derives_an_admitted_task_from_a_prepared_one(tmp_path):
    train = table().drop(columns="y").rename(columns={"kind": "species"})
    slug = "leaf-classification"
    make_parent(
        tmp_path,
        train,
        metric="multiclass_log_loss",
        targets=KINDS,
        tested=("id", "x", "site"),
        competition=slug,
    )
    done = proctor("task", "derive", slug, "--dir", tmp_path, "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    record = json.loads(done.stdout)
    folder = tmp_path / record["id"]
    report = admit(folder)
    assert (report.problems, report.admission.bypasses, report.folder.task.track) == ((), 0, "offline")
    assert slug in report.folder.task.source.names
    assert len(set(record["board"]["scores"].values())) >= 20
    assert (record["parent"], record["competition"]) == ("task-parent", slug)
    for root, hashes in ((folder, record["outputs"]), (tmp_path / slug, record["inputs"])):
        assert hashes
        assert hashes == {name: hashlib.sha256((root / name).read_bytes()).hexdigest() for name in hashes}
    answers = pd.read_csv(folder / "private/answers.csv", index_col="id")
    assert list(answers) == KINDS
    assert set(answers.sum()) <= {13, 14}
    assert list(pd.read_csv(folder / "data/test.csv")) == ["id", "x", "site"]


def test_one_table_becomes_a_task_named_after_it(tmp_path):
    """As a spreadsheet saves it, with no ids, and under a name that would mark a parent's test set."""
    source = tmp_path / "tree test.txt"
    table()[["x", "kind"]].to_csv(source, sep=";", decimal=",", encoding="utf-8-sig")
    (tmp_path / "NOTICE").write_text("of something else in the folder")
    options = ("--target", "kind", "--metric", "Accuracy", "--draft")
    done = proctor("task", "derive", source.name, *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "tree-test"
    assert 'id = "tree-test"' in (folder / "task.toml").read_text()
    assert "Background" not in (folder / "brief.md").read_text()
    assert not (folder / "NOTICE").exists()
    train, test, answers = (
        pd.read_csv(folder / name) for name in ("data/train.csv", "data/test.csv", "private/answers.csv")
    )
    assert (list(test), len(test)) == (["id", "x"], ROWS // 5)
    rows = pd.concat([train, test.merge(answers)])
    assert sorted(zip(rows.x, rows.kind, strict=True)) == sorted(zip(table().x, table().kind, strict=True))


@pytest.mark.parametrize(
    ("text", "choices", "cause"),
    [
        ("x,y\n1,2\n", {"target": None}, "--target COLUMN"),
        ("x,y\n1,2\n", {"metric": None}, "--metric with one of accuracy"),
        ("x,y\n1,2\n", {"target": "z"}, "no column 'z' for --target; it has 'x', 'y'"),
        ("x,ID\n1,2\n", {"target": "ID"}, "the label cannot be called 'ID'"),
        ("x,y\n1,2\n", {"join": ("more.csv",)}, "not of a table"),
        ("x,y\n1,2\nTotal,2\n", {}, "mine.csv has a row called 'Total'"),
        ("", {}, "mine.csv cannot be read"),
    ],
)
def test_a_table_that_gives_no_task_is_refused_by_its_own_name(tmp_path, text, choices, cause):
    (source := tmp_path / "mine.csv").write_text(text)
    with pytest.raises(TaskError, match=cause):
        own_data.derive(source, Recipe(**{"target": "y", "metric": "rmse"} | choices), tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("typed", "name"), [("RMSE", "rmse"), ("ROC-AUC", "roc_auc"), ("Log Loss", "log_loss")]
)
def test_a_metric_may_be_named_as_users_type_it(tmp_path, typed, name):
    derived = drafted(
        make_parent(tmp_path, table().assign(y=np.arange(ROWS) % 2), metric="mae"), metric=typed
    )
    assert f'metric = "{name}"' in (derived.path / "task.toml").read_text()


def test_a_misspelt_table_is_not_taken_for_an_official_task(tmp_path):
    done = proctor("task", "derive", "mien.csv", cwd=tmp_path)
    assert (done.returncode, "mien.csv does not exist" in done.stderr) == (2, True), done.stderr


def test_real_data_gives_a_board_of_varied_systems_that_passes_admission(tmp_path):
    derived = derive(starter_folder("concrete"), Recipe(fit_rows=200), tmp_path / "out")
    scores = {name: float(score) for name, score in derived.record.board.scores.items()}
    assert len(set(scores.values())) >= 25
    assert max(scores.values()) < sides(derived)[2].strength.std() * 1.05
    assert min(scores.values()) < 0.85 * scores["least-squares"]
    assert (derived.path / "NOTICE").is_file()


def test_the_same_seed_gives_the_same_task_and_another_seed_another(tmp_path):
    root = make_parent(tmp_path, table())
    one, again, other = (drafted(root, name, seed=seed) for name, seed in (("a", 1), ("b", 1), ("c", 2)))
    assert (one.record.task, public(one)) == (again.record.task, public(again))
    assert one.record.task != other.record.task
    assert set(sides(one)[1].x) != set(sides(other)[1].x)


def test_every_row_keeps_its_label_and_neither_id_nor_order_tells_it(tmp_path):
    derived = drafted(make_parent(tmp_path, table()))
    train, test, answers = sides(derived)
    whole = pd.concat([train, test.merge(answers)])
    assert sorted(zip(whole.x, whole.y, strict=True)) == sorted(zip(table().x, table().y, strict=True))
    assert abs(whole.id.corr(whole.y, method="spearman")) < 0.25
    assert (len(test), list(test), test.id.is_monotonic_increasing) == (40, ["id", "x"], True)
    assert derived.record.train_only_columns == ("site", "day", "kind")
    assert not any("SECRET" in text for text in public(derived).values())


def test_the_draw_of_ids_cannot_be_repeated_from_the_seed_alone(tmp_path):
    drawn = [
        pd.read_csv(drafted(make_parent(tmp_path / name, rows)).path / "private/rows.csv")
        .set_index("parent_id")
        .id
        for name, rows in (("a", table()), ("b", table().assign(y=table().y + 1)))
    ]
    assert (drawn[0].sort_index() == drawn[1].sort_index()).mean() < 0.1


def test_a_grouped_split_keeps_each_group_on_one_side(tmp_path):
    train, test, _ = sides(
        drafted(make_parent(tmp_path, table(), tested=("id", "site")), split="grouped", by="Site")
    )
    assert set(train.site).isdisjoint(test.site)
    assert 30 <= len(test) <= 50


@pytest.mark.parametrize("as_number", [False, True])
def test_a_chronological_split_tests_on_what_comes_strictly_later(tmp_path, as_number):
    rows = table().assign(day=np.arange(ROWS)[::-1] // 3) if as_number else table()
    train, test, _ = sides(
        drafted(make_parent(tmp_path, rows, tested=("id", "day")), split="chronological", by="day")
    )
    assert train.day.max() < test.day.min()
    assert 35 <= len(test) <= 45


def test_the_catalogs_hint_is_the_default_and_a_flag_overrides_it(tmp_path):
    hours = pd.date_range("2011-01-01", periods=ROWS, freq="h").astype(str)
    rows = table()[["x", "y"]].assign(datetime=hours, casual=1)
    root = make_parent(
        tmp_path, rows, id_column="datetime", tested=("datetime", "x"), competition="bike-sharing-demand"
    )
    assert list(sides(drafted(root))[1].datetime) == list(hours[160:])
    assert sides(drafted(root, "other", split="random"))[1].datetime.min() < hours[100]


def test_rows_of_one_example_stay_together_and_get_one_answer(tmp_path):
    rows = table().assign(id=np.arange(ROWS) // 2, kind=np.arange(ROWS) // 2 % 3).drop(columns="y")
    targets = ["Type_0", "Type_1", "Type_2"]
    train, test, answers = sides(drafted(make_parent(tmp_path, rows, metric="log_loss", targets=targets)))
    assert (len(test), len(answers), set(test.id)) == (40, 20, set(answers.id))
    assert set(train.id).isdisjoint(test.id)


def test_an_id_with_several_labels_becomes_a_group_and_votes_become_shares(tmp_path):
    rows = table()[["x"]].assign(id=np.arange(ROWS) // 4, a=np.arange(ROWS) % 4, b=1)
    train, test, answers = sides(drafted(make_parent(tmp_path, rows, metric="kl_divergence", targets="ab")))
    assert set(train.group).isdisjoint(test.group)
    assert sorted(set(answers.b.round(3))) == [0.25, 0.333, 0.5, 1]


def test_a_list_of_tags_becomes_a_column_for_each(tmp_path):
    rows = table()[["id", "x"]].assign(tags=["ash,oak", "elm"] * (ROWS // 2))
    answers = sides(drafted(make_parent(tmp_path, rows, metric="lwlrap", targets=KINDS)))[2]
    assert set(answers[KINDS].itertuples(index=False)) == {(1, 0, 1), (0, 1, 0)}


def test_a_side_table_is_joined_and_json_is_read(tmp_path):
    rows = table()[["id", "site", "y"]].assign(parts=[["salt", "é"]] * ROWS)
    files = {
        "train.json": rows.to_json(orient="records"),
        "test.json": '[{"id": 1, "site": "a", "parts": []}, SECRET',
        "sites.csv": "site;height\n" + "".join(f"{site};{at},5\n" for at, site in enumerate("abcdefghij")),
    }
    test = sides(drafted(make_parent(tmp_path, None, tested=(), files=files), join=("sites.csv",)))[1]
    assert list(test.height) == ["abcdefghij".index(site) + 0.5 for site in test.site]
    assert json.loads(test.parts[0]) == ["salt", "é"]


def test_files_go_with_their_rows_and_masks_only_with_the_training_rows(tmp_path):
    files = {
        f"train/{part}/{n}.png": f"{part} {n}" for n in table().id for part in ("images", "masks", "extra")
    }
    derived = drafted(make_parent(tmp_path, table(), files=files | {"test/images/1000.png": "SECRET"}))
    expected = {
        f"files/{row.id}/{part}/file.png": f"{part} {row.parent_id}"
        for row in pd.read_csv(derived.path / "private/rows.csv").itertuples()
        for part in (("images", "masks", "extra") if row.side == "train" else ("images",))
    }
    assert {name: text for name, text in public(derived).items() if "/" in name} == expected


@pytest.mark.parametrize("layout", ["train/{kind}/{n}.dcm", "train/{kind}.{n}.dcm"])
def test_classes_in_file_names_become_labels_and_leave_the_names(tmp_path, layout):
    files = {layout.format(kind=kind, n=n): f"{kind} {n}" for kind in ("cat", "dog") for n in range(60)}
    root = make_parent(tmp_path, None, metric="log_loss", tested=(), files=files | {"test/1.jpg": "SECRET"})
    derived = drafted(root)
    _, test, answers = sides(derived)
    texts = public(derived)
    assert [texts[path][:3] for path in test.file] == [("cat", "dog")[y] for y in answers.y]
    assert not any(kind in name + texts["test.csv"] for name in texts for kind in ("cat", "dog"))
    assert "1 stands for 'dog'" in (derived.path / "brief.md").read_text()
    with pytest.raises(TaskError, match=r"no features .* is in files.*--reference"):
        derive(root, Recipe(), tmp_path / "fitted")


def test_an_operators_submissions_or_scores_make_the_board(tmp_path):
    root = make_parent(tmp_path, table())
    answers = sides(drafted(root))[2]
    (tmp_path / "mine").mkdir()
    for n in range(1, 21):
        answers.assign(y=answers.y + n / 10).to_csv(tmp_path / f"mine/off-{n}.csv", index=False)
    board = derive(root, Recipe(), tmp_path / "a", reference=tmp_path / "mine").record.board
    assert {name: float(score) for name, score in board.scores.items()} == pytest.approx(
        {f"off-{n}": n / 10 for n in range(1, 21)}
    )
    (tmp_path / "weak.csv").write_text("id,score\n" + "".join(f"s{n},{1000 + n}\n" for n in range(20)))
    with pytest.raises(TaskError, match="fails admission"):
        derive(root, Recipe(), tmp_path / "b", reference=tmp_path / "weak.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "mine", "out", "parent", "weak.csv"]


def sentences():
    random = np.random.RandomState(0)
    return [" ".join([f"{kind}wood", *random.choice(list("pqrstuvw"), 4)]) + " tree" for kind in table().kind]


@pytest.mark.parametrize(
    ("metric", "options", "targets", "feature"),
    [
        ("rmsle", {}, ["y", "twice"], "x"),
        ("rmspe", {}, ["y"], "x"),
        ("mae", {}, ["y"], "when"),
        ("grouped_log_mae", {"group_column": "site"}, ["y"], "x"),
        ("accuracy", {}, ["kind"], "text"),
        ("f1", {}, ["kind"], "code"),
        ("quadratic_kappa", {}, ["grade"], "x"),
        ("map_at_k", {"k": 2}, ["kind"], "text"),
        ("columnwise_roc_auc", {}, ["ash", "oak"], "text"),
        ("binary_log_loss", {}, ["oak"], "code"),
        ("kl_divergence", {}, KINDS, "x"),
    ],
)
def test_systems_learn_from_each_kind_of_feature_under_each_kind_of_metric(
    tmp_path, metric, options, targets, feature
):
    rows = table().assign(twice=table().y * 2, text=sentences(), code="c-" + table().kind)
    rows = rows.assign(grade=rows.kind.map(KINDS.index), **{kind: (rows.kind == kind) * 1 for kind in KINDS})
    rows["when"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta((rows.x * 300).round(), "D")).astype(str)
    rows.loc[::20, "x"] = None
    rows["x"] = rows.x.astype(object).mask(rows.index == 7, "#REF!")
    written = "{" + ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items()) + "}"
    root = make_parent(
        tmp_path, rows, metric=metric, targets=targets, tested=("id", feature), options=written
    )
    folder, parent, rule = drafted(root).path, open_parent(root), metrics.lookup(metric)
    spec = SubmissionSpec(id_column="id", target_columns=targets, metric=metric, metric_options=options)
    halves = cut(parent, with_hints(parent, Recipe()), spec, rule, {}, [], tmp_path)
    problem = boards.learning_problem(halves, spec, rule)

    def score(file):
        raw = float(submission.score(spec, folder / "private/answers.csv", file).raw_score)
        return raw if rule.direction == "higher" else -raw

    systems = fitting.candidates(rule)
    for name in ("tree-depth-4", "wide-ridge-alpha-1" if "huber" in systems else "wide-logistic-c-3"):
        fitting.predict(problem, systems[name]).with_columns(halves.answers["id"]).write_csv(
            tmp_path / "p.csv"
        )
        assert score(tmp_path / "p.csv") > score(folder / "data/sample_submission.csv") + 0.1


@pytest.mark.parametrize(
    ("parent", "choices", "message"),
    [
        ({"metric": "spread_return_sharpe"}, {}, "only its platform can compute"),
        ({"metric": "word_jaccard", "targets": ["kind"]}, {}, "no built-in reference system can write"),
        ({"targets": ["kind"]}, {}, "which is not a number"),
        ({"targets": ["price"]}, {}, "name the label's column with --target"),
        ({"metric": "roc_auc", "targets": ["kind"]}, {}, "must be 0 or 1"),
        ({"metric": "log_loss", "targets": ["ash", "elm"]}, {"target": "kind"}, "'oak', for which"),
        ({"tested": ["id"]}, {}, "no features"),
        ({}, {"split": "grouped"}, "needs --by"),
        ({}, {"by": "site"}, "--by needs --split"),
        ({}, {"split": "grouped", "by": "town"}, "no column 'town'"),
        ({}, {"split": "grouped", "by": "y"}, "is the label"),
        ({}, {"split": "chronological", "by": "site"}, "needs a number or a date"),
        ({}, {"test_fraction": 0.01}, "each side needs 20"),
        ({}, {"train": "test.csv"}, "belongs to the test set"),
        ({}, {"join": ("test.csv",)}, "belongs to the test set"),
        ({}, {"include": ("test*",)}, "matches nothing but"),
        ({}, {"train": "../task.toml"}, "has no file"),
        ({"files": {"more.csv": "id,z\n1000,1\n"}}, {"include": ("more.csv",)}, "by their old ids"),
        ({"files": {"more.csv": "site,z\na,1\na,2\n"}}, {"join": ("more.csv",)}, "several rows"),
        ({"files": {"train.csv": "id,y\n1,2\nTotal,2\n"}}, {}, "which is not an example"),
        ({"files": {"../private/data.sha256": ""}}, {}, "has changed since"),
    ],
)
def test_what_cannot_be_derived_is_refused_with_the_reason_and_leaves_nothing(
    tmp_path, parent, choices, message
):
    root = make_parent(tmp_path, table(), **parent)
    with pytest.raises(TaskError, match=message):
        derive(root, Recipe(**choices), tmp_path / "out")
    assert list(tmp_path.iterdir()) == [root]


def test_a_folder_that_holds_something_is_not_written_over(tmp_path):
    root = make_parent(tmp_path, table())
    with pytest.raises(TaskError, match="not an empty folder"):
        drafted(root, "parent")
