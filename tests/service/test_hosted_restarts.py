"""A hosted agent goes on after its service is killed, or drops its call."""

import os

import pytest

from mlproctor import operations as ops
from mlproctor._admin.agents import NewAgent
from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import Declaration
from mlproctor._admin.hosting import Hosting
from tests.support.service import Service
from tests.support.waiting import until

# The first start of seed 1 leaves a note, which `validate` saves, and hangs. Every other start hands in the sample.
AGENT = """
if [ "$PROCTOR_SEED" = 1 ] && [ ! -e note ]; then
    echo saved > note; proctor validate note >&2; echo working; sleep 300
fi
cat note; cp /data/sample_submission.csv submission.csv
"""


def test_after_kill_9_the_agent_starts_again_on_its_files_and_the_experiment_closes(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service, AdminClient(service.url, service.token) as client:
        client.agents.add(NewAgent(spec={"id": "sample", "command": ["sh", "-c", AGENT]}, files=[]))
        declaration = Declaration(
            system="ours",
            tasks=[service.new_task()],
            seeds=[1, 2],
            hosting=Hosting(agent="sample"),
            parallel=1,
        )
        experiment = client.experiments.declare(declaration).id
        (launch,) = until(lambda: [each for each in client.launches.all() if each.run])
        until(lambda: client.call(ops.JobStatus(run=launch.run, job=launch.jobs[0])).stdout == "working\n")

        service.kill()
        service.start()

        until(lambda: client.experiments.read(experiment).state == "closed")
        jobs = [
            client.call(ops.JobStatus(run=launch.run, job=job))
            for job in client.launches.read(launch.id).jobs
        ]
        assert [(job.state, job.stdout) for job in jobs] == [("lost", "working\n"), ("succeeded", "saved\n")]
        second, first = client.runs.all()
        assert (first.status, second.status) == ("ok", "ok")
        assert first.lost_to["job_lost"] > 0 == second.lost_seconds
        assert service.operator.post("/v1/audit/check", None)["problems"] == []
    assert "Traceback" not in service.log.read_text()


DROP_ONE_CALL = """
import sys
if sys.argv[1:2] == ["serve"]:
    import h11
    from mlproctor_workers.agents.relay import _Peer
    receive = _Peer.receive
    async def drop(peer, *rest):
        event = await receive(peer, *rest)
        if isinstance(event, h11.Response):
            _Peer.receive = receive
            raise ConnectionResetError
        return event
    _Peer.receive = drop
"""


@pytest.mark.thorough
def test_an_agent_that_dies_of_a_dropped_call_starts_again_and_one_that_just_dies_does_not(
    tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(DROP_ONE_CALL)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with (
        Service(tmp_path, cold=True, starter_tasks=False) as service,
        AdminClient(service.url, service.token) as client,
    ):
        client.agents.add(
            NewAgent(spec={"id": "frail", "command": ["sh", "-c", "proctor status; exit 1"]}, files=[])
        )
        launch = client.launches.create(service.new_task(), Hosting(agent="frail")).id
        run = until(lambda: client.launches.read(launch).run)
        assert service.finished(service.operator.run(run)).status == "agent_failure"
        jobs = [client.call(ops.JobStatus(run=run, job=job)) for job in client.launches.read(launch).jobs]
        assert [(job.code, job.exit_code) for job in jobs] == [("cut_off", 1), (None, 1)]
