"""Pretrained weights through the real command, service and worker. The models here are a few bytes."""

import glob
import json
import socket

import huggingface_hub
import pytest

from mlproctor_controller.storage.blobs.interface import ASIDE
from tests.support.files import write_files
from tests.support.service import Service, proctor
from tests.support.waiting import until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Its own, since weights change every later run."""
    with Service(tmp_path_factory.mktemp("service"), starter_tasks=False, data_cache_mib=1) as running:
        yield running


@pytest.fixture(autouse=True)
def _no_weights_afterwards(service):
    yield
    for model in service.operator.weights.current().models:
        service.operator.weights.remove(model.name)


def add(service, source, *options):
    done = service.proctor("weights", "add", source, *options, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def sh(run, line):
    job = run.job(["sh", "-c", line]).wait()
    assert job.exit_code == 0, job.stderr
    return job.stdout


def test_a_job_finds_a_model_where_the_libraries_look_and_a_replay_does_too(service, tmp_path):
    files = {"config.json": "7", "sub/net-0123abcd.pth": "net", ".git/HEAD": "x", ".env": "x"}
    added = add(service, write_files(tmp_path / "mine", files), "--name", "owner/tiny")
    with service.begin() as run:
        assert [(each.name, each.files) for each in run.task().weights] == [("owner/tiny", 2)]
        assert "Removed owner/tiny" in service.proctor("weights", "remove", "owner/tiny").stdout
        assert sh(run, "cat $TORCH_HOME/hub/checkpoints/net-0123abcd.pth") == "net"
        sh(
            run,
            'sed "s/,0/,$(cat /models/owner/tiny/config.json)/" /data/sample_submission.csv > submission.csv',
        )
        (cache,) = service.home.glob(f"worker/data/models-{added['sha256']}/files/.hub")
        found = huggingface_hub.hf_hub_download(
            "owner/tiny", "config.json", cache_dir=cache, local_files_only=True
        )
        assert run.read("/models/owner/tiny/config.json") == (cache / found).read_bytes() == b"7"
        run.evaluate().wait()
    assert service.finished(run).weights_sha256 == added["sha256"]
    assert service.proctor("replay", run.id).stdout.startswith("SAME")
    assert sh(service.begin(), "test -e /models || echo none") == "none\n"

    assert service.proctor("runs", "prune", run.id).returncode == 0
    assert service.proctor("gc", "--home", service.home, "--older-than", "0").returncode == 0
    for aside in service.home.glob(f"controller/blobs/{ASIDE}/*"):
        aside.unlink()  # as a collection would, an hour later
    report = json.loads(service.proctor("replay", run.id, "--json").stdout)
    assert report["verdict"] == "undecided"
    assert "ran without files of /models/owner/tiny" in report["notes"][-1]


def test_a_worker_holds_a_file_once_for_all_sets_and_drops_sets_past_its_bound(service, tmp_path):
    def held():
        """`Path.glob` would fail on a folder that is dropped meanwhile."""
        return sorted(
            path[-1] for path in glob.glob("worker/data/models-*/files/[abc]", root_dir=service.home)
        )

    inodes = []
    for name, size in (("a", 700_000), ("b", 10)):
        add(service, write_files(tmp_path / name, {"model.bin": name * size}))
        inodes.append(sh(service.begin(), "stat -c %i /models/a/model.bin"))
    assert (inodes[0], held()) == (inodes[1], ["a", "a", "b"])
    service.operator.weights.remove("a")
    add(service, write_files(tmp_path / "c", {"model.bin": "c" * 700_000}))
    assert sh(service.begin(), "cat /models/b/model.bin; head -c1 /models/c/model.bin") == "b" * 10 + "c"
    until(lambda: held() == ["b", "c"])


@pytest.mark.parametrize(
    ("files", "options", "said"),
    [
        ({".hidden": "x"}, [], "has no files"),
        ({"model.bin": "version https://git-lfs.github.com/spec/v1\n"}, [], "git lfs pull"),
        ({"tasks/a/task.toml": "", "model.bin": "x"}, [], "jobs must not read"),
        ({"token": "hf_x", "model.bin": "x"}, [], "Hugging Face token"),
        ({"home/stored_tokens": "hf_x", "model.bin": "x"}, [], "Hugging Face token"),
        ({f"snapshots/{'a' * 40}/model.bin": "x", "refs/main": "a" * 40}, [], "Hugging Face cache"),
        ({f"hub/models--a--b/snapshots/{'a' * 40}/model.bin": "x"}, [], f"models--a--b/snapshots/{'a' * 40}"),
        ({"model.bin": "x"}, ["--name", "../up"], "is not a valid name for a model"),
        ({"model.bin": "x"}, ["--revision", "v1"], "is only for a model on Hugging Face"),
    ],
)
def test_a_folder_that_is_no_model_is_refused(service, tmp_path, files, options, said):
    done = service.proctor("weights", "add", write_files(tmp_path / "model", files), *options)
    assert (done.returncode, said in done.stderr, service.operator.weights.current().models) == (2, True, [])


def test_a_mistyped_folder_a_hub_that_is_away_and_a_team_each_get_one_line(service, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"PROCTOR_URL": service.url, "HF_ENDPOINT": "http://{}:{}".format(*closed.getsockname())}
        for source, token, said in (
            (tmp_path / "absent", service.token, "is neither a folder nor the name of a model"),
            ("owner/model", service.token, "could not be fetched from the hub"),
            ("owner/model", service.new_token("team"), "operator"),
        ):
            done = proctor("weights", "add", source, env=env | {"PROCTOR_TOKEN": token}, cold=True)
            (line,) = done.stderr.splitlines()
            assert (done.returncode, said in line) == (2, True), line
    assert "no pretrained weights" in service.proctor("weights", "list").stdout
