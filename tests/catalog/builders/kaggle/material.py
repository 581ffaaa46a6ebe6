"""Made-up competitions under the catalog's slugs, and the real boards where they are at hand."""

import json

from mlproctor_broker.platforms.kaggle.competitions import KaggleCompetitions
from mlproctor_catalog.official import official_task
from tests.support.files import zipped
from tests.support.repository import VECTORS

BOARDS = VECTORS / "leaderboards"
LEAF = official_task("leaf-classification")
DIGITS = official_task("Kannada-MNIST")
SPOOKY = official_task("spooky-author-identification")
# What `catalog validate` wants of an entry, beyond what `catalog list` gives.
UNLISTED = {
    "platform": "p",
    "url": "u",
    "task_type": "t",
    "evidence_urls": ["u"],
    "remote_submission_status": "s",
}


def real_scores(slug):
    return json.loads((BOARDS / f"{slug}.json").read_text())["scores"]


def losses(teams=45):
    return [f"{0.01 + 0.00137 * team:.5f}" for team in range(teams)]


def accuracies(teams=45):
    return [f"{0.99 - 0.005 * team:.5f}" for team in range(teams)]


def leaf_files():
    species, margins = ("Acer", "Betula", "Quercus"), ",".join(f"margin{n}" for n in range(1, 9))

    def features(row):
        return ",".join(str((row * n) % 11 / 10) for n in range(1, 9))

    tables = {
        "train.csv": [
            f"id,species,{margins}",
            *(f"{n},{species[n % 3]},{features(n)}" for n in range(1, 31)),
        ],
        "test.csv": [f"id,{margins}", *(f"{n},{features(n)}" for n in range(31, 43))],
        "sample_submission.csv": [f"id,{','.join(species)}", *(f"{n},0.25,0.25,0.5" for n in range(31, 43))],
    }
    files = {f"{name}.zip": zipped({name: "\n".join(lines) + "\n"}) for name, lines in tables.items()}
    return files | {"images.zip": zipped({f"images/{n}.jpg": b"\xff\xd8\0%d" % n for n in range(1, 43)})}


def digit_files(rows=12):
    return {
        "train.csv": ("label,pixel0\n" + "".join(f"{n % 10},{n % 10 * 20}\n" for n in range(40))).encode(),
        "test.csv": ("id,pixel0\n" + "".join(f"{n},{n * 7 % 10 * 20}\n" for n in range(rows))).encode(),
        "sample_submission.csv": ("id,label\n" + "".join(f"{n},0\n" for n in range(rows))).encode(),
    }


def platform_of(kaggle, **options):
    return KaggleCompetitions(kaggle.connection(**options))


def dojo_file(path, scores):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("rank,score\n" + "".join(f"{rank},{score}\n" for rank, score in enumerate(scores, 1)))
    return path
