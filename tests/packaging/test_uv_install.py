"""scripts/uv-install, against an index of the test's own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.environment import inherited
from tests.support.repository import ROOT
from tests.support.wheels import write_wheel


def test_it_uses_pips_index_and_shares_no_file_with_its_cache(tmp_path):
    (project := tmp_path / "index/only-here").mkdir(parents=True)
    write_wheel(project, "only_here")
    (wheel,) = project.iterdir()
    (project / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {project.parent.as_uri()}\n")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    env = inherited("PIP_", "UV_") | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "UV_CACHE_DIR": str(tmp_path / "cache"),
        "UV_NO_CONFIG": "1",
        "UV_OFFLINE": "1",
    }
    subprocess.run([ROOT / "scripts/uv-install", tmp_path / "venv", "only-here"], env=env, check=True)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/only_here/__init__.py")
    assert installed.stat().st_nlink == 1
