import os
import subprocess
import sys

import pytest

from mlproctor_sandbox.host.hardware import describe


def test_hardware_describes_this_machine():
    hardware = describe()
    assert hardware.cpu_model
    assert 1 <= hardware.cores <= os.cpu_count()
    assert hardware.memory_bytes > 2**27


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_hardware_honours_affinity():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from mlproctor_sandbox.host.hardware import describe; print(describe().cores)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"
