"""What a GPU job gets, and the test of a GPU, with a stand-in driver that the job really loads."""

import os
import shutil
import stat
from dataclasses import replace

import pytest

from mlproctor_sandbox.host.driver import GpuFault
from mlproctor_sandbox.interface import RuntimeIdentity, SandboxError
from mlproctor_sandbox.process.gpu_test import prove_gpu
from mlproctor_sandbox.process.workstation import gpu_watch
from tests.support import nvidia
from tests.support.nvidia import BIG, CUDA_INIT, SMALL
from tests.support.waiting import until

pytestmark = pytest.mark.system


@pytest.fixture
def driver(tmp_path, monkeypatch):
    nvidia.install(tmp_path / "driver", monkeypatch)
    return tmp_path / "driver"


def test_a_gpu_job_has_the_driver_and_nvidia_smi(native_or_not, driver):
    prove_gpu(native_or_not.sandbox, SMALL)
    assert SMALL.uuid in native_or_not.output("nvidia-smi -q -x", gpu=SMALL)
    # Where Triton looks, by both the names that its releases link to.
    native_or_not.output('cd "$TRITON_LIBCUDA_PATH" && ls -L libcuda.so libcuda.so.1', gpu=SMALL)


def test_a_job_that_sets_its_own_search_paths_keeps_the_driver(bubblewrap, driver):
    script = f"export PATH=/usr/bin:/bin LD_LIBRARY_PATH=/work; {CUDA_INIT}; nvidia-smi -q -x"
    assert bubblewrap.output(script, gpu=SMALL).startswith("0\n<?xml")


def test_the_driver_brings_a_system_library_that_the_runtime_lacks(bubblewrap, driver):
    nvidia.write_driver(driver, "-Wl,--no-as-needed", "-l:libBrokenLocale.so.1")
    assert bubblewrap.output("find /usr -name 'libBrokenLocale*'") == ""
    assert bubblewrap.output(CUDA_INIT, gpu=SMALL) == "0"


def test_only_a_gpu_job_has_any_of_it_and_only_its_own_device(bubblewrap, driver):
    nodes = bubblewrap.output("echo /dev/nv*", gpu=SMALL)
    assert sorted(nodes.split()) == ["/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidiactl"]
    search = "find / -path /proc -prune -o \\( -name '*nvidia*' -o -name 'libcuda*' \\) -print"
    assert bubblewrap.output(f"{search}; env | grep -i 'nvidia\\|cuda'; true") == ""
    assert bubblewrap.errno("open('/proc/self/comm', 'w')") == "EROFS"


def test_without_isolation_cuda_is_told_which_device_to_use(unisolated, driver):
    show = 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"'
    assert (unisolated.output(show, gpu=SMALL), unisolated.output(show)) == (f"[{SMALL.uuid}]", "[]")


def test_of_proc_a_gpu_job_can_write_only_its_processes_own_files(bubblewrap, driver):
    code = """
import os
def writable(path):
    return not (os.path.islink(path) or os.statvfs(path).f_flag & os.ST_RDONLY)
shared = ["/proc/1/mem", "/proc/1/task/1/mem"]
for folder, folders, files in os.walk("/proc"):
    folders[:] = [name for name in folders if folder != "/proc" or not name.isdigit()]
    shared += [os.path.join(folder, name) for name in folders + files]
assert {"/proc/cpuinfo", "/proc/driver", "/proc/sys/kernel/core_pattern"} <= set(shared)
print([*filter(writable, shared)], writable("/proc/self/comm"), os.listdir("/proc/sys").count("fs"))
"""
    result = bubblewrap.python(code, gpu=SMALL)
    assert result.stdout == "[] True 0\n", result


def test_a_gpu_job_cannot_change_the_driver_or_the_runtime(bubblewrap, driver):
    places = "/bin /lib /run/nvidia/lib /lib/libcuda.so.1 /bin/nvidia-smi /usr/lib"
    assert bubblewrap.output(f"for f in {places}; do [ -e $f -a ! -w $f ] || echo $f; done", gpu=SMALL) == ""


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("-DINIT_ERROR=999", r"cuInit gives CUDA_ERROR_UNKNOWN \(999\)"),
        ("-DINIT_ERROR=12345", r"cuInit gives an error \(12345\)"),
        ("-DFREE_MIB=700", "other programs are using it, and leave 700 of 15360 MiB"),
        ("-DADDEND=2", "adds 1 to 41 gives 43"),
    ],
)
def test_a_gpu_that_does_not_work_fails_its_test_with_the_cause(bubblewrap, driver, option, cause):
    nvidia.write_driver(driver, option)
    with pytest.raises(GpuFault, match=cause):
        prove_gpu(bubblewrap.sandbox, SMALL)


@pytest.mark.parametrize(
    ("option", "cause"),
    [("-DCUDA=12080", "the driver is for 12"), ("-DCAPABILITY=70", r"compute capability 7\.5, not 7\.0")],
)
def test_a_gpu_fails_its_test_if_it_is_too_old_for_a_runtimes_cuda(
    bubblewrap, driver, monkeypatch, option, cause
):
    sandbox, named = bubblewrap.sandbox, RuntimeIdentity("python-ml", "a" * 64)
    held = {"nvidia-cuda-runtime": "13.0.96"}
    monkeypatch.setattr(sandbox, "runtimes", lambda: {named.name: named})
    monkeypatch.setattr(sandbox, "packages", lambda runtime: held if runtime == named else {})
    prove_gpu(sandbox, SMALL)
    nvidia.write_driver(driver, option)
    with pytest.raises(GpuFault, match=f"python-ml is built for CUDA 13.*{cause}"):
        prove_gpu(sandbox, SMALL)
    held = {"nvidia-cuda-runtime-cu12": "12.6.77"}
    prove_gpu(sandbox, SMALL)


def test_a_job_that_would_get_another_device_fails_the_test(bubblewrap, driver):
    with pytest.raises(GpuFault, match=f"should see only this device.*{SMALL.uuid}"):
        prove_gpu(bubblewrap.sandbox, BIG)


def test_a_missing_node_or_library_is_named(bubblewrap, driver):
    with pytest.raises(GpuFault, match="/dev/nvidia200 does not exist"):
        bubblewrap.run("true", gpu=replace(SMALL, minor=200))
    (driver / f"libnvidia-gpucomp.so.{nvidia.RELEASE}").unlink()
    with pytest.raises(GpuFault, match=r"cuModuleLoadData gives .*221"):
        prove_gpu(bubblewrap.sandbox, SMALL)


def test_the_node_that_a_first_use_of_cuda_makes_is_made_for_the_job(bubblewrap, driver):
    (driver / "dev/nvidia-uvm").unlink()
    (driver / "nvidia-modprobe").write_text(
        f'#!/bin/sh\n[ "$*" = "-u -c=0" ] && ln -s /dev/null {driver}/dev/nvidia-uvm'
    )
    (driver / "nvidia-modprobe").chmod(0o755)
    assert bubblewrap.output("ls /dev/nvidia-uvm", gpu=SMALL) == "/dev/nvidia-uvm"


def test_a_test_that_is_cut_short_says_nothing_of_the_device(bubblewrap, driver):
    nvidia.write_driver(driver, "-DINIT_CRASHES=1")
    with pytest.raises(SandboxError, match="did not finish: exited, 137") as raised:
        prove_gpu(bubblewrap.sandbox, SMALL)
    assert not isinstance(raised.value, GpuFault)


def test_in_docker_a_gpu_passes_only_if_the_engine_brings_the_driver(contained, engine, tmp_path):
    with pytest.raises(GpuFault, match=r"libcuda\.so\.1: cannot open"):
        prove_gpu(contained.sandbox, SMALL, tmp_path)
    nvidia.write_driver(engine.driver)
    try:
        prove_gpu(contained.sandbox, SMALL, tmp_path)
        assert "libcuda.so.1: cannot open" in contained.sh(CUDA_INIT).stderr
    finally:
        shutil.rmtree(engine.driver)


RECEIVE = """
import ctypes, os, socket, time
server = socket.create_server("/tmp/s", family=socket.AF_UNIX)
def take(): return socket.recv_fds(server.accept()[0], 1, 1)[1][0]
print("up")
{}
while not os.path.exists("go"): time.sleep(0.05)
"""
SEND = """
import os, socket, time
client = socket.socket(socket.AF_UNIX)
client.connect("/tmp/s")
socket.send_fds(client, [b"."], [os.open({})])
{}
"""
NODE = "'/data/node', os.O_PATH"


def receiving(bench, code):
    """A CPU job. /data/node has a GPU's number, and is only ever opened as a path, which reaches no driver."""
    os.mknod(bench.data / "node", stat.S_IFCHR | 0o444, os.makedev(195, 200))
    job = bench.with_workstation().pool.submit(bench.python, RECEIVE.format(code), stdout=bench.stdout)
    until(lambda: bench.stdout.total or job.done())
    return job


@pytest.mark.parametrize(
    ("keep", "cause"),
    [
        ("take()", "for holding another job's GPU"),
        ("unread = server.accept()", "may have been holding"),
        ("pass", "may have been holding"),
        ("ctypes.CDLL(None).prctl(4, 0); take()", "holding another job's GPU"),
    ],
    ids=["open", "unread", "not accepted", "undumpable"],
)
def test_a_neighbour_that_keeps_the_device_is_dead_before_the_gpu_job_is_over(
    isolated, driver, monkeypatch, keep, cause
):
    monkeypatch.setattr(gpu_watch, "_PAUSE_SECONDS", 0.05)
    neighbour = receiving(isolated, f"os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '{isolated.nap}'); {keep}")
    until(isolated.nappers)
    sender = isolated.pool.submit(isolated.python, SEND.format(NODE, "open('sent', 'w')"), gpu=SMALL)
    until(lambda: (isolated.work / "sent").exists() or sender.done())
    if keep != "take()":
        monkeypatch.setattr(gpu_watch, "_DOUBT_SECONDS", 0)
    assert sender.result().ended == ("exited", 0)
    assert isolated.nappers() == []
    result = neighbour.result()
    assert (result.ended, cause in result.stderr) == (("exited", 137), True)


def test_a_neighbour_that_keeps_only_a_mapping_of_the_device_is_killed(bubblewrap, driver):
    (driver / "dev/nvidia0").unlink()
    (driver / "dev/nvidia0").symlink_to("/dev/zero")
    keep = "ctypes.CDLL(None).mmap(None, 4096, 1, 2, node := take(), None); os.close(node)"
    neighbour = receiving(bubblewrap, keep)
    bubblewrap.python(SEND.format("'/dev/nvidia0', os.O_RDONLY", ""), gpu=SMALL)
    assert "for holding another job's GPU" in neighbour.result().stderr


def test_a_neighbour_that_is_passed_a_file_by_a_gpu_job_carries_on(isolated, driver):
    """The GPU job is not over until a look has found that the neighbour, which has the file by then, has no device."""
    neighbour = receiving(isolated, "os.fork() or os._exit(0); os.openpty(); os.write(take(), b'shared')")
    received = "while not os.path.getsize('file'): time.sleep(0.02)"
    send = SEND.format("'file', os.O_WRONLY | os.O_CREAT, 0o644", received)
    assert isolated.python(send, gpu=SMALL).ended == ("exited", 0)
    (isolated.work / "go").touch()
    assert (neighbour.result().ended, (isolated.work / "file").read_text()) == (("exited", 0), "shared")


def test_no_thread_can_have_descriptors_of_its_own(isolated):
    stack = "ctypes.byref(ctypes.create_string_buffer(8192), 4096)"
    unshare, close_range = "call(libc.unshare(0x400))", "call(libc.syscall(436, 900, 900, 2))"
    clone = f"call(libc.clone(libc.getpid, {stack}, 0x10900, 0))"
    assert isolated.errnos(unshare, close_range, clone) == ["EPERM", "ENOSYS", "EPERM"]


def test_without_isolation_a_neighbour_may_open_the_device_as_nvidia_smi_does(unisolated, driver):
    os.mknod(unisolated.data / "node", stat.S_IFCHR | 0o444, os.makedev(195, 200))
    code = f"import os, time; os.open('{unisolated.data}/node', os.O_PATH); print('up'); time.sleep(90)"
    neighbour = unisolated.with_workstation().pool.submit(unisolated.python, code, stdout=unisolated.stdout)
    until(unisolated.stdout.text)
    unisolated.output("true", gpu=SMALL)
    unisolated.stop.set()
    assert neighbour.result().ended == ("stopped", None)
