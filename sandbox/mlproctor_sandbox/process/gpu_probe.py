"""Runs in a job, in any Python: uses the GPU whose UUID it is given, through the driver and nothing else."""

import ctypes
import sys
import uuid
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

VERDICT = 86
"""The exit status when the driver has said what is wrong, which is then the last line of output."""

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_QUESTION = 41
_KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry add_one(.param .u64 where) {
    .reg .u64 %place;
    .reg .u32 %number;
    ld.param.u64 %place, [where];
    ld.u32 %number, [%place];
    add.u32 %number, %number, 1;
    st.u32 [%place], %number;
    ret;
}
"""


class _Failed(Exception):
    pass


def _use(expected: str, runtime: str, needed: int) -> None:
    """`needed` is the major release of CUDA that `runtime` is built for, or 0."""
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        code = getattr(cuda, function)(*arguments)
        if code:
            name = c_char_p(b"an error")
            cuda.cuGetErrorName(code, byref(name))
            raise _Failed(f"{function} gives {(name.value or b'an error').decode()} ({code})")

    call("cuInit", 0)
    count, device, identity = c_int(), c_int(), ctypes.create_string_buffer(16)
    call("cuDeviceGetCount", byref(count))
    call("cuDeviceGet", byref(device), 0)
    call("cuDeviceGetUuid", identity, device)
    first = f"GPU-{uuid.UUID(bytes=identity.raw)}"
    # A pod is not told which device it has.
    if count.value != 1 or (expected.startswith("GPU-") and first != expected):
        raise _Failed(
            f"a job should see only this device, but it sees {count.value}, of which the first is {first}"
        )

    supported, major, minor = c_int(), c_int(), c_int()
    call("cuDriverGetVersion", byref(supported))
    call("cuDeviceGetAttribute", byref(major), _CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", byref(minor), _CAPABILITY_MINOR, device)
    built, remedy = (
        f"the runtime {runtime} is built for CUDA {needed}",
        "rebuild it for an older CUDA, or remove it",
    )
    if supported.value // 1000 < needed:
        raise _Failed(
            f"{built}, and the driver is for {supported.value // 1000}; update the driver, {remedy}"
        )
    if needed >= 13 and (major.value, minor.value) < (7, 5):
        raise _Failed(
            f"{built}, which needs compute capability 7.5, not {major.value}.{minor.value}; {remedy}"
        )

    context, free, total = c_void_p(), c_size_t(), c_size_t()
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", byref(free), byref(total))
    if free.value < total.value // 2:
        raise _Failed(f"other programs are using it, and leave {free.value >> 20} of {total.value >> 20} MiB")

    memory, module, kernel, number = c_uint64(), c_void_p(), c_void_p(), c_int(_QUESTION)
    size = c_size_t(ctypes.sizeof(number))
    call("cuMemAlloc_v2", byref(memory), size)
    call("cuMemcpyHtoD_v2", memory, byref(number), size)
    call("cuModuleLoadData", byref(module), _KERNEL)
    call("cuModuleGetFunction", byref(kernel), module, b"add_one")
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(ctypes.addressof(memory)), None)
    call("cuCtxSynchronize")
    call("cuMemcpyDtoH_v2", byref(number), memory, size)
    if number.value != _QUESTION + 1:
        raise _Failed(f"it computed a wrong result: a kernel that adds 1 to {_QUESTION} gives {number.value}")


if __name__ == "__main__":
    try:
        _use(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except (_Failed, OSError, AttributeError) as failure:  # the last two are a missing library or function
        sys.stderr.write(f"{failure}\n")
        sys.exit(VERDICT)
