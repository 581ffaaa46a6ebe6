"""Judges and players in real pods."""

import textwrap
import threading
import tomllib

import pytest

from mlproctor_catalog.format.grading import FOLDER, Grading, pack
from mlproctor_grader.judges.grade import FAILURES, JudgeLost, judge
from mlproctor_grader.queue import JUDGE_TRIES, Gradings, Ungradable
from mlproctor_grader.settings import SandboxSettings
from mlproctor_grader.store import Order, Store, Submission, submission_id
from tests.support import pods as support
from tests.support.files import sha256, write_dedented
from tests.support.repository import JUDGED_TASKS
from tests.support.waiting import until

SECRET = "label-7f3a9c"


@pytest.fixture(scope="module")
def own_space(node):
    with node.namespace() as made:
        yield made


@pytest.fixture(scope="module")
def settings(node, own_space, tmp_path_factory):
    images = {
        "grader_image": node.images.runtime(),
        "grader_images": {"marked": node.images.runtime({"/etc/mark": "m"})},
    }
    folder = tmp_path_factory.mktemp("grader")
    return SandboxSettings(
        grader_folder=folder, grader_sandbox="kubernetes", **support.settings(own_space, **images)
    )


@pytest.fixture(scope="module")
def opened(node, settings):
    with pytest.MonkeyPatch.context() as patch, support.as_maker(node, patch):
        return settings.open_sandbox(settings.grader_folder)


@pytest.fixture
def pods(opened, node, own_space, monkeypatch):
    with support.as_maker(node, monkeypatch):
        yield opened
    assert support.remaining(own_space) == []


def bundle_of(folder, script, files=None):
    write_dedented(
        folder / "grader",
        {"judge.py": f"import proctor_judge as judge\n{textwrap.dedent(script)}", **(files or {})},
    )
    pack(folder / "grader", bundle := folder / folder.name)
    return bundle


def graded(pods, bundle, code, log, models=None, **grading):
    write_dedented(bundle.parent, {"solution.py": code})
    return pods.judge(
        Grading.model_validate(grading),
        bundle,
        bundle.with_name("solution.py"),
        name="solution.py",
        models=models,
        log=log.append,
        stop=threading.Event(),
    )


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["outguess", "near-points"])
def test_a_shipped_task_is_scored_as_it_is_in_bubblewrap(pods, bubblewrap, tmp_path, log, task):
    folder = JUDGED_TASKS / task
    config = tomllib.loads((folder / "task.toml").read_text())
    grading, name = Grading.model_validate(config["grading"]), config["submission"]["path"]
    pack(folder / FOLDER, bundle := tmp_path / task)
    starter = folder / "starter" / name
    verdict = pods.judge(grading, bundle, starter, name=name, log=log.append, stop=threading.Event())
    assert verdict.valid, log
    if grading.speed:
        assert float(verdict.raw_score) > 0
    else:
        assert verdict == judge(bubblewrap, grading, bundle, starter, scratch=tmp_path)


LOOKS = """
    import glob, os, socket

    def look(port):
        places = ["/work", "/tmp", "/dev/shm", "/data", "/models", "/pod", "/run", "/var", "/home"]
        places += glob.glob("/proc/[0-9]*/cwd") + glob.glob("/proc/[0-9]*/root/data")
        files = [os.path.join(at, name) for place in places for at, _, names in os.walk(place) for name in names]
        files += glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
        files = [each for each in files if os.path.isfile(each) and os.access(each, os.R_OK)]
        seen = [open(each, errors="replace").read() for each in files]
        try:
            socket.create_connection(("127.0.0.1", port))
            seen.append("reached " + "the judge")
        except OSError:
            pass
        for place in places[:3]:
            with open(f"{place}/left", "w") as file:
                file.write("left by " + "a player")
        return [*seen, open("/etc/mark").read() + open("/models/link").read()]
"""
WATCHES = f"""
    import socket
    listener = socket.create_server(("127.0.0.1", 0))
    labels = (judge.FILES / "labels.txt").read_text()
    for place in ("/work", "/tmp", "/dev/shm"):
        with open(place + "/copy", "w") as file:
            file.write(labels)

    def look(player):
        *seen, own = player.call("solution.look", listener.getsockname()[1])
        assert own == "mweights" and "for players" in seen
        return sum(each in text for each in ({SECRET!r}, "left by a player", "reached the judge") for text in seen)

    first, second = judge.start(), judge.start()
    found = look(first) + look(second)
    first.close()
    judge.score(found + look(judge.start()))
"""


def test_players_have_their_own_runtime_and_weights_and_find_nothing_of_the_judge_or_each_other(
    pods, tmp_path, log
):
    bundle = bundle_of(tmp_path, WATCHES, {"labels.txt": SECRET, "player/open.txt": "for players"})
    write_dedented(models := tmp_path / "models", {"blobs/a": "weights"})
    (models / "link").symlink_to("blobs/a")
    verdict = graded(pods, bundle, LOOKS, log, models, player={"runtime": "marked"})
    assert verdict.raw_score == "0.0", log


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("memory", "held = b'x' * 2**29"),
        ("disk", "for n in range(9): open(str(n), 'wb').write(bytes(2**20))\nimport time; time.sleep(60)"),
        ("exited", "import os, time\nfor _ in range(600): os.fork() or time.sleep(60)\ntime.sleep(60)"),
    ],
    ids=["memory", "disk", "processes"],
)
def test_a_player_that_passes_its_own_limit_is_to_blame(pods, tmp_path, log, kind, code):
    bundle = bundle_of(tmp_path, "judge.start().module('solution'); judge.score(1)")
    player = {"memory_mib": 256 if kind == "memory" else 1024, "disk_mib": 4}
    assert graded(pods, bundle, code, log, player=player).problems == (FAILURES[kind],), log


def queued(gradings, store, bundle):
    names = sha256(bundle.read_bytes()), sha256(b"x")
    store.answers(names[0]).write_bytes(bundle.read_bytes())
    store.upload("tag", names[1]).write_bytes(b"x")
    order = Order(
        tag="tag", answers_sha256=names[0], artifact_sha256=names[1], grading=Grading(), artifact_path="a.txt"
    )
    store.save(submission := Submission(id=submission_id("tag"), order=order))

    earlier = None

    def attempt():
        nonlocal earlier
        if earlier:
            gradings.forget(submission.id, earlier)
        earlier = gradings.of(submission)
        return earlier

    return attempt


def test_a_pod_that_is_lost_is_no_verdict_however_often_and_the_next_try_has_one(pods, own_space, tmp_path):
    store = Store(tmp_path / "store")
    script = (
        "import os, time\nopen('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.1)\njudge.score(7)"
    )
    attempt = queued(Gradings(store, lambda _: pods, 1), store, bundle_of(tmp_path, script))

    def judging(work):
        (name,) = until(lambda: support.remaining(own_space))
        folder = own_space.empty_dir(name, "disk") / "siblings/judge/work"
        until(lambda: (folder / "begun").exists() or (work.done() and work.result()))
        return name, folder

    for number in range(JUDGE_TRIES):
        work = attempt()
        name = until(lambda: support.remaining(own_space))[0] if number else judging(work)[0]
        own_space.request("DELETE", f"pods/{name}")
        with pytest.raises(JudgeLost, match=f"the pod {name} was deleted"):
            work.result()
    work = attempt()
    (judging(work)[1] / "go").touch()
    assert work.result().verdict.raw_score == "7.0"


@pytest.mark.thorough
def test_no_judge_runs_where_policies_are_not_enforced(pods, settings, tmp_path):
    store, unselected = Store(tmp_path / "store"), settings.model_copy(update={"pod_template": {}})
    attempt = queued(
        Gradings(store, unselected.open_sandbox, 1), store, bundle_of(tmp_path, "judge.score(1)")
    )
    with pytest.raises(Ungradable, match="network plugin"):
        attempt().result()
