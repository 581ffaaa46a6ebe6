"""The jobs of the `shell` and `start_job` tools: bash, from the folder and variables that the last command left.

That state is a few lines of bash. A job gets it with its assignment, and gives it back at the end of its standard
error, from which it is taken here. So it lasts from one worker to another, and no file holds it.

A file in `/tmp` would stay behind when the run moves. The command is wrapped here on the worker, so the recorded
`argv` holds only what the model wrote, and a replay wraps it alike.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from mlproctor._terms import SHELL, shell_name
from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import Output
from mlproctor_sandbox.interface import Command

_STATE = re.compile(r"\n?\0proctor-shell ([0-9]{1,9}) ([^\0]*)(\0|\Z)")
# Linux limits a variable with its name as it does an argument alone, so the longest line needs two.
_FIRST_PART = 1000

# The command's processes are known by a descriptor and by a variable, since each can lose one of the two.
_WATCH = r"""
unset _proctor_watch
exec 250>&2 2>/dev/null
PROCTOR_SHELL=$$ "$BASH" -c 'eval "$_proctor_begin"; eval -- "$_proctor_line"; '\
'{ _proctor_end; } 2>/dev/null; exit "$_proctor_status"' bash 2>&250
status=$?
is_left() {
    [[ $1 != /proc/$$ ]] || return
    [[ $1/fd/250 -ef /proc/$$/fd/250 ]] && return
    mapfile -d '' words <"$1/environ" && [[ " ${words[*]} " == *" PROCTOR_SHELL=$$ "* ]]
}
# Some are about to end, such as the tee of `> >(tee log)`.
for pause in {0..10}; do
    ((pause)) && sleep 0.1
    left=
    for process in /proc/[0-9]*; do
        is_left "$process" || continue
        mapfile -d '' words <"$process/cmdline"
        [[ ${words[2]} == *_proctor_begin* ]] && words=(a subshell)
        left="$left, ${words[*]}"
    done
    [[ $left ]] || exit "$status"
done
printf '\nmlproctor: the command ended while these were still running, so they were killed: %s. %s\n' \
    "${left:2:200}" 'To keep one running, give it to start_job, without & or nohup.' >&250
exit "$status"
"""

# Only what differs from the job's own variables is kept, so each job has those that its sandbox sets.
_BEGIN = r"""
_proctor_line=$_proctor_line$_proctor_rest _proctor_top=$PWD
export -n _proctor_line _proctor_rest _proctor_state _proctor_keep _proctor_begin
_proctor_own=$(compgen -e)
for _proctor_name in $_proctor_own; do
    printf -v "_proctor_own_$_proctor_name" %s "${!_proctor_name}"
done
_proctor_say() { printf 'mlproctor: %s\n' "$*" >&250; }
_proctor_cd() {
    cd -- "$1" || _proctor_say "the folder ${1/#.\///work/} is gone, so this command runs in /work"
}
_proctor_before() {
    local _proctor_was=_proctor_own_$1
    export "$1=${2%:}${!_proctor_was:+:${!_proctor_was}}"
}
_proctor_around() {
    local _proctor_was=_proctor_own_$1
    export "$1=$2${!_proctor_was}$3"
}
_proctor_end() {
    _proctor_status=$?
    set +aeuvx
    [[ $_proctor_keep ]] || return 0
    _proctor_keep=
    local IFS=$'\n' _proctor_name _proctor_now _proctor_was _proctor_step _proctor_all=
    _proctor_now=$PWD
    [[ $_proctor_now == /* && $_proctor_now -ef . ]] || _proctor_now=$(command pwd)
    if [[ ! -d $_proctor_now || ${#_proctor_now} -gt 2000 ]]; then
        _proctor_say "the current folder is gone, or its path is too long, so the next command runs in /work"
    elif [[ $_proctor_now == "$_proctor_top"/* ]]; then
        printf -v _proctor_all '_proctor_cd %q;' ".${_proctor_now#"$_proctor_top"}"
    elif [[ $_proctor_now != "$_proctor_top" ]]; then
        printf -v _proctor_all '_proctor_cd %q;' "$_proctor_now"
    fi
    for _proctor_name in $_proctor_own; do
        [[ ${!_proctor_name+set} ]] || _proctor_is_the_jobs || _proctor_all+="unset $_proctor_name;"
    done
    for _proctor_name in $(compgen -e); do
        _proctor_now=${!_proctor_name} _proctor_was=_proctor_own_$_proctor_name
        [[ ${!_proctor_was+set} && $_proctor_now == "${!_proctor_was}" ]] && continue
        _proctor_is_the_jobs && continue
        _proctor_was=${!_proctor_was}
        if [[ $_proctor_name == *PATH && $_proctor_was && :$_proctor_now: == *":$_proctor_was:"* ]]; then
            printf -v _proctor_step '_proctor_around %s %q %q;' "$_proctor_name" \
                "${_proctor_now%%"$_proctor_was"*}" "${_proctor_now#*"$_proctor_was"}"
        elif [[ $_proctor_name == LD_LIBRARY_PATH ]]; then
            printf -v _proctor_step '_proctor_before %s %q;' "$_proctor_name" "$_proctor_now"
        else
            printf -v _proctor_step 'export %s=%q;' "$_proctor_name" "$_proctor_now"
        fi
        if ((${#_proctor_all} + ${#_proctor_step} > MOST_CHARACTERS)); then
            _proctor_say "$_proctor_name does not carry over: the variables may have MOST_CHARACTERS characters in all"
        else
            _proctor_all+=$_proctor_step
        fi
    done
    printf '\n\0proctor-shell %d %s\0' "${#_proctor_all}" "$_proctor_all" >&250
}
_proctor_is_the_jobs() {
    case $_proctor_name in
    _ | _proctor_* | IFS | PWD | SHLVL | SHELLOPTS | BASHOPTS | *_VISIBLE_DEVICES) ;;
    PROCTOR_DATA | PROCTOR_SEED | PROCTOR_SHELL | PROCTOR_WORK) ;;
    *) return 1 ;;
    esac
}
eval "$_proctor_state" 2>/dev/null
trap '{ _proctor_end; } 2>/dev/null' EXIT
""".replace("MOST_CHARACTERS", str(limits.SHELL_STATE_CHARACTERS))


def prepared(command: Command, state: str | None) -> Command:
    """Any other job is left as it is. The line travels in variables, so that `pgrep -f` does not find its own shell."""
    if not (name := shell_name(command.argv)):
        return command
    line = command.argv[2]
    ours = {
        "_proctor_line": line[:_FIRST_PART],
        "_proctor_rest": line[_FIRST_PART:],
        "_proctor_state": state or "",
        "_proctor_keep": "yes" * (name == SHELL),
        "_proctor_watch": _WATCH,
        "_proctor_begin": _BEGIN,
    }
    return replace(command, argv=["bash", "-c", 'eval "$_proctor_watch"'], env={**command.env, **ours})


def output(argv: Sequence[str], stdout: str, stderr: str) -> Output:
    """A job's output, and apart from it the state that a shell left, if all of that has come."""
    state = None
    if shell_name(argv) == SHELL:
        for length, text, ended in _STATE.findall(stderr):
            # Its length tells if another process wrote into it.
            if ended and int(length) == len(text) <= limits.SHELL_STATE_CHARACTERS:
                state = text
        stderr = _STATE.sub("", stderr)
    return Output(stdout=stdout, stderr=stderr, shell_state=state)
