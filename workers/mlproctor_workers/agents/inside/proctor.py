"""The `proctor` command that a hosted agent has."""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit

_WAIT_SECONDS = 20
_RETRY_SECONDS = 300
_PASSING = (408, 429, 502, 503, 504)
_LASTING = ("no_capacity", "platform_unavailable")
_UNFINISHED = ("queued", "running")
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FROM_FOLDER = 'cd "$0" && exec "$@"'
_OVERLAP_CHARACTERS = 200
_TIMED_OUT = 124


class Failure(Exception):
    pass


def settings() -> dict[str, str]:
    """They are in a file too, since some agents keep their variables from the commands that they run."""
    saved: dict[str, str] = json.loads(Path(__file__).with_name("settings.json").read_text())
    return {**saved, "url": os.environ.get("PROCTOR_URL") or saved["url"]}


def ask(op: str, **fields: object) -> Any:
    """Safe to repeat, since whatever starts something is given a request id."""
    known = settings()
    body = json.dumps({"op": op, "run": known["run"], **fields})
    headers = {"Authorization": f"Bearer {known['token']}", "Content-Type": "application/json"}
    give_up = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            with contextlib.closing(http.client.HTTPConnection(urlsplit(known["url"]).netloc)) as connection:
                connection.request("POST", "/v1/ops", body, headers)
                response = connection.getresponse()
                answer = json.load(response)
        except ConnectionRefusedError:
            raise Failure(
                f"nothing answers at {known['url']}; only the agent's own processes can reach it"
            ) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            fault = f"the service did not answer ({error})"
        else:
            if answer.get("ok"):
                return answer["result"]
            fault = str(answer.get("error"))
            if response.status not in _PASSING or answer.get("code") in _LASTING:
                raise Failure(fault)
        if time.monotonic() > give_up:
            raise Failure(fault)
        time.sleep(1)


def status(options: argparse.Namespace) -> int:
    """Show the time, GPU time and submissions that are left, and the scores so far."""
    run, made = ask("status"), ask("evaluation-status")["evaluations"]
    if options.json:
        print(json.dumps({**run, "evaluations": made}))
        return 0
    print(f"The run is {run['state']}.")
    print(f"Time left: {_duration(run['seconds_left'])}")
    print(f"Submissions left: {run['submissions_left']}")
    print(f"GPU time left: {_duration(run['gpu_seconds_left'])}")
    for each in made:
        print(
            f"Submission {each['slot']}: {each['state']} {each['raw_score'] or each['error'] or ''}".rstrip()
        )
    return 0


def validate(options: argparse.Namespace) -> int:
    """Check the format of the submission, or of another file in /work. This is free, and gives no score."""
    path = options.file and _in_work(options.file)
    check = ask("validate", path=path)
    print(json.dumps(check) if options.json else describe_check(check))
    return 0 if check["valid"] else 1


def describe_check(check: Any) -> str:
    lines = ["Submission is valid." if check["valid"] else "Submission invalid!"]
    lines += [f"- {problem}" for problem in check["problems"]]
    return "\n".join(lines + [f"- Read with a repair: {repair}" for repair in check["repairs"]])


def submit(options: argparse.Namespace) -> int:
    """Submit the file, wait, and print its raw score. This uses a submission, even if the file is invalid."""
    made = ask("evaluate", request_id=uuid.uuid4().hex, wait=_WAIT_SECONDS)
    while made["state"] == "pending":
        every = ask("evaluation-status", evaluation=made["evaluation"], wait=_WAIT_SECONDS)["evaluations"]
        made = next(each for each in every if each["evaluation"] == made["evaluation"])
    if options.json:
        print(json.dumps(made))
    elif made["state"] == "scored":
        print(made["raw_score"] or "The submission was scored. This task does not show scores.")
    else:
        print(f"proctor: the submission is {made['state']}. {made['error'] or ''}".rstrip(), file=sys.stderr)
    return 0 if made["state"] == "scored" else 1


def finish(options: argparse.Namespace) -> int:
    """End the run, and the agent with it. If a submission is left, the latest valid file is submitted."""
    run = ask("finish")
    print(json.dumps(run) if options.json else "The run is over.")
    return 0


def gpu(options: argparse.Namespace) -> int:
    """Run a command with a GPU, from this folder. It gets the task's runtime, but not this shell's variables."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise Failure("no command was given; write `proctor gpu -- python3 train.py`")
    argv = ["sh", "-c", _FROM_FOLDER, _shared_folder(), *command]
    # Until its id is known, nothing could cancel the job.
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    job = ask("job", argv=argv, gpu=True, seconds=options.seconds, request_id=uuid.uuid4().hex)
    lifeline = _cancel_when_killed(job["job"])
    for each in _INTERRUPTS:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)
        job = _follow(job)
    finally:
        if job["state"] in _UNFINISHED:
            ask("cancel", job=job["job"], wait=_WAIT_SECONDS)
        with contextlib.suppress(OSError):
            os.write(lifeline, b"over")
    if job["error"]:
        print(f"proctor: {job['error']}", file=sys.stderr)
    if job["exit_code"] or job["state"] == "succeeded":
        return int(job["exit_code"] or 0)
    return _TIMED_OUT if job["state"] == "timed_out" else 2


def _follow(job: Any) -> Any:
    began, stdout, stderr = time.monotonic(), "", ""
    while True:
        stdout, stderr = _show(stdout, job["stdout"], sys.stdout), _show(stderr, job["stderr"], sys.stderr)
        if job["state"] not in _UNFINISHED:
            return job
        job = ask("job-status", job=job["job"], wait=min(0.5 + (time.monotonic() - began) / 10, 10))


def _show(shown: str, text: str, stream: TextIO) -> str:
    stream.write(unseen(shown, text))
    stream.flush()
    return text


def unseen(shown: str, text: str) -> str:
    """The service gives a job's output whole. Of a long one it leaves out the middle, and lines that were redrawn."""
    # A character that had only half arrived was given as a stand-in.
    shown = shown.rstrip("\ufffd")
    if text.startswith(shown):
        return text[len(shown) :]
    for end in (len(shown), shown.rfind("\n") + 1):
        last = shown[max(0, end - _OVERLAP_CHARACTERS) : end]
        if last and (found := text.rfind(last)) >= 0:
            return text[found + len(last) :]
    return text[max(0, text.find("\n[... ")) :]


def _cancel_when_killed(job: str) -> int:
    """Agents' tools end slow commands with SIGKILL, after which the job would go on spending GPU time."""
    ended, lifeline = os.pipe()
    if os.fork():
        os.close(ended)
        return lifeline
    try:
        os.setsid()
        os.close(lifeline)
        os.closerange(0, 3)
        if not os.read(ended, 1):
            ask("cancel", job=job)
    finally:
        os._exit(0)


def _work() -> Path:
    return Path(os.environ.get("PROCTOR_WORK") or "/work").resolve()


def _in_work(file: str) -> str:
    try:
        return str(Path(file).resolve().relative_to(_work()))
    except ValueError:
        raise Failure(f"{file} is not in /work; copy it there first") from None


def _shared_folder() -> str:
    here = Path.cwd()
    if _work() in (here, *here.parents):
        return os.path.join(".", here.relative_to(_work()))
    others = [os.environ.get("TMPDIR") or "/tmp", os.environ.get("PROCTOR_DATA") or "/data"]
    if not any(Path(folder) in (here, *here.parents) for folder in others):
        raise Failure(f"a GPU job does not see {here}; run it from a folder in /work")
    return str(here)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60} h {minutes % 60} min {rest} s"


def main() -> int:
    parser = argparse.ArgumentParser(
        "proctor", description="Check, submit and finish this run, or run a command with a GPU."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (status, validate, submit, finish, gpu):
        each = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        each.set_defaults(perform=command)
        if command is gpu:
            each.add_argument("--seconds", type=float, help="stop the command after this many seconds")
            each.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
        else:
            each.add_argument("--json", action="store_true", help="print the result as JSON")
        if command is validate:
            each.add_argument("file", nargs="?")
    options = parser.parse_args()
    try:
        return int(options.perform(options))
    except Failure as failure:
        print(f"proctor: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


if __name__ == "__main__":
    sys.exit(main())
