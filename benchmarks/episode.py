"""A whole episode, beside the container commands with which other harnesses hold one.

Ours begins a run, runs 20 commands, writes a submission, has it scored, finishes, and reads the result. The baseline
is `up`, 20 `exec` and `down`, with the options and the compose file of Inspect 0.3. It leaves out Inspect's other
calls (`config`, `ps`, `pwd` and the removal of images), calls Compose directly and not through `docker`, and scores
nothing. Its container stops at the first signal, so no grace period is waited out. The two take turns, a few
seconds apart, so the grader's checker is still loaded from the episode before.
"""

import itertools
import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.jobs import in_turns, trivial_job
from benchmarks.rows import Row
from tests.deploy.namespace import tool
from tests.support import docker
from tests.support.service import Service
from tests.support.tasks import submission

COMMANDS = 20
TIMES = 10


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="mlproctor-bench-") as name:
        folder = Path(name)
        with docker.engine(folder / "engine") as engine, Service(folder, starter_tasks=False) as service:
            task, errors, project = service.new_task(), itertools.count(1), Project(folder, engine)
            ours, theirs = in_turns(TIMES, lambda: episode(service, task, next(errors)), project.episode)
    work = f"An episode: begin, {COMMANDS} commands, a scored submission, finish"
    return [Row(work, ours, "ms", f"docker compose up, {COMMANDS} exec, down", theirs, at_most=0.15)]


def episode(service: Service, task: str, error: int) -> None:
    """Each has a submission of its own, so that nothing is known about it beforehand."""
    run = service.operator.begin(task)
    for _ in range(COMMANDS):
        trivial_job(run)
    run.write("submission.csv", submission(error))
    evaluation = run.evaluate().wait()
    assert round(float(evaluation.raw_score)) == error, evaluation
    run.finish()
    assert service.operator.result(run.id).status == "ok"


class Project:
    def __init__(self, folder: Path, engine: docker.Engine) -> None:
        container = {
            "image": engine.image,
            "command": "tail -f /dev/null",
            "init": True,
            "network_mode": "none",
            "stop_grace_period": "1s",
        }
        (file := folder / "compose.yaml").write_text(json.dumps({"services": {"default": container}}))
        self._command = [tool("docker-compose"), "--ansi", "never", "--project-name", "episode", "-f", file]
        self._environment = {"DOCKER_HOST": engine.host, "HOME": str(folder)}

    def episode(self) -> None:
        self._compose("up", "--detach", "--wait")
        for _ in range(COMMANDS):
            self._compose("exec", "--workdir", "/", "default", "true")
        self._compose("down", "--volumes")

    def _compose(self, *arguments: str) -> None:
        ended = subprocess.run(
            [*self._command, *arguments], env=self._environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        assert ended.returncode == 0, ended.stderr
