"""The first process of a confined program's namespace: `python -I -S confined_init.py REPORTS SKIP PROGRAM...`.

It writes two lines to the descriptor REPORTS: the error number of the start, and then the exit code. bubblewrap would
report death by a signal as an exit. Signals come blocked, so those for the process group act on the program alone.
"""

import _thread
import fcntl
import os
import signal
import sys
import termios


def _leave_the_terminal() -> None:
    """Or the program could type into its user's shell. A new session would take it out of the process group."""
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    fcntl.ioctl(terminal, termios.TIOCNOTTY)
    os.close(terminal)


def _skip_process_ids(count: int) -> None:
    """Or every agent would be process 2, and those in one folder would share any file that they name by their id."""
    ended = _thread.allocate_lock()
    ended.acquire()
    for _ in range(count):
        _thread.start_new_thread(ended.release, ())
        ended.acquire()


def _environment() -> dict[bytes, bytes]:
    """As it was given: Python may add a locale to its own."""
    with open("/proc/self/environ", "rb") as file:
        return dict(pair.partition(b"=")[::2] for pair in file.read().split(b"\0") if pair)


def main(reports: int, skip: int, argv: list[str]) -> None:
    os.set_inheritable(reports, False)
    _leave_the_terminal()
    _skip_process_ids(skip)
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        program = os.posix_spawnp(argv[0], argv, _environment(), setsigmask=(), setsigdef=ignored_by_python)
    except OSError as error:
        os.write(reports, b"%d\n" % (error.errno or -1))
        return
    os.write(reports, b"0\n")
    while (ended := os.wait())[0] != program:
        pass
    os.write(reports, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
