import subprocess
import sys


def loaded_by(*modules):
    """Every module that a fresh interpreter holds once it has imported these."""
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded >= set(modules)
    return loaded
