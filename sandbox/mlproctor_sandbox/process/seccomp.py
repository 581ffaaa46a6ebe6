"""The system call filter: it closes the ways to the host that namespaces leave open."""

import errno
import platform
import socket
import stat
import struct

from mlproctor_sandbox.interface import SandboxUnavailable

# Each machine's column in _NUMBERS, and its AUDIT_ARCH value.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NUMBERS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chmod": (90, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "close_range": (436, 436),
    "creat": (85, None),
    "fallocate": (285, 47),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mq_open": (240, 180),
    "msgget": (68, 186),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "prlimit64": (302, 261),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "request_key": (249, 218),
    "semget": (64, 190),
    "shmget": (29, 194),
    "socket": (41, 198),
    "syslog": (103, 116),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}

_REFUSED = (
    # Keyrings and the kernel's log are shared with the host.
    *("add_key", "keyctl", "request_key", "syslog"),
    # With these a job could make its first process outlive the service.
    *("pidfd_getfd", "process_vm_writev", "ptrace"),
    # Much kernel surface that no job needs.
    *("bpf", "perf_event_open", "userfaultfd"),
)
# A filter cannot read the arguments of these. Told that they do not exist, callers use the older calls.
_HIDDEN = ("clone3", "io_uring_setup", "openat2")
# What these make outlives its processes, and is open to every container of a pod.
_IPC = ("mq_open", "msgget", "semget", "shmget")
_MODE_ARGUMENT = {
    **dict.fromkeys(("chmod", "creat", "fchmod", "mknod"), 1),
    **dict.fromkeys(("fchmodat", "fchmodat2", "mknodat", "open"), 2),
    "openat": 3,
}
# Some other families, such as vsock, reach past a network namespace.
_LOCAL_FAMILIES = (socket.AF_UNIX, 16)  # 16 is netlink.
_FAMILIES = (*_LOCAL_FAMILIES, socket.AF_INET, socket.AF_INET6)
# These requests of `ioctl` take blocks as `fallocate` does: RESVSP and ALLOCSP in both widths, and ZERO_RANGE.
# The last is FSSETXATTR, whose hint makes XFS take a large extent for each small write.
_PREALLOCATIONS = (0x40305828, 0x4030582A, 0x4030580A, 0x40305824, 0x40305839, 0x401C5820)

_CLONE_FILES, _CLONE_THREAD, _CLONE_NEWUSER = 0x400, 0x10000, 0x10000000
_CLOSE_RANGE_UNSHARE = 2
_X32_BIT = 0x40000000
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16


def compile_filter(
    *, as_root: bool, machine: str | None = None, ipc: bool = True, loopback: bool = True
) -> bytes:
    """Classic BPF, as the kernel and bubblewrap's --seccomp read it. `machine` is this one by default."""
    machine = machine or platform.machine()
    if machine not in _MACHINES:
        raise SandboxUnavailable(f"jobs can be isolated on {' and '.join(_MACHINES)}, and this is {machine}")
    column, arch = _MACHINES[machine]
    # Ordinary users keep setgid, which the folders of a shared project often carry.
    special_modes = stat.S_ISUID | (stat.S_ISGID if as_root else 0)
    families = _FAMILIES if loopback else _LOCAL_FAMILIES
    rules = {
        **{name: [_fail(errno.EPERM)] for name in _REFUSED},
        **{name: [_fail(errno.ENOSYS)] for name in (*_HIDDEN, *(() if ipc else _IPC))},
        **{name: _fail_on_bits(at, special_modes, errno.EPERM) for name, at in _MODE_ARGUMENT.items()},
        # A thread with descriptors of its own would hide them from a look at its process.
        "clone": [
            _load_argument(0),
            _step(_IF_ANY_BIT, _CLONE_NEWUSER, yes=2),
            _step(_IF_ANY_BIT, _CLONE_THREAD, no=2),
            _step(_IF_ANY_BIT, _CLONE_FILES, yes=1),
            _fail(errno.EPERM),
            _allow(),
        ],
        "unshare": _fail_on_bits(0, _CLONE_NEWUSER | _CLONE_FILES, errno.EPERM),
        "close_range": _fail_on_bits(2, _CLOSE_RANGE_UNSHARE, errno.ENOSYS),
        # It would fill a disk between two looks. Some file systems answer the same, and the C library then writes.
        "fallocate": [_fail(errno.EOPNOTSUPP)],
        "ioctl": [
            _load_argument(1),
            *(
                _step(_IF_EQUAL, request, yes=len(_PREALLOCATIONS) - at)
                for at, request in enumerate(_PREALLOCATIONS)
            ),
            _allow(),
            _fail(errno.EOPNOTSUPP),
        ],
        # By starving its first process, a job could make its own end look like a fault of the sandbox.
        "prlimit64": [_load_argument(0), _step(_IF_EQUAL, 1, no=1), _fail(errno.EPERM), _allow()],
        "socket": [
            _load_argument(0),
            *(_step(_IF_EQUAL, family, yes=len(families) - at) for at, family in enumerate(families)),
            _fail(errno.EAFNOSUPPORT),
            _allow(),
        ],
    }
    program = [
        # The 32-bit conventions number their calls differently, so they are refused whole.
        _step(_LOAD, _ARCH_OFFSET),
        _step(_IF_EQUAL, arch, yes=1),
        _fail(errno.ENOSYS),
        _step(_LOAD, _NUMBER_OFFSET),
        _step(_IF_ANY_BIT, _X32_BIT, no=1),
        _fail(errno.ENOSYS),
    ]
    for name, rule in rules.items():
        if (number := _NUMBERS[name][column]) is not None:
            program += [_step(_IF_EQUAL, number, no=len(rule)), *rule]
    return b"".join([*program, _allow()])


def _fail_on_bits(argument: int, bits: int, code: int) -> list[bytes]:
    return [_load_argument(argument), _step(_IF_ANY_BIT, bits, no=1), _fail(code), _allow()]


def _load_argument(index: int) -> bytes:
    return _step(_LOAD, _ARGUMENTS_OFFSET + 8 * index)


def _fail(code: int) -> bytes:
    return _step(_RETURN, 0x00050000 | code)


def _allow() -> bytes:
    return _step(_RETURN, 0x7FFF0000)


def _step(operation: int, value: int, *, yes: int = 0, no: int = 0) -> bytes:
    """One instruction. `yes` and `no` are how many to skip when a test holds and when it does not."""
    return struct.pack("=HBBI", operation, yes, no, value)
