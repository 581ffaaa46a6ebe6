"""What a job cannot see or do, shown from inside. Every probe is aimed at something that the test made."""

import os
import platform
import socket
import stat

import pytest

from mlproctor_sandbox.backends.kubernetes import keepers
from tests.support.waiting import until

# In a pod this cannot be entered.
SEALED = "-path /dev/mqueue/closed -prune -o"


def test_loopback_is_the_only_interface(isolated):
    assert isolated.python("import socket; print(socket.if_nameindex())").stdout == "[(1, 'lo')]\n"


def test_a_listener_on_the_host_cannot_be_reached(isolated):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        socket.create_connection(address).close()
        assert isolated.errno(f"socket.create_connection({address})") == "ECONNREFUSED"


def test_a_job_can_talk_to_itself_on_localhost(isolated):
    talk = "s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())"
    assert isolated.errno(talk) == "allowed"


def test_a_socket_family_that_ignores_namespaces_cannot_be_made(isolated):
    assert isolated.errno("socket.socket(40, socket.SOCK_STREAM)") == "EAFNOSUPPORT"


def test_data_cannot_be_changed(isolated):
    (isolated.data / "a").write_text("kept")
    changes = ["echo x > /data/a", "rm /data/a", "chmod 0 /data/a", "touch /data/b", "ln /data/a /work/a"]
    codes = isolated.output("".join(f"({change}); echo $?; " for change in changes)).split()
    assert [code in ("1", "2") for code in codes] == [True] * len(changes), codes
    assert [file.read_text() for file in isolated.data.iterdir()] == ["kept"]


def test_data_cannot_be_remounted(isolated):
    remount_bind = 32 | 4096
    assert isolated.errno(f"call(libc.mount(None, b'/data', None, {remount_bind}, None))") == "EPERM"


def test_only_work_and_scratch_space_are_writable(isolated):
    folders = "/ /data /dev /dev/shm /etc /proc /proc/sys /tmp /usr /usr/local/lib /work".split()  # noqa: SIM905
    code = f"import os; print(*[f for f in {folders} if not os.statvfs(f).f_flag & os.ST_RDONLY])"
    # A container's /dev and /proc are root's, which its jobs are not.
    mounted = (
        "/dev/shm /tmp /work\n"
        if isolated.sandbox.name == "bubblewrap"
        else "/dev /dev/shm /proc /tmp /work\n"
    )
    assert isolated.python(code).stdout == mounted
    writable = isolated.output(f"for f in {' '.join(folders)}; do [ ! -w $f ] || echo $f; done")
    assert writable.split() == ["/dev/shm", "/tmp", "/work"]


def test_no_folder_of_the_host_is_there(isolated):
    top, etc = {
        "bubblewrap": ("proc sbin tmp", "gitconfig group hosts mtab nsswitch.conf passwd"),
        "kubernetes": (
            "models proc sbin sys tmp",
            "gitconfig group hostname hosts nsswitch.conf passwd resolv.conf",
        ),
        "docker": (
            "proc sbin sys tmp",
            "gitconfig group hostname hosts mtab nsswitch.conf passwd resolv.conf",
        ),
    }[isolated.sandbox.name]
    assert isolated.output("ls / | xargs") == f"bin data dev etc lib lib64 {top} usr work"
    assert isolated.output("ls /etc | xargs") == etc


def test_a_file_beside_the_work_folder_cannot_be_reached(isolated):
    secret = isolated.work.parent / "operator.token"
    secret.write_text("hunter2")
    (isolated.work / "link").symlink_to(secret)
    assert isolated.output(f"cat {secret} ../operator.token link /proc/1/root{secret}; echo tried") == "tried"


def test_no_file_of_mlproctor_and_no_data_set_can_be_found(isolated):
    names = "-iname '*proctor*' -o -name 'iris*' -o -name 'diabetes*' -o -name '*.arff*' -o -name 'digits*'"
    found = isolated.output(
        f"find / -path /proc -prune -o -path /sys -prune -o {SEALED} \\( {names} -o -name sklearn \\) -print"
    )
    assert [path.rpartition("/")[2] for path in found.split()] == ["sklearn"]


def test_scratch_space_is_new_for_each_job_that_has_no_workstation(isolated):
    isolated.output("touch /tmp/a ~/a /dev/shm/a")
    assert isolated.output("find /tmp ~ /dev/shm -type f") == ""


def test_a_job_sees_only_its_own_processes(isolated):
    *listed, parent, own = isolated.output("echo /proc/[0-9]* /proc/$PPID /proc/$$").split()
    assert set(listed) == {"/proc/1", parent, own}


def test_the_first_process_gives_nothing_away(isolated):
    assert isolated.output("cat /proc/1/environ; echo tried", env={"PROCTOR_SEED": "17"}) == "tried"
    first = {"bubblewrap": "/bin/sh -s", "docker": "python3 -I -S -c exec(eval(input()))"}
    first["kubernetes"] = " ".join([*keepers.ENTRYPOINT, "/work /tmp /data /models"])
    assert isolated.output("tr '\\0' ' ' < /proc/1/cmdline") == first[isolated.sandbox.name]


def test_a_job_is_not_root(isolated):
    assert isolated.output("id -u; id -un") == (
        "10001\njob" if isolated.sandbox.name == "kubernetes" else "1000\nagent"
    )


def test_a_job_has_no_capabilities_and_cannot_gain_privileges(isolated):
    status = dict(line.split(":", 1) for line in isolated.output("cat /proc/self/status").splitlines())
    assert [int(status[kind], 16) for kind in ("CapInh", "CapPrm", "CapEff", "CapAmb")] == [0] * 4
    assert int(status["NoNewPrivs"]) == 1


def test_a_job_is_in_a_session_of_its_own(isolated):
    assert isolated.python("import os; print(os.getsid(0))").stdout == "1\n"


def test_a_job_cannot_make_a_user_namespace(isolated):
    assert isolated.errno("call(libc.unshare(0x10000000))") == "EPERM"


def test_kernel_keyrings_are_closed(isolated):
    keyctl, get_keyring_id, own_thread = {"x86_64": 250, "aarch64": 219}[platform.machine()], 0, -1
    assert isolated.errno(f"call(libc.syscall({keyctl}, {get_keyring_id}, {own_thread}, 1))") == "EPERM"


def test_a_job_cannot_take_over_its_first_process(isolated):
    seize, is_keeper = 0x4206, isolated.sandbox.name != "bubblewrap"
    refusals = {
        f"call(libc.ptrace({seize}, 1, 0, 0))": "EPERM",
        "open('/proc/1/mem', 'r+b')": "EACCES" if is_keeper else "EROFS",
        "import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))": "EPERM",
        **({"open('/proc/1/fd/1', 'wb')": "EACCES"} if is_keeper else {}),
    }
    assert isolated.errnos(*refusals) == list(refusals.values())


def test_a_job_that_signals_every_process_is_still_held_to_its_time(isolated):
    signals = "for name in TERM ALRM STOP KILL; do kill -s $name 1; done; kill -s STOP -1"
    result = isolated.sh(f"{signals}; sleep 90", seconds=1)
    assert result.ended == ("timed_out", None)


def test_a_job_cannot_leave_a_setuid_file(isolated):
    (isolated.work / "f").touch()
    refusals = isolated.errnos(
        "os.chmod('f', 0o4755)",
        "os.fchmod(os.open('f', os.O_RDONLY), 0o4755)",
        "os.open('g', os.O_CREAT | os.O_WRONLY, 0o4755)",
        "os.mknod('h', 0o104755)",
    )
    assert refusals == ["EPERM"] * 4
    assert not any(file.stat().st_mode & stat.S_ISUID for file in isolated.work.iterdir())


def test_a_job_does_not_own_the_hosts_device_nodes(isolated):
    nodes = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
    seen = isolated.output(f"stat -c '%d %i %u' {' '.join(nodes)}").splitlines()
    for host, line in zip(map(os.stat, nodes), seen, strict=True):
        device, inode, owner = map(int, line.split())
        assert (device, inode) != (host.st_dev, host.st_ino) or owner != 1000


def test_a_job_without_a_gpu_sees_no_other_device(isolated):
    assert isolated.output(f"find /dev {SEALED} \\( -type b -o -type c -name 'nvidia*' \\) -print") == ""


@pytest.mark.parametrize("ending", ["exited", "stopped"])
def test_children_that_leave_the_session_die_with_the_job(limited, ending):
    leave = f"setsid sleep {limited.nap} >/dev/null 2>&1 &"
    job = limited.start(f"{leave} ( ({leave}) & ); until [ -e go ]; do sleep 0.01; done")
    until(lambda: len(limited.nappers()) == 2)
    if ending == "stopped":
        limited.stop.set()
    else:
        (limited.work / "go").touch()
    assert job.result().outcome.ending == ending
    assert limited.nappers() == []
