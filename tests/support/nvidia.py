"""A stand-in for nvidia-smi, whose report has the real one's shape."""

from mlproctor_sandbox.interface import Gpu

BIG = Gpu("GPU-aa11f0de-0000-4000-8000-000000000001", "NVIDIA H100 80GB HBM3", 81559, minor=3)
SMALL = Gpu("GPU-aa22f0de-0000-4000-8000-000000000002", "Tesla T4", 15360, minor=0)


def entry(gpu, mig="N/A"):
    return f"""<gpu id="00000000:0{gpu.minor}:00.0">
        <product_name>{gpu.model}</product_name>
        <mig_mode><current_mig>{mig}</current_mig></mig_mode>
        <uuid>{gpu.uuid}</uuid>
        <minor_number>{gpu.minor}</minor_number>
        <bar1_memory_usage><total>256 MiB</total></bar1_memory_usage>
        <fb_memory_usage><total>{gpu.memory_mib} MiB</total><used>3 MiB</used></fb_memory_usage>
    </gpu>"""


def report(*entries):
    opening = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    return f"{opening}\n<nvidia_smi_log>{''.join(entries)}</nvidia_smi_log>"


def write_smi(folder, output, status=0):
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\n[ \"$*\" = '-q -x' ] || exit 2\necho '{output}'\nexit {status}\n")
    program.chmod(0o755)
