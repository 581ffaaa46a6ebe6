"""Follows a page from top to bottom, as a reader would in one shell."""

import itertools
import shlex
import subprocess
import tempfile


def script(page):
    """Python blocks with no other step between them are one program."""
    lines = ["set -eu -o pipefail", "shopt -s inherit_errexit"]
    steps = [block for block in page.blocks if block.is_run or block.marker == "file"]
    for is_python, group in itertools.groupby(
        steps, lambda block: block.is_run and block.language == "python"
    ):
        blocks = list(group)
        if is_python:
            lines += [
                _place(page, blocks[0]),
                "python -c " + shlex.quote("".join(each.text for each in blocks)),
            ]
            continue
        for block in blocks:
            lines += [_place(page, block), block.text if block.is_run else _saving(block)]
    return "\n".join(lines)


def _place(page, block):
    return f"echo '--- {page.name}:{block.line}' >&2"


def _saving(block):
    path = shlex.quote(block.argument)
    return f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(block.text)} > {path}'


def follow(page, folder, env, pass_fds=()):
    """What went wrong, if anything did."""
    with tempfile.TemporaryFile("w+") as errors:  # A forked command expects standard error to be a file.
        ended = subprocess.run(
            ["bash", "-c", script(page)],
            cwd=folder,
            env=env,
            pass_fds=pass_fds,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            check=False,
        )
        errors.seek(0)
        said = errors.read()
    if ended.returncode:
        return f"exit status {ended.returncode} in the last block named here:\n{said}\n{ended.stdout[-3000:]}"
    for block in page.blocks:
        if block.marker == "output" and block.text not in ended.stdout:
            return f"{page.name}:{block.line} shows what was not printed:\n{ended.stdout}"
    return None
