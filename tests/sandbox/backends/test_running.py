"""What every sandbox does with a command."""

import json
import os
import shutil

import pytest

from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import SandboxError
from tests.support.waiting import until


def test_output_streams_and_exit_code_come_back_apart(bench):
    result = bench.sh("echo out; echo err >&2; exit 3")
    assert (result.ended, result.stdout, result.stderr) == (("exited", 3), "out\n", "err\n")


def test_a_signal_gives_128_plus_its_number_and_no_remark(bench):
    result = bench.sh("kill -TERM $$")
    assert (result.ended, result.stderr) == (("exited", 143), "")


def test_a_job_starts_in_the_work_folder_and_reads_the_data(bench):
    (bench.data / "train.csv").write_text("id,y\n")
    assert bench.run("cp", "/data/train.csv", "copy.csv").ended == ("exited", 0)
    assert (bench.work / "copy.csv").read_text() == "id,y\n"


def test_variables_say_where_the_folders_really_are(bench):
    (bench.data / "a").write_text("a")
    bench.output('cd / && cp "$PROCTOR_DATA/a" "$PROCTOR_WORK/b"')
    assert (bench.work / "b").read_text() == "a"


def test_arguments_and_variables_arrive_unchanged(bench):
    awkward = ["", "it's", '"$HOME" `id` $(id) \\', "two\nlines\n", "*", "--bind", "é漢🙂", "\x01\x7f"]
    echo = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['SEED']]))"
    result = bench.run("python3", "-c", echo, *awkward, env={"SEED": "".join(awkward)})
    assert json.loads(result.stdout) == [awkward, "".join(awkward)]


@pytest.mark.parametrize(("count", "size"), [(7, 128 * 1024 - 1), (20_000, 10)])
def test_a_very_long_command_line_runs(bench, count, size):
    assert bench.run("sh", "-c", "echo $# ${#1}", "sh", *["x" * size] * count).stdout == f"{count} {size}\n"


def test_nothing_is_inherited_from_the_service_but_the_blas_settings(bench, monkeypatch):
    monkeypatch.setenv("SERVICE_SECRET", "hunter2")
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "262144")
    variables = bench.output("env")
    assert "hunter2" not in variables
    assert "OPENBLAS_L2_SIZE=262144" in variables


@pytest.mark.ci_sandboxes("bubblewrap")
def test_thread_counts_follow_the_cores_granted(bench):
    assert bench.output("echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS", cores=3) == "3 3 3"


def test_standard_input_is_empty(bench):
    assert bench.output("wc -c") == "0"


def test_a_job_inherits_no_other_open_file(bench):
    code = "import os; print([n for n in range(3, 256) if os.path.exists(f'/dev/fd/{n}')])"
    assert bench.python(code).stdout == "[]\n"


@pytest.mark.parametrize("program", ["no-such-program", "./absent.sh", "python3 train.py", "cd", "-x", ""])
@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_missing_program_is_named(bench, program):
    result = bench.run(program)
    assert result.ended == ("program_not_found", 127)
    assert f"{program}: program not found" in result.stderr


@pytest.mark.parametrize("program", ["./train.py", "./folder"])
@pytest.mark.ci_sandboxes("bubblewrap")
def test_what_cannot_be_executed_gives_126(bench, program):
    (bench.work / "train.py").write_text("print(1)")
    (bench.work / "folder").mkdir()
    result = bench.run(program)
    assert result.ended == ("program_not_found", 126)
    assert "not an executable file" in result.stderr


@pytest.mark.parametrize("first_line", [b"#!/opt/absent/python\n", b"#!/bin/sh\r\n", b"#! /absent -x\n"])
@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_script_without_its_interpreter_says_so(bench, first_line):
    (bench.work / "run").write_bytes(first_line)
    (bench.work / "run").chmod(0o755)
    result = bench.run("./run")
    assert result.ended == ("program_not_found", 127)
    assert "#! line" in result.stderr


@pytest.mark.parametrize(
    ("argument", "reason"), [("a\0b", "NUL"), ("\ud800", "Unicode"), ("x" * 2**17, "longer")], ids=range(3)
)
@pytest.mark.ci_sandboxes("bubblewrap")
def test_an_impossible_argument_is_the_commands_fault(bench, argument, reason):
    result = bench.run("echo", argument)
    assert result.ended == ("program_not_found", 126)
    assert reason in result.stderr


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_program_that_itself_exits_127_was_found(bench):
    (bench.work / "run").write_text("#!/bin/sh\nno-such-program\n")
    (bench.work / "run").chmod(0o755)
    assert bench.run("./run").ended == ("exited", 127)


def test_a_job_cannot_pass_for_a_failure_of_the_sandbox(bench):
    assert bench.sh("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1").ended == ("exited", 1)


def test_a_job_that_locks_the_work_folder_does_not_break_the_next(bench):
    bench.output("touch kept; chmod 0 .")
    assert bench.output("ls") == "kept"


def test_a_missing_work_folder_is_a_failure_of_the_sandbox(bench):
    bench.work.rmdir()
    with pytest.raises(SandboxError, match="No such file"):
        bench.run("true")


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_variable_that_cannot_be_set_is_a_failure_of_the_sandbox(bench):
    with pytest.raises(SandboxError, match="A-B"):
        bench.run("true", env={"A-B": "1"})


def test_the_caller_can_read_and_remove_what_a_job_made(bench):
    bench.output("mkdir -p a/b; echo made > a/b/c")
    assert (bench.work / "a/b/c").read_text() == "made\n"
    shutil.rmtree(bench.work)


def test_output_can_be_read_while_the_job_runs(bench):
    job = bench.start("""python3 -c 'import time; print("epoch 1"); time.sleep(90)'""")
    until(lambda: bench.stdout.text() == "epoch 1\n")
    assert not job.done()


def test_a_flood_of_output_keeps_its_head_and_tail(bench):
    stdout = Capture(1000)
    bench.sh("echo first; head -c 50000000 /dev/zero; echo last", stdout=stdout)
    assert stdout.total == 50_000_011
    assert stdout.text().startswith("first\n")
    assert stdout.text().endswith("last\n")
    assert len(stdout.text()) < 1100


@pytest.mark.parametrize("script", ["trap '' TERM; yes", "exec >&- 2>&-; sleep 90"])
def test_a_job_is_ended_at_its_time_limit(bench, script):
    result = bench.sh(script, seconds=0.2)
    assert result.ended == ("timed_out", None)
    assert result.outcome.wall_seconds >= 0.2


def test_stop_ends_a_running_job(bench):
    job = bench.start(f"sleep {bench.nap}")
    until(bench.nappers)
    bench.stop.set()
    assert job.result().ended == ("stopped", None)
    assert bench.nappers() == []


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_job_stopped_beforehand_never_runs(bench):
    bench.stop.set()
    assert bench.sh("touch ran").ended == ("stopped", None)
    assert not (bench.work / "ran").exists()


def test_background_children_die_with_the_job(bench):
    job = bench.start(
        f"nohup sleep {bench.nap} & (sleep {bench.nap} &); until [ -e go ]; do sleep 0.01; done"
    )
    until(lambda: len(bench.nappers()) == 2)
    (bench.work / "go").touch()
    assert job.result().ended == ("exited", 0)
    assert bench.nappers() == []


@pytest.mark.parametrize(
    "in_workstation",
    [False, pytest.param(True, marks=pytest.mark.ci_sandboxes("bubblewrap"))],
    ids=["alone", "in-a-workstation"],
)
def test_killing_the_service_kills_its_job(bench, in_workstation):
    if in_workstation:
        bench.with_workstation()
    with bench.in_another_process(f"sleep {bench.nap} & sleep {bench.nap}") as service:
        try:
            until(lambda: len(bench.nappers()) == 2)
        finally:
            service.kill()
    until(lambda: not bench.nappers())


def test_jobs_run_side_by_side_from_many_threads(bench):
    meet = "touch {0}; until [ $(ls | wc -l) = 4 ]; do sleep 0.01; done; echo {0}"
    results = bench.pool.map(lambda n: bench.output(meet.format(n)), range(4))
    assert list(results) == ["0", "1", "2", "3"]


def test_a_run_leaves_no_file_open_in_the_service(bench):
    bench.run("true")
    before = len(os.listdir("/dev/fd"))
    bench.run("true")
    bench.sh("sleep 90", seconds=0.05)
    until(lambda: len(os.listdir("/dev/fd")) <= before)


BURN = "import time\nwhile time.process_time() < 0.3: pass\nprint('burnt')\n"


def test_cpu_time_counts_a_child(metered):
    assert metered.sh(f'python3 -c "{BURN}"; true').outcome.cpu_seconds >= 0.27


def test_cpu_time_counts_a_job_that_was_stopped(metered):
    job = metered.start(f'python3 -c "{BURN}time.sleep(90)"')
    until(metered.stdout.text)
    metered.stop.set()
    assert job.result().outcome.cpu_seconds >= 0.27


def test_peak_memory_is_the_jobs_own(metered):
    assert 100 * 2**20 <= metered.sampled("held = b'x' * 100 * 2**20").peak_memory_bytes < 200 * 2**20
    assert 0 < metered.run("true").outcome.peak_memory_bytes < 20 * 2**20


@pytest.mark.system
@pytest.mark.ci_sandboxes("bubblewrap")
def test_the_scientific_stack_works_in_parallel(bench):
    result = bench.python(
        "import multiprocessing, joblib, pandas, scipy.stats\n"
        "from sklearn.datasets import make_regression\n"
        "from sklearn.linear_model import LinearRegression\n"
        "x, y = make_regression(n_features=3, random_state=0)\n"
        "print(round(LinearRegression().fit(pandas.DataFrame(x), y).score(x, y), 6))\n"
        "print(joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(n) for n in (-1, -2)))\n"
        "with multiprocessing.Pool(2) as pool: print(pool.map(abs, (-3, -4)))"
    )
    assert (result.stdout, result.stderr) == ("1.0\n[1, 2]\n[3, 4]\n", "")


@pytest.mark.ci_sandboxes("bubblewrap", "none")
def test_the_runtime_holds_nothing_of_mlproctor(bench):
    code = "import pkgutil; print([m.name for m in pkgutil.iter_modules() if 'proctor' in m.name])"
    assert bench.python(code).stdout == "[]\n"


@pytest.mark.ci_sandboxes("bubblewrap", "none")
def test_the_usual_tools_are_there(bench):
    script = "printf 'b,2\\na,1\\n' | sort | awk -F, '{print $1}' | gzip | gunzip | sed s/a/c/ | xargs"
    assert bench.output(f"{script}; bash -c 'echo {{1..3}}'; python -c 'print(4)'") == "c b\n1 2 3\n4"


def test_none_admits_that_it_does_not_isolate(unisolated):
    assert "isolation" in unisolated.sandbox.unenforced


def test_none_maps_only_whole_leading_folder_names(unisolated):
    result = unisolated.run("echo", "/work", "/data/x", "/workshop", "a/work", str(unisolated.work))
    work, data = unisolated.work, unisolated.data
    assert result.stdout == f"{work} {data}/x /workshop a/work {work}\n"


@pytest.mark.system
def test_a_job_that_reads_back_its_own_output_does_not_hang_what_relays_it(isolated):
    code = """
import os, random, select, time
out, err = (os.open(f"/proc/self/fd/{n}", os.O_RDONLY | os.O_NONBLOCK) for n in (1, 2))
end, choose = time.monotonic() + 1, random.Random(17)
while time.monotonic() < end:
    os.write(1, b".")
    for _ in range(choose.randrange(3000)): pass
    try: os.read(out, 1)
    except BlockingIOError: continue
    os.write(2, b".")
    while select.select([err], [], [], 0)[0]:
        assert time.monotonic() < end + 60, "nothing is relayed"
"""
    assert isolated.python(code).ended == ("exited", 0)
