import json
import shutil
import socket
import stat
from pathlib import Path

import pytest

from tests.cli.endings import refused
from tests.support.service import Service, proctor

pytestmark = pytest.mark.system


@pytest.fixture
def without_bubblewrap(tmp_path):
    """A PATH that has the usual tools, and no bwrap."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("sh", "env", "ls", "cat", "rm", "chmod"):
        (folder / name).symlink_to(shutil.which(name))
    return {"PATH": str(folder)}


def test_a_ready_service_has_its_starter_tasks_and_a_private_token(service):
    assert service.http.get("/healthz").status_code == 200
    assert stat.S_IMODE((service.home / "operator.token").stat().st_mode) == 0o600
    listed = {task["id"] for task in json.loads(service.proctor("task", "list", "--json").stdout)}
    assert {"synthetic-linear", "concrete", "bikeshare", "tecator"} <= listed


def test_a_home_serves_one_service_at_a_time(service):
    refusal = refused(proctor("serve", "--home", service.home, "--port", 0))
    assert f"stop it with `proctor serve --stop --home {service.home}`" in refusal
    assert service.operator.ping().protocol == "mleb-ssh-v1"


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f":{port}" in refused(proctor("serve", "--home", tmp_path, "--port", port))


def test_a_bad_home_setting_or_database_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot be the service's home" in refused(
        proctor("serve", "--home", tmp_path / "file", "--port", 0)
    )
    bad = {"PROCTOR_POOL_LIVE_RUNS": "many"}
    assert "PROCTOR_POOL_LIVE_RUNS" in refused(proctor("serve", "--home", tmp_path, "--port", 0, env=bad))
    database = tmp_path / "controller" / "state.db"
    database.write_text("not a database" * 100)
    assert "cannot open the database" in refused(proctor("serve", "--home", tmp_path, "--port", 0))
    assert database.read_text() == "not a database" * 100


def test_with_no_sandbox_the_service_refuses_to_start(tmp_path, without_bubblewrap):
    assert "Install it" in refused(proctor("serve", "--home", tmp_path, "--port", 0, env=without_bubblewrap))


@pytest.mark.thorough
def test_an_unisolated_service_says_so_and_replaces_a_lost_token(tmp_path):
    with Service(tmp_path, "--sandbox", "none", home=tmp_path / "a home? 100% é") as service:
        with service.begin() as run:
            assert run.job(["cat", "/data/test.csv"]).wait().stdout.startswith("id,x")
        assert "unisolated" in service.operator.result(run.id).flags
        lost = service.token
        service.stop()
        (service.home / "operator.token").unlink()
        service.start()
        assert (service.op("ping").status_code, service.op("ping", lost).status_code) == (200, 401)


@pytest.mark.thorough
def test_with_no_sandbox_and_a_broken_gpu_driver_the_demo_says_so_and_runs(without_bubblewrap):
    broken = Path(without_bubblewrap["PATH"], "nvidia-smi")
    broken.write_text("#!/bin/sh\nexit 9\n")
    broken.chmod(0o755)
    ended = proctor("demo", "--json", "--task", "synthetic-linear", env=without_bubblewrap)
    result = json.loads(ended.stdout)
    assert (result["status"], result["ranked"], result["conditions"]["sandboxes"]) == ("ok", False, ["none"])
    assert "unisolated" in result["flags"]
    assert "UNISOLATED" in ended.stderr
    assert "without GPUs" in ended.stderr
