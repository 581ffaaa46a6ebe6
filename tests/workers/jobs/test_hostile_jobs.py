"""Whatever a job does to its own workspace and processes, it does not end `lost`."""

import os
import random

import pytest

pytestmark = pytest.mark.system

SEED, DEPTH = int(os.environ.get("TEST_SEED", 17)), int(os.environ.get("TEST_DEPTH", 1))
PATHS = ["a", "b", "a/a", "a/b", "b/a", "m.py", "submission.csv", "./-rf", "'new\nline'", r"$(printf '\377')"]
PATHS += ["$(printf %0255d 0)", r"$(printf '\001%.0s' $(seq 200))", "'é \u202e'", "."]
MOVES = [
    "echo $$ > {0}",
    "mkdir -p {0}",
    "rm -rf {0}",
    "mv {0} {1}",
    "cp -a {0} {1}",
    "ln {0} {1}",
    "ln -s {0} {1}",
    "ln -s / {0}",
    "ln -s $(printf %04000d 0) {0}",
    r"ln -s $(printf '\377') {0}",
    "mkfifo {0}",
    "python3 -S -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' {0}",
    "chmod 0 {0}",
    "chmod -R 1111 {0}",
    "touch -d @99999999999999 {0}",
    "touch -d @-99999999999 {0}",
    "truncate -s 3M {0}",
    "truncate -s 1T {0}",
    "fallocate -l 3M {0}",
    "yes > {0}",
    "(cd {0} && seq 400 | xargs touch)",
    "mkdir -p {0}/$(yes d/ | head -300 | tr -d '\\n')",
    "mkdir -p {0}/$(yes $(printf %0250d 0)/ | head -30 | tr -d '\\n')",
    "(exec 3> {0}; rm {0}; yes >&3)",
    "head -c 3M /dev/zero; head -c 3M /dev/urandom >&2",
    "yes > /tmp/full",
    "rm -rf ~; ln -s /work/{0} ~; chmod 0 /tmp",
    "(while :; do mv {0} {1}; mv {1} {0}; done &)",
    "for n in $(seq 99); do sleep 9 & done",
    "printf N >&0; printf R > /proc/1/fd/0",
    "exec >&- 2>&-",
    "kill -9 -1",
    "kill -STOP 1 $$",
    "tail /dev/zero",
]
ARGVS = [
    ["."],
    ["-x"],
    ["./a"],
    ["/dev/null"],
    ["sh", "-c", "exit 255"],
    ["true", "'\"\\\n$(", "x" * 130_000],
]


@pytest.mark.parametrize("round", range(DEPTH))
def test_no_job_can_make_itself_lost(service, round):
    choose = random.Random(f"{SEED} {round}")
    run = service.begin(disk_mib=4, files=200, memory_mib=128, processes=32)
    moves = choose.sample(MOVES, len(MOVES)) + choose.choices(MOVES[:8], k=len(MOVES))
    choose.shuffle(moves)
    lines = ["; ".join(move.format(*choose.sample(PATHS, 2)) for move in moves[at::22]) for at in range(22)]
    for argv in [["sh", "-c", line] for line in lines] + choose.sample(ARGVS, 4):
        service.op("write", run=run.id, path=choose.choice(PATHS[:7]), base64="eA==")
        job = run.job(argv, seconds=1).wait()
        assert job.state != "lost", (argv, job.code, service.log.read_text()[-3000:])
    assert run.job(["true"]).wait().state == "succeeded"
    run.finish()
    assert service.finished(run).status != "infra_failure"
