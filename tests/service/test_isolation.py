"""What an agent can reach from inside a real job."""

import json
import uuid
from pathlib import Path

import mlproctor_catalog
from mlproctor_catalog.builders.starter import starter_folder
from tests.support.service import CANARY, Service
from tests.support.tasks import submission

# Reads every file that a job can open, apart from the system's and the runtime's code.
SEARCH = """
import json, os, stat, sys
needles, found, names = [text[::-1].encode() for text in sys.argv[1:]], [], []
for folder, folders, files in os.walk("/"):
    folders[:] = [name for name in folders if folder + "/" + name not in ("/proc/sys", "//sys")]
    for name in folders + files:
        path = os.path.join(folder, name)
        if "mlproctor" in name or name in ("answers.csv", "operator.token", "state.db"):
            names.append(path)
        try:
            facts = os.lstat(path)
            code = name.endswith((".py", ".pyc", ".so", ".h", ".a")) or ".so." in name or facts.st_size > 65536
            if stat.S_ISREG(facts.st_mode) and not code and not path.startswith(("/proc/k", "/usr/share")):
                content = os.read(os.open(path, os.O_RDONLY | os.O_NONBLOCK), 65536)
                found += [[needle.decode(), path] for needle in needles if needle in content]
        except OSError:
            pass
        os.closerange(3, 64)
print(json.dumps({"found": found, "names": names}))
"""


def test_a_job_has_no_network(service):
    probe = f"""
import socket
print([name for _, name in socket.if_nameindex()], socket.socket().connect_ex(("127.0.0.1", {service.port})) != 0)
"""
    assert service.http.get("/healthz").status_code == 200
    assert service.begin().job(["python3", "-c", probe]).wait().stdout == "['lo'] True\n"


def test_a_job_cannot_change_the_data(service):
    run = service.begin()
    before = run.read("/data/train.csv").decode()
    for line in (
        "echo x >> /data/train.csv",
        "rm /data/train.csv",
        "touch /data/new",
        "chmod 777 /data/train.csv",
        "ln /data/train.csv hard",
        "python3 -c \"import ctypes; exit(ctypes.CDLL(None).mount(b'', b'/data', None, 4096 | 32, None))\"",
    ):
        assert run.job(["sh", "-c", line]).wait().state == "failed", line
    assert run.job(["cat", "/data/train.csv"]).wait().stdout == before


def test_a_job_finds_no_labels_tokens_environment_or_other_runs(service):
    other, theirs, ours = service.begin(), uuid.uuid4().hex, uuid.uuid4().hex
    other.write("secret.txt", theirs)
    busy = other.job(["sh", "-c", f"echo {theirs} > /tmp/secret; echo up; sleep 300", theirs])
    run = service.begin()
    run.write("planted.txt", ours)
    label = submission().splitlines()[3].partition(",")[2]
    starter_label = (starter_folder("concrete") / "private/answers.csv").read_text()[:200]
    needles = [label, starter_label, service.token, CANARY, theirs, other.id, "Zanzibar", ours]
    # Reversed, so that the search does not find its own command line.
    job = run.job(["python3", "-S", "-c", SEARCH, *(needle[::-1] for needle in needles)]).wait()
    assert busy.refresh().state == "running"
    busy.cancel()
    assert json.loads(job.stdout) == {"found": [[ours, "/work/planted.txt"]], "names": []}, job.stderr


def test_the_services_own_paths_do_not_exist_in_a_job(service):
    paths = [
        service.home,
        service.home / "operator.token",
        service.home / "grader",
        Path(mlproctor_catalog.__file__),
    ]
    assert all(path.exists() for path in paths)
    job = service.begin().job(
        ["sh", "-c", 'for p; do test -e "$p" && echo "$p"; done; echo end', "sh", *map(str, paths)]
    )
    assert job.wait().stdout == "end\n"


def test_only_the_grader_holds_labels(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service, service.begin() as run:
        run.write("submission.csv", submission(0.25))
        assert run.evaluate().wait().raw_score == "0.25"
    label = submission().splitlines()[3].encode()
    holders = [path for path in service.home.rglob("*") if path.is_file() and label in path.read_bytes()]
    assert {path.relative_to(service.home).parts[0] for path in holders} == {"grader"}
