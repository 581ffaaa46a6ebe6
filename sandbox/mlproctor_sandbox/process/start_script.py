"""The shell script that is a job's first process: it reports in, finds the program, and waits for it.

Its standard input is a socket to the supervisor, which the job does not inherit. It writes READY and waits
for a reply. Until then nothing of the job's has run, so a failure is the sandbox's; from then on,
none is. Arguments and variables travel in the script, so no command line or environment shows them.
"""

import re
import shlex
from collections.abc import Mapping

from mlproctor_sandbox.interface import Command, SandboxError

READY = b"R"
CANNOT_RUN = b"N"
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1

REPORT_IN = b"printf R >&0\n"

_OPENING = r"""
# The shell's own remarks ("Killed") are not the job's output.
exec 3>&2 2>/dev/null
refuse() { printf 'mlproctor: %s\n' "$2" >&3; printf N >&0; exit "$1"; }
locate() {
    program=
    case $1 in
    */*) [ -e "$1" ] && program=$1 ;;
    *)
        rest=$2:
        while [ -n "$rest" ]; do
            folder=${rest%%:*} rest=${rest#*:}
            [ -f "${folder:-.}/$1" ] && program=${folder:-.}/$1 && [ -x "$program" ] && break
        done ;;
    esac
}
"""

# Both can fail by the doing of the run's other jobs.
_ENTERING = r"""
cd "$1" || refuse 126 "the work folder cannot be entered, since another job has locked it"
unset OLDPWD
"""
_FORKING = r"""
trap 'echo "mlproctor: the job could not start; other jobs have all the processes that are allowed" >&3' EXIT
"""

_CHECKS = r"""
[ -n "$program" ] || refuse 127 "$1: program not found. argv[0] is one program, on the PATH or given by \
its path (./run.sh); for a command line use [\"sh\", \"-c\", \"...\"]"
[ -f "$program" ] && [ -x "$program" ] ||
    refuse 126 "$1: not an executable file. Run it through its interpreter (python3, sh), or chmod +x it"
case $1 in -*) shift; set -- "$program" "$@" ;; esac
"""

# The timer is left an orphan, so that a program which waits for all its children does not wait for it.
_TIMER = '( (command -p sleep "$0" && kill -s TERM $$) & ) >/dev/null 2>&1; exec "$@"'

_CLOSING = r"""
status=$?
trap - EXIT
if [ $status = 127 ] || [ $status = 126 ]; then
    # The kernel blames a script for the absence of its interpreter.
    IFS=' 	' read -r first second _ <"$program"
    case $first in '#!') interpreter=$second ;; '#!'*) interpreter=${first#??} ;; *) exit $status ;; esac
    [ -z "$interpreter" ] || [ -e "$interpreter" ] || refuse 127 "$1: the interpreter on its #! line was \
not found. Check that path, and that the file does not have Windows line endings"
fi
exit $status
"""


def start_script(command: Command, environment: Mapping[str, str]) -> bytes:
    """For a shell that reads it from a file, and is released by an empty line."""
    return b"\n%bread -r _ || exit 1%b" % (REPORT_IN, _steps(command, environment))


def released_script(command: Command, environment: Mapping[str, str]) -> bytes:
    """For a shell that reads its standard input, and has been sent REPORT_IN. It runs none of this until it has all."""
    return b"{%b}\n" % _steps(command, environment)


def _steps(command: Command, environment: Mapping[str, str]) -> bytes:
    argv, agent, timer = command.argv, command.agent, ""
    if agent:
        path = ":".join([*agent.path_before, environment["PATH"], *agent.path_after])
        environment = {**environment, "PATH": path}
        if agent.warning_seconds:
            seconds = max(0, command.limits.seconds - agent.warning_seconds)
            timer = f"/bin/sh -c {shlex.quote(_TIMER)} {seconds:.3f} "
    for name, value in environment.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or _fault(value):
            raise SandboxError(f"the variable {name!r} cannot be passed to a command")
    if not argv:
        return f"{_OPENING}refuse 127 'argv is empty; it must name a program'\n".encode()
    for index, argument in enumerate(argv):
        if fault := _fault(argument):
            return f"{_OPENING}refuse 126 'argv[{index}] {fault}'\n".encode()
    variables = shlex.join(f"{name}={value}" for name, value in environment.items())
    return _encoded(
        f"{_OPENING}"
        f"set -- {shlex.quote(environment['PROCTOR_WORK'])}{_ENTERING}"
        f"set -- {shlex.join(argv)}\n"
        f'locate "$1" {shlex.quote(environment["PATH"])}'
        f"{_CHECKS}{_FORKING}"
        f'(export {variables}; exec {timer}"$@" </dev/null 2>&3 3>&-)'
        f"{_CLOSING}"
    )


def _fault(text: str) -> str | None:
    """Why no program can be given this text."""
    try:
        encoded = _encoded(text)
    except UnicodeEncodeError:
        return "is not valid Unicode"
    if b"\0" in encoded:
        return "holds a NUL character"
    if len(encoded) > _MAX_ARGUMENT_BYTES:
        return f"is longer than {_MAX_ARGUMENT_BYTES} bytes; put it in a file"
    return None


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
