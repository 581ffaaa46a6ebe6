import random

import pytest

from mlproctor_catalog.builders.kaggle import steps
from mlproctor_catalog.builders.kaggle.downloads import download
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.progress import silent
from tests.catalog.builders.kaggle.material import LEAF, SPOOKY, leaf_files, losses, platform_of
from tests.support.kaggle import DROP, Contest, Reply, error

BLOCK = 2**16


@pytest.fixture
def listing(kaggle):
    return kaggle.competitions.add(LEAF.id, {}, losses(), archive=random.Random(0).randbytes(5 * BLOCK))


def ranges(kaggle):
    return [call.headers.get("Range") for call in kaggle.calls if call.method == "data"]


def test_a_broken_download_goes_on_where_it_stopped_and_tells_its_progress(kaggle, listing, tmp_path):
    kaggle.competitions.cut_downloads_after = [BLOCK, 2 * BLOCK]
    kaggle.fail("DownloadDataFiles", DROP)
    told = []
    download(platform_of(kaggle), LEAF.id, tmp_path / "a.zip", lambda *step: told.append(step))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [listing.archive]
    assert ranges(kaggle) == [None, f"bytes={BLOCK}-", f"bytes={3 * BLOCK}-"]
    assert told[-1] == ("downloading", 5 * BLOCK, 5 * BLOCK)


@pytest.mark.parametrize("meanwhile", ["nothing", "the archive changes", "ranges are ignored"])
def test_a_later_command_never_joins_parts_that_do_not_belong_together(kaggle, listing, tmp_path, meanwhile):
    kaggle.competitions.cut_downloads_after = [2 * BLOCK, 0, 0, 0]
    with pytest.raises(TaskError, match=r"again to resume after 131\.1 kB"):
        download(platform_of(kaggle), LEAF.id, tmp_path / "a.zip", silent)
    assert not (tmp_path / "a.zip").exists()
    if meanwhile == "the archive changes":
        listing.archive = listing.archive[::-1]
    kaggle.competitions.honours_ranges = meanwhile != "ranges are ignored"
    download(platform_of(kaggle), LEAF.id, tmp_path / "a.zip", silent)
    assert (tmp_path / "a.zip").read_bytes() == listing.archive
    assert ranges(kaggle)[-1] == f"bytes={2 * BLOCK}-"


def test_data_is_downloaded_once_so_a_throttled_account_can_still_prepare_it_again(kaggle, store):
    kaggle.competitions.add(LEAF.id, leaf_files(), losses())
    kaggle.competitions.add(SPOOKY.id, leaf_files(), losses())
    first, _ = steps.prepare(store, LEAF, platform_of(kaggle), steps.Request())
    kaggle.fail("DownloadDataFiles", error(429, "Too many requests"), times=99)
    platform = platform_of(kaggle, tries=2)
    for _ in range(2):
        with pytest.raises(TaskError, match=r"throttled.*again later"):
            steps.prepare(store, SPOOKY, platform, steps.Request())
    assert kaggle.count("DownloadDataFiles") == 1 + 2
    calls = len(kaggle.calls)
    again, made = steps.prepare(store, LEAF, platform, steps.Request(again=True))
    assert (made, again.data_sha256, len(kaggle.calls)) == (True, first.data_sha256, calls)


def test_a_damaged_download_is_not_kept(kaggle, store):
    listing = kaggle.competitions.add(LEAF.id, leaf_files(), losses())
    kaggle.fail("data", Reply(200, b"<html>Sign in</html>", {"Content-Type": "text/html"}))
    kaggle.fail("data", Reply(200, listing.archive[:-40]))
    for reason in ("a web page in place of the data", "damaged.*it was removed"):
        with pytest.raises(TaskError, match=reason):
            steps.prepare(store, LEAF, platform_of(kaggle), steps.Request())
    assert steps.prepare(store, LEAF, platform_of(kaggle), steps.Request())[0].files == 45


@pytest.mark.parametrize("words", [None, "Permission denied"])
def test_rules_that_are_not_accepted_are_named_whatever_the_refusal_says(kaggle, store, words):
    kaggle.competitions.add(LEAF.id, leaf_files(), losses(), Contest(entered=False))
    if words:
        kaggle.fail("DownloadDataFiles", error(403, words))
    with pytest.raises(TaskError, match=f"accept them at .*/{LEAF.id}/rules"):
        steps.prepare(store, LEAF, platform_of(kaggle), steps.Request())


def test_a_wrong_slug_is_not_taken_for_a_lack_of_permission(kaggle, store):
    with pytest.raises(TaskError, match="did you mean 'leaf-classification'"):
        steps.select("leaf-clasification")
    with pytest.raises(TaskError, match=r"give the competition's id, leaf-classification$"):
        steps.select("https://www.kaggle.com/c/leaf-classification/data")
    with pytest.raises(TaskError, match="does not exist, or this account may not see it"):
        steps.prepare(store, LEAF, platform_of(kaggle), steps.Request())
