import pytest

from mlproctor_catalog.admission.source_scan import findings
from mlproctor_catalog.format.folder import load
from tests.support.imports import loaded_by


@pytest.fixture
def scan(toy):
    toy.settings(tables='[source]\nnames = ["Toy Prices 2020", "Ames", "Müller Café", "房价预测"]')
    task = load(toy.root).task
    return lambda brief: findings(task.model_copy(update={"brief": brief}))


@pytest.mark.parametrize(
    "brief",
    [
        "From Kaggle.",
        "K a g g l e",
        "k.a.g.g.l.e",
        "Kag-\ngle",
        "Ka**gg**le",
        "Kag<b>gle</b>",
        "&#75;aggle",
        "Kag\u200bgle",
        "\uff2b\uff41\uff47\uff47\uff4c\uff45",
        "K\u0430ggle",
        "Kágglé",
        "Many Kagglers tried.",
        "来自Kaggle的数据",
        "<!-- zindi -->",
        "The U.C.I. archive",
        "A Driven Data task",
        "taken from driven data",
        "the driven-data set",
        "AI-crowd",
        "open_ml",
        "TOY-PRICES_2020",
        "toyprices2020",
        "the *Toy*\n**Prices** (2020) set",
        "houses in AMES, Iowa",
        "AmesHousing",
        "muller cafe",
        "这是房价预测任务",
        "See https://example.test/data.",
        "See www.example.test",
        "See example.com.",
        "See stats.example.ac.uk",
        "See example.io/x",
        "See example\uff0eorg",
        "doi:10.1000/182",
    ],
)
def test_layout_does_not_hide_a_source(scan, brief):
    assert scan(brief)


@pytest.mark.parametrize(
    "brief",
    [
        "Try reducing the error; producing a lucid summary helps.",
        "Column names and frames, games and James.",
        "Run train.py or run.sh, read notes.md, write model.pt and submission.csv.",
        "Use sklearn.io, scipy.io.loadmat, torchvision.io, self.net and df.info().",
        "This is event-driven data and an open ML problem.",
        "The numerator is a toy; prices rose in 2020.",
        "Scores lie in 0.5 to 1.0, e.g. 0.75, i.e. not 2.",
        "Toy prices 20201",
        "We evaluate AI systems at the top. Coders welcome.",
    ],
)
def test_ordinary_prose_passes(scan, brief):
    assert scan(brief) == []


def test_a_finding_names_the_line_and_the_source(scan):
    (finding,) = scan("One.\nTwo, on KAGGLE.\nKaggle again.")
    assert "brief.md line 2 gives away the platform Kaggle" in finding


def test_names_of_files_folders_and_the_artifact_are_scanned(toy):
    toy.settings(submission='path = "zindi.csv"', tables='[source]\nnames = ["Toy Prices"]')
    for name in (
        "data/toy_prices/1.png",
        "data/toy_prices/2.png",
        "starter/mykagglenb.py",
        "data/reducing.py",
    ):
        toy.write(name, "")
    folder, file, artifact = findings(load(toy.root).task)
    assert "data/toy_prices gives away" in folder
    assert "starter/mykagglenb.py" in file
    assert "submission.path" in artifact


def test_an_official_tasks_competition_is_a_name_too(toy):
    toy.make_official()
    toy.write("brief.md", "Welcome to Toy Prices 2020!")
    assert "toy-prices-2020" in findings(load(toy.root).task)[0]


def test_the_scan_and_the_starter_list_import_no_numerics():
    loaded = loaded_by("mlproctor_catalog.admission.source_scan", "mlproctor_catalog.builders.starter")
    assert not {"numpy", "polars", "pandas", "sklearn"} & loaded
