"""A hosted agent from inside its sandbox, with the worker's relay and a stand-in for the gateway."""

import dataclasses
import io
import json
import socket
import tarfile

import pytest

from mlproctor._admin.hosting import ModelLimits
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Command, RuntimeMissing
from mlproctor_sandbox.open import DockerOptions, open_sandbox
from mlproctor_workers.agents import hosted
from mlproctor_workers.agents.relay import Relay
from tests.sandbox.bench import LIMITS, MIB, Result
from tests.support import agent_ports
from tests.support.agent_ports import RUN, TOKEN
from tests.support.files import write_files
from tests.support.waiting import until

PROBES = """
import glob, json, os, socket, urllib.error, urllib.request
def ask(route, key=os.environ.get("PROCTOR_TOKEN"), url=os.environ.get("PROCTOR_URL")):
    try:
        return urllib.request.urlopen(urllib.request.Request(url + route, headers={"x-api-key": key})).status
    except urllib.error.HTTPError as error:
        return error.code
def reaches(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
"""


@pytest.fixture
def gateway():
    with agent_ports.Gateway() as running:
        running.relay = Relay(running.url)
        yield running


def run_agent(bench, gateway, *argv, stdout=None, bounds=None, on_cpu=lambda _: None, **fields):
    limits = dataclasses.replace(LIMITS, **bounds or {})
    job = Command([], {"PROCTOR_SEED": "17"}, bench.work, bench.data, limits)
    stdout, stderr = stdout or Capture(), Capture()
    with agent_ports.hosted(gateway.relay, argv, **fields).command(job, bench.work.parent, on_cpu) as command:
        outcome = bench.execute(command, stdout, stderr, bench.stop)
    return Result(
        dataclasses.replace(outcome, ending=hosted.ending(command, outcome)), stdout.text(), stderr.text()
    )


def printed(result):
    assert result.ended == ("exited", 0), result
    return json.loads(result.stdout)


def test_an_agent_has_its_folder_its_variables_and_its_port_at_once(bench, gateway, tmp_path):
    code = "print(json.dumps([ask('/v1/models'), open(os.environ['PROCTOR_INSTRUCTIONS']).read(), dict(os.environ)]))"
    folder = write_files(tmp_path / "agent", {"main.py": PROBES + code})
    model = {"model": "m", "model_apis": ["messages"], "limits": ModelLimits(max_cost=2.5)}
    result = run_agent(
        bench, gateway, "sh", "-c", "python3 /agent/main.py", folders={"/agent": folder}, **model
    )
    status, instructions, env = printed(result)
    assert status == 200
    assert "Predict y." in instructions
    assert env["PROCTOR_TOKEN"] == env["OPENAI_API_KEY"] == env["ANTHROPIC_API_KEY"] != TOKEN
    assert env["OPENAI_BASE_URL"] == env["ANTHROPIC_BASE_URL"] + "/v1" == env["PROCTOR_URL"] + "/v1"
    names = ("RUN", "MODEL", "MODEL_API", "MAX_COST", "MAX_STEPS", "SEED")
    assert [env.get(f"PROCTOR_{name}") for name in names] == [RUN, "m", "anthropic", "2.5", None, "17"]
    assert not list(tmp_path.glob("agent-*"))


def test_an_agent_reaches_nothing_but_its_port_and_a_job_not_even_that(isolated, gateway, tmp_path):
    isolated.with_workstation()
    folder = write_files(tmp_path / "agent", {"main.py": ""})
    waiting = Capture()
    first = isolated.pool.submit(
        run_agent,
        isolated,
        gateway,
        "sh",
        "-c",
        'echo "$PROCTOR_TOKEN"; exec sleep 100',
        stdout=waiting,
        run="run-2",
    )
    others_secret = until(lambda: waiting.text().strip() or (first.done() and first.result()))

    job = isolated.python(
        PROBES + "print(json.dumps([reaches(8400), os.path.exists('/proctor'), os.path.exists('/agent'),"
        " [open(each).read() for each in glob.glob('/proc/[0-9]*/environ') if os.access(each, os.R_OK)]]))"
    )
    *found, environments = printed(job)
    assert found == [False, False, False]
    assert others_secret not in str(environments)

    with socket.create_server(("127.0.0.1", 0)) as canary:
        probe = f"""
files = [*glob.glob('/proctor/**', recursive=True), *glob.glob('/proc/[0-9]*/environ')]
files += glob.glob('/proc/[0-9]*/cmdline')
print(json.dumps({{
    "own": ask("/v1/runs/{RUN}/files/work/a"),
    "other run": ask("/v1/runs/run-2/files/work/a"),
    "other secret": ask("/v1/models", {others_secret!r}),
    "host": [reaches({canary.getsockname()[1]}), reaches({gateway.port})],
    "interfaces": [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "docker", "veth"))],
    "writable": [os.access(each, os.W_OK) for each in ("/agent", "/agent/main.py", "/proctor")],
    "seen": [open(each).read() for each in files if os.path.isfile(each) and os.access(each, os.R_OK)],
}}))"""
        found = printed(
            run_agent(isolated, gateway, "python3", "-c", PROBES + probe, folders={"/agent": folder})
        )
    seen = str(found.pop("seen"))
    assert "PROCTOR_TOKEN=" in seen
    assert TOKEN not in seen
    assert found == {
        "own": 200,
        "other run": 404,
        "other secret": 401,
        "host": [False, False],
        "interfaces": [],
        "writable": [False] * 3,
    }
    assert [call.target for call in gateway.calls] == [f"/v1/runs/{RUN}/files/work/a"]
    isolated.stop.set()
    assert first.result().ended == ("stopped", None)


def test_the_port_needs_no_process_that_an_agent_could_kill(bubblewrap, gateway):
    code = "print(json.dumps([open(each).read().strip() for each in glob.glob('/proc/[0-9]*/comm')]))"
    names = printed(run_agent(bubblewrap, gateway, "python3", "-c", PROBES + code))
    assert [name for name in names if name not in ("sh", "sleep")] == ["python3"]


def test_an_agent_is_warned_before_its_time_is_up(bench, gateway, monkeypatch):
    script = "trap 'echo saved; exit 0' TERM; sleep 100 & wait"
    monkeypatch.setattr(hosted, "WARNING_SECONDS", LIMITS.seconds - 1)
    monkeypatch.setattr(hosted, "WARNING_SHARE", 1)
    result = run_agent(bench, gateway, "sh", "-c", script)
    assert (result.outcome.ending, result.stdout) == ("timed_out", "saved\n")
    assert result.outcome.wall_seconds >= 1


def test_an_agent_ends_with_its_own_code_or_as_a_missing_program(bench, gateway):
    assert run_agent(bench, gateway, "sh", "-c", "exit 7").ended == ("exited", 7)
    assert run_agent(bench, gateway, "no-such-agent").ended == ("program_not_found", 127)


def test_an_agent_outlives_a_child_that_takes_too_much_memory(limited, gateway):
    hog = "python3 -c 'import time; held = b\"x\" * 300 * 2**20; time.sleep(60)'"
    result = run_agent(
        limited,
        gateway,
        "sh",
        "-c",
        f"{hog}; echo $?; until [ -e told ]; do sleep 0.05; done",
        bounds={"memory_bytes": 128 * MIB},
        on_cpu=lambda seconds: seconds > 0 and (limited.work / "told").touch(),
    )
    assert printed(result) == 137
    alone = run_agent(limited, gateway, "sh", "-c", f"exec {hog}", bounds={"memory_bytes": 128 * MIB})
    assert alone.outcome.ending == "out_of_memory"


def test_what_a_sandbox_cannot_give_is_refused_with_the_remedy(native_or_not, gateway):
    with pytest.raises(RuntimeMissing, match=r"runs no images.*--sandbox docker"):
        run_agent(native_or_not, gateway, "true", spec={"image": "team/agent:3"})
    if native_or_not.sandbox.name == "none":
        with pytest.raises(RuntimeMissing, match="use bubblewrap or Docker"):
            run_agent(native_or_not, gateway, "true", spec={"layout": "mlebench"})


START = """
set -e
eval "$(conda shell.bash hook)"
conda activate agent
cd $AGENT_DIR
sed -i 's|/home/||g' /home/instructions.txt
echo 'Steps: ${STEP_LIMIT}' | envsubst >> /home/instructions.txt
cat /home/instructions.txt /home/data/description.md > full.txt
mv full.txt $LOGS_DIR/ && touch $CODE_DIR/code.py
test "$TIME_LIMIT_SECS" -gt 60 -a ! -w /home/data/ -a "$(find /home/data/ -name '*.png')" = /home/data/train/a.png
python main.py
bash /home/validate_submission.sh $SUBMISSION_DIR/submission.csv
"""
MAIN = """
import os, pathlib, shutil, urllib.request
home = pathlib.Path(__file__).resolve().parent.parent
shutil.copyfile(home / "data/sample_submission.csv", "draft.csv")
os.replace("draft.csv", home / "submission/submission.csv")
form = b'--b\\r\\nContent-Disposition: form-data; name="file"; filename="s"\\r\\n\\r\\nid,y\\r\\n\\r\\n--b--\\r\\n'
assert b"running" in urllib.request.urlopen("http://localhost:5000/health").read()
headers = {"Content-Type": "multipart/form-data; boundary=b"}
request = urllib.request.Request("http://localhost:5000/validate", form, headers)
print(urllib.request.urlopen(request).read().decode(), end="")
"""


@pytest.mark.parametrize(
    "artifact",
    ["submission.csv", pytest.param("out/predictions.csv", marks=pytest.mark.ci_sandboxes("bubblewrap"))],
)
def test_an_agent_for_mle_bench_finds_its_layout(isolated, gateway, tmp_path, artifact):
    checked = []

    def validate(call, handler):
        checked.append((isolated.work / call.json["path"]).read_bytes())
        return {"valid": len(checked) > 1, "problems": ["no rows"] * (len(checked) == 1), "repairs": []}

    gateway.answer = validate
    write_files(isolated.data, {"sample_submission.csv": "id,y\n1,0\n", "train/a.png": ""})
    folders = {"/agent": write_files(tmp_path / "agent", {"start.sh": START, "main.py": MAIN})}
    fields = {"folders": folders, "spec": {"layout": "mlebench"}, "path": artifact}
    result = run_agent(isolated.with_workstation(), gateway, "bash", "/home/agent/start.sh", **fields)
    assert result.ended == ("exited", 0), result
    answers = [json.loads(line)["result"] for line in result.stdout.splitlines()]
    assert answers == ["Submission invalid!\n- no rows", "Submission is valid."]
    assert checked == [b"id,y\r\n", b"id,y\n1,0\n"]
    assert (isolated.work / artifact).read_text() == "id,y\n1,0\n"
    told = (isolated.work / "logs/full.txt").read_text()
    assert all(part in told for part in ("`submission/submission.csv`", "Steps: 500", "Predict y."))
    assert (isolated.work / "code/code.py").exists()


def test_an_agent_runs_in_its_own_image_which_keeps_what_it_has_in_home(contained, engine, gateway):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ("home/notes.txt", "home/agent/built.txt"):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    made = engine.client.containers.create(engine.image, ["true"], network_mode="none")
    made.put_archive("/", archive.getvalue())
    image = made.commit("team/agent", "3", changes=["ENV FLAVOUR=own"])
    made.remove()
    unfit = engine.client.containers.create(engine.image, ["true"], network_mode="none")
    unfit.commit("team/unfit", changes=["ENV PATH=/nowhere"])
    unfit.remove()
    listed = ["team/unfit", "team/agent:3", "team/absent"]
    contained.sandbox = open_sandbox(
        "docker", docker=DockerOptions("agents", engine.image, agent_images=listed)
    )

    script = "echo $FLAVOUR $(cat /home/notes.txt) $(cat /home/agent/built.txt); touch /home/agent/built.txt"
    result = run_agent(
        contained, gateway, "sh", "-c", script, spec={"image": "team/agent:3", "layout": "mlebench"}
    )
    assert (result.ended, result.stdout) == (("exited", 0), "own home/notes.txt home/agent/built.txt\n"), (
        result
    )
    assert f"sha256:{result.outcome.runtime.sha256}" == image.id
    assert contained.sandbox.images() == ["team/agent:3"]
    for name in (engine.image, "team/unfit"):
        with pytest.raises(RuntimeMissing, match="does not offer the image"):
            run_agent(contained, gateway, "true", spec={"image": name})
