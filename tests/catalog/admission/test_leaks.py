import gzip
import io
import json

import numpy as np
import polars as pl
import pytest

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.admission.leaks import examples, learners
from mlproctor_catalog.admission.probes import offline
from tests.catalog.admission import made_up
from tests.catalog.admission.made_up import MadeUp
from tests.support.files import tarred, write_files, zipped

LEAKS = {}
Y, ID = pl.col("y"), pl.col("id")


@pytest.fixture(autouse=True)
def learning_alone(monkeypatch):
    """The blind files have their own tests, and the learning has to refuse without their help."""
    monkeypatch.setattr(offline, "attack", lambda *_: ())


def leak(name, finding, make, **options):
    LEAKS[name] = (finding, make, options)


def column(name, cells, called="c", **options):
    leak(name, f"data/test.csv:{called}", lambda t: t.set(**{called: cells(t)}), **options)


def side(name, finding, content, **options):
    file = finding.partition(":")[0].partition("/")[0]
    leak(name, f"data/{finding}", lambda t: t.files.update({file: content(t)}), **options)


def with_files(name, finding, files, **options):
    leak(name, finding, lambda t: t.files.update(files(t)), **options)


def coded(task):
    """The test rows in another order, with their labels in other words."""
    return task.shuffled(task.test).select("id", v=pl.format("w{}", Y + 7))


def pairs(task, labels=None):
    return zip(task.rows["id"], task.y if labels is None else labels, strict=True)


def saved(save, *arguments):
    save(file := io.BytesIO(), *arguments)
    return file.getvalue()


def only_in_test(task, cells):
    return np.where(np.arange(task.count) >= task.trains, cells, task.draw.permutation(cells))


def repeat_rows(task, spell=lambda frame: frame):
    copies = spell(task.test[:40].with_columns(id=ID + "c"))
    task.rows = pl.concat([copies, task.rows[40:]], how="vertical_relaxed")


def repeat_texts(task):
    made_up.texts(task)
    repeat_rows(task, lambda frame: frame.with_columns(pl.col("text").str.to_uppercase() + "!"))


def repeat_files(task):
    contents = [task.draw.bytes(40) + b"\0" for _ in range(task.count)]
    contents[:60], task.y[:60] = contents[-60:], task.y[-60:]
    task.set(y=task.y)
    task.files |= {f"clips/{name}.wav": content for name, content in pairs(task, contents)}


def repeat_arrays(task):
    pictures = task.draw.randint(255, size=(task.count, 4, 4))
    pictures[:60], task.y[:60] = pictures[-60:], task.y[-60:]
    task.set(y=task.y)
    task.files["train.npy"] = saved(np.save, pictures[: task.trains])
    task.files["test.npy"] = saved(np.save, pictures[task.trains :])


def copies_in_class_folders(task):
    for name, label in task.test.select("id", "y").rows():
        content = task.draw.bytes(40) + b"\0"
        task.files |= {f"a/{name}.png": content, f"b/c{label}/{task.draw.bytes(4).hex()}.png": content}


def two_steps(task):
    tickets = task.test.with_columns(ticket=pl.Series(task.codes()[: task.test.height]))
    task.files["b.csv"] = task.shuffled(tickets.select("id", "ticket"))
    task.files["a.csv"] = task.shuffled(tickets.select("ticket", state=Y + 3))


def foreign_key(task):
    task.set(order=task.codes())
    task.files["orders.csv"] = task.shuffled(task.rows.select(ref="order", state=Y + 3))


def long_form(task):
    facts = [task.test.select("id", key=pl.lit(key), value=pl.col(key) + 2.0) for key in "xyz"]
    return task.shuffled(pl.concat(facts))


def roughly_sorted(task):
    return task.test[np.argsort(task.mostly()[task.trains :], kind="stable")]


def leak_in_a_series(task):
    made_up.series(task)
    task.set(c=only_in_test(task, 3 * task.y))


def leak_among_groups(task):
    made_up.grouped(task)
    task.set(c=only_in_test(task, task.y + 5))


def a_third(task):
    return np.arange(task.count) % 3 == 0


def ranks_of_a_long_tail(task):
    task.set(y=np.exp(2 * task.y), c=np.argsort(np.argsort(task.y)))
    task.board = False


column("2y + 1 in the test rows only", lambda t: only_in_test(t, 2 * t.y + 1))
column("a number's exponential", lambda t: only_in_test(t, np.exp(t.y / 3)), metric="rmse")
column("bands of ten classes", lambda t: t.y * 7 % 10 + t.draw.rand(t.count), classes=10, test=300)
column("a blank if negative", lambda t: [str(t.draw.rand()) if y else "" for y in t.y], metric="roc_auc")
column("decimals by class", lambda t: [f"{t.draw.rand():.{2 + y}f}" for y in t.y])
column("a last word", lambda t: [f"note {code} on {'ab'[y]}" for code, y in zip(t.codes(), t.y, strict=True)])
column("filled for a third", lambda t: [str(y + 4) if at % 3 == 0 else "" for at, y in enumerate(t.y)])
column("a residue", lambda t: t.draw.permutation(t.count) * 7 + t.mostly(), "id")
column("ids in ranges", lambda t: t.draw.permutation(t.count) + 1000 * t.mostly(), "id", metric="roc_auc")
column(
    "ids that rise", lambda t: np.argsort(np.argsort(t.y + t.draw.normal(size=t.count))), "id", metric="rmse"
)
column("an id's case", lambda t: [name.upper() if y else name for name, y in pairs(t, t.mostly())], "id")
column("an id's length", lambda t: [name + name[1] * y for name, y in pairs(t, t.mostly())], "id")
column(
    "inside an id", lambda t: [f"{n[:5]}{y}{n[5:]}" for n, y in pairs(t, only_in_test(t, t.mostly()))], "id"
)
column("an ending", lambda t: [f"{name}.{('jpg', 'png')[y]}" for name, y in pairs(t, t.mostly())], "file")
leak(
    "the test table's order", "row order", lambda t: t.files.update({"test.csv": roughly_sorted(t).drop("y")})
)
with_files(
    "the sample's order",
    "row order",
    lambda t: {"sample_submission.csv": roughly_sorted(t).select("id", y=0)},
)
side("a side table's order", "e.csv:row order", lambda t: roughly_sorted(t).select("id", "z"))
side("a list of positives", "e.txt:rows", lambda t: "\n".join(t.test.filter(Y == 1)["id"]))
side("key and value rows", "e.csv:value", long_form)
side("shortened ids", "e.csv:v", lambda t: coded(t).with_columns(ID.str.slice(0, 8)))
side("ids in addresses", "e.csv:v", lambda t: coded(t).select("v", at=pl.format("store/{}_big.JPG", ID)))
side(
    "a log",
    "e.log:line",
    lambda t: "begun\n" + "".join(f"saw {n} as {v}{', ok' * (n < 'k8')}\n" for n, v in coded(t).rows()),
)
side(
    "nested JSON",
    "e.json/2:m.v",
    lambda t: json.dumps({"v": {}, "rows": {n: {"m": {"v": v}} for n, v in coded(t).rows()}}),
)
side(
    "ids by class",
    "e.json/lists:key",
    lambda t: json.dumps({f"c{y}": list(t.test.filter(y == Y)["id"]) for y in (0, 1)}),
)
side("JSON Lines", "e.jsonl.gz/e.jsonl:v", lambda t: gzip.compress(coded(t).write_ndjson().encode()))
side("Parquet", "e.parquet:v", lambda t: saved(coded(t).write_parquet))
side(
    "scores by place",
    "e.npz/arr_0.npy:column_0",
    lambda t: saved(np.savez, t.y[t.trains :] + t.draw.rand(150) / 2),
)
side(
    "nested archives",
    "e.zip/a.tgz/b.csv:v",
    lambda t: zipped({"a.tgz": tarred({"b.csv": coded(t).write_csv().encode()}, "gz")}),
)
side("by features", "e.csv:v", lambda t: t.shuffled(t.test[:70]).select("x", "z", v=Y + 2))
with_files("folders", "file names", lambda t: {f"{'ab'[y]}/{n}.png": b"\0" for n, y in pairs(t, t.mostly())})
with_files(
    "names in an archive",
    "file names",
    lambda t: {"e.zip": zipped({f"{n}_{y}.png": b"\0" for n, y in pairs(t)})},
)
with_files(
    "order in an archive",
    "file order",
    lambda t: {"e.tgz": tarred({f"{n}.png": b"\0" for n in roughly_sorted(t)["id"]}, "gz")},
)
with_files(
    "sizes",
    "file sizes",
    lambda t: {f"a/{n}.wav": bytes(t.draw.randint(9, 99) + 50 * y) for n, y in pairs(t)},
)
with_files("small files", "file contents", lambda t: {f"a/{n}.meta": f"{n} is {y}" for n, y in pairs(t)})
leak("repeated rows", "repeated examples", repeat_rows)
leak("repeated texts in another case", "repeated examples", repeat_texts)
leak("repeated files", "repeated examples", repeat_files)
leak("repeated arrays", "repeated examples", repeat_arrays)
leak("copies in class folders", "repeated examples", copies_in_class_folders)
leak("two joins", "data/a.csv:state", two_steps)
leak("a foreign key", "data/orders.csv:state", foreign_key)
leak("in a series", "data/test.csv:c", leak_in_a_series, metric="rmse")
leak("among groups", "data/test.csv:c", leak_among_groups, test=400)
column("a third, or else -1", lambda t: np.where(a_third(t), t.y + 4, -1))
column("a third, or else unknown", lambda t: np.where(a_third(t), np.array(["no", "yes"])[t.y], "Unknown"))
column(
    "a third among noise", lambda t: np.where(a_third(t), only_in_test(t, t.y), t.rows["z"]), metric="rmse"
)
column(
    "a price in a sentence", lambda t: [f"sold for ${1000 * (y + 9):,.0f} today" for y in t.y], metric="rmse"
)
leak("the ranks of a long tail", "data/test.csv:c", ranks_of_a_long_tail, metric="rmse")
side(
    "a third of the sample",
    "sample_submission.csv:y",
    lambda t: t.rows.select("id", y=np.where(a_third(t), t.y, 0))[t.trains :],
    metric="rmse",
)
side(
    "the index that pandas writes",
    "test.csv:Unnamed: 0",
    lambda t: (
        t.test.select((1000 * Y + t.draw.permutation(150)).alias("i"), "id", "x")
        .write_csv()
        .removeprefix("i")
    ),
)
side("ids as that index", "e.csv:v", lambda t: coded(t).write_csv().removeprefix("id"))


def findings(task):
    report = admit(task.write())
    assert not [problem for problem in report.problems if "[accepted_findings]" not in problem]
    return {probe.name: probe for probe in report.admission.probes if probe.outcome == "bypass"}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_refused_under_its_own_name(tmp_path, name):
    finding, make, options = LEAKS[name]
    make(task := MadeUp(tmp_path, **options))
    assert finding in findings(task)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.thorough] * (seed >= len(made_up.SOUND))) for seed in range(100)],
)
def test_a_sound_task_has_no_finding(tmp_path, seed):
    task = made_up.sound(tmp_path, seed)
    task.board = seed % 7 > 0
    assert [probe.detail for probe in findings(task).values()] == []


def test_with_no_board_a_clear_gain_over_shuffled_labels_refuses(tmp_path):
    LEAKS["a residue"][1](task := MadeUp(tmp_path))
    task.board = False
    assert "of the way from shuffled labels" in findings(task)["data/test.csv:id"].detail


@pytest.mark.parametrize(
    ("name", "finding", "write"),
    [
        ("brief.md", "words:next word", lambda t: "".join(f"| {n} | {v} |\n" for n, v in coded(t).rows())),
        ("starter/a.py", "words:next word", lambda t: f"import os\nK = {dict(coded(t).rows())}\n"),
        ("starter/a.py", "lists:list 1", lambda t: f"import os\nK = {t.test['y'].to_list()}\n"),
    ],
)
def test_labels_in_the_brief_or_in_code_are_found(tmp_path, name, finding, write):
    task = MadeUp(tmp_path)
    probes = admit(write_files(task.write(), {name: write(task)})).admission.probes
    assert f"{name}/{finding}" in [probe.name for probe in probes if probe.outcome == "bypass"]


def test_a_strong_board_does_not_hide_ids_that_tell_most_labels(tmp_path):
    LEAKS["a residue"][1](task := MadeUp(tmp_path))
    board = "id,score\n" + "".join(f"s{at},0.{960 + at}\n" for at in range(25))
    (problem,) = admit(write_files(task.write(), {"private/reference.csv": board})).problems
    assert "column 'id' predicts" in problem
    assert "a task score of 0.0" in problem


def test_a_file_that_is_named_after_a_label_that_no_other_has_is_found(tmp_path):
    task = MadeUp(tmp_path)
    words, task.board = task.codes(), False
    task.set(y=words, file=[f"{word.upper()}.png" for word in words])
    assert findings(task)["data/test.csv:file"].detail.startswith("the labels of 150 test rows are spelt out")


def test_a_value_that_often_stays_the_same_on_both_sides_is_no_finding(tmp_path):
    task = MadeUp(tmp_path, metric="rmse")
    task.set(before=np.where(task.draw.rand(task.count) < 0.3, task.y, task.rows["z"]))
    assert findings(task) == {}


def test_the_first_row_of_a_table_with_no_header_stays_out_of_the_report(tmp_path):
    task = MadeUp(tmp_path, metric="rmse")
    task.files["e.csv"] = task.test[:149].select("id", pl.format("{}000", Y)).write_csv(include_header=False)
    report = admit(task.write()).admission
    assert "data/e.csv:number 2" in [probe.name for probe in report.probes]
    assert f"{task.test['y'][0]}000" not in report.model_dump_json()


def test_a_try_that_scores_little_is_logged_with_its_raw_score_for_a_later_board(tmp_path):
    task = MadeUp(tmp_path, train=2000, test=2000)
    task.set(id=task.draw.permutation(task.count) * 2 + task.mostly(0.2))
    report = admit(task.write())
    (probe,) = (probe for probe in report.admission.probes if probe.group == "learned")
    assert (report.problems, probe.outcome) == ((), "passed")
    assert 0.57 < float(probe.raw_score) < 0.63


def test_sampling_hides_neither_a_rare_class_nor_a_few_joined_or_repeated_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "SAMPLED_ROWS", 200)
    task = MadeUp(tmp_path, metric="roc_auc", train=4000, test=4000)
    task.files["e.csv"] = coded(task)[:60]
    repeat_rows(task)
    assert findings(task).keys() == {"data/e.csv:v", "repeated examples"}
    rare = (task.draw.rand(task.count) < 0.005).astype(int)
    task.set(y=rare, c=only_in_test(task, rare + task.draw.rand(task.count) / 2))
    assert "data/test.csv:c" in findings(task)


@pytest.mark.parametrize("learner", [learners.look_up, learners.threshold])
@pytest.mark.parametrize("share", [0.5, 0.05])
def test_noise_earns_evidence_no_more_often_than_its_bits_say(learner, share):
    draw = np.random.RandomState(0)

    def bits():
        target = learners.Target.of_classes((draw.rand(40) < share).astype(np.int64))
        return learners.evidence_within(learner, draw.randint(6, size=40) + 0.0, target, draw.rand(40))

    assert sum(bits() >= 5 for _ in range(320)) <= 320 / 2**5
