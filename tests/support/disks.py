import contextlib
import subprocess

from tests.support.needs import missing


@contextlib.contextmanager
def small_disk(path, options):
    """A file system of its own, with the options of tmpfs."""
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=False).returncode:
        missing("the right to mount a small file system")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
