"""Finding GPUs, with a stand-in for nvidia-smi."""

import functools

import pytest

from mlproctor_sandbox.host.hardware import gpus
from mlproctor_sandbox.interface import SandboxError
from tests.support.nvidia import BIG, SMALL, entry, report, write_smi


@pytest.fixture
def smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return functools.partial(write_smi, tmp_path)


def test_a_machine_without_the_program_or_without_devices_has_no_gpus(smi):
    assert gpus() == []
    smi("No devices were found", status=6)
    assert gpus() == []


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [BIG, SMALL]),
        ({"CUDA": "1"}, [SMALL]),
        ({"CUDA": "1, 0,1"}, [SMALL, BIG]),
        ({"CUDA": "0,-1,1"}, [BIG]),
        ({"CUDA": "GPU-aa2"}, [SMALL]),
        ({"CUDA": ""}, []),
        ({"NVIDIA": "all"}, [BIG, SMALL]),
        ({"NVIDIA": "none"}, []),
        ({"NVIDIA": "1"}, [SMALL]),
        ({"NVIDIA": BIG.uuid}, [BIG]),
        ({"NVIDIA": "nvidia.com/gpu=1"}, [SMALL]),
        ({"NVIDIA": SMALL.uuid, "CUDA": "0"}, [SMALL]),
        # A container that was given these two devices, in each of three ways.
        ({"NVIDIA": "4,7"}, [BIG, SMALL]),
        ({"NVIDIA": "void"}, [BIG, SMALL]),
        ({"NVIDIA": "/var/run/nvidia-container-devices"}, [BIG, SMALL]),
    ],
    ids=str,
)
def test_the_variables_choose_among_the_devices(smi, monkeypatch, variables, expected):
    smi(report(entry(BIG), entry(SMALL)))
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert gpus() == expected


@pytest.mark.parametrize("value", ["2", "GPU-aa", "GPU-ff", "MIG-aa11", "0 1"])
def test_a_variable_that_names_no_one_device_is_refused(smi, monkeypatch, value):
    smi(report(entry(BIG), entry(SMALL)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    with pytest.raises(SandboxError, match=f"CUDA_VISIBLE_DEVICES holds '{value}'.*{SMALL.uuid}"):
        gpus()


@pytest.mark.parametrize(
    ("output", "status", "complaint"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", 18, "version mismatch"),
        ("", 0, "not XML"),
        ("<html/>", 0, "not an nvidia_smi_log"),
        (report(entry(BIG).replace("81559 MiB", "N/A")), 0, "memory size"),
        (report(entry(BIG, mig="Enabled")), 0, "split by MIG"),
    ],
    ids=range(5),
)
def test_a_broken_report_is_an_error_unless_gpus_are_turned_off(smi, monkeypatch, output, status, complaint):
    smi(output, status)
    with pytest.raises(SandboxError, match=complaint):
        gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus() == []
