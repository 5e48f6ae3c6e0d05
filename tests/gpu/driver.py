"""The stand-in's kernels, streams, graphs and cuBLAS. g++ compiles the CUDA C, with host.h."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

# "uploads", "uploaded bytes", "waits"; "launches" by the host, and "kernels" run by graphs.
counts = Counter()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.captured = id(self) * non_blocking, None

    def __enter__(self):
        streams.append(self)

    def __exit__(self, *error):
        streams.pop()

    def synchronize(self):
        wait()

    def begin_capture(self):
        assert self.ptr, "the default stream can't be captured"
        self.captured = []

    def end_capture(self):
        work, self.captured = self.captured, None
        return Graph(work)

    def enqueue(self, work):
        if self.captured is None:
            counts["launches"] += 1
            work()
        else:
            self.captured.append(work)


streams = [Stream()]


def refuse_in_a_capture():
    assert streams[-1].captured is None, "only our kernels and cuBLAS are sure to be captured"


def wait():
    refuse_in_a_capture()
    counts["waits"] += 1


class Graph:
    """Like a real one, it has the addresses and numbers that it was captured with."""

    def __init__(self, work):
        self.work = work

    def launch(self):
        counts.update(launches=1, kernels=len(self.work))
        for each in self.work:
            each()


@functools.cache
def nvrtc():
    """NVIDIA's own compiler, if it is installed. It needs no GPU."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, RuntimeError):
        return None


def compile_for_a_t4(code, *options):
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    nvrtc().nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"step.cu", 0, None, None)
    given = [option.encode() for option in ("-arch=sm_75", "-w", *options)]
    failed = nvrtc().nvrtcCompileProgram(
        program, len(given), (ctypes.c_char_p * len(given))(*given)
    )
    nvrtc().nvrtcGetProgramLog(program, log)
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, log.value.decode()


class RawModule:
    def __init__(self, code, options):
        program = Path(__file__).with_name("host.h").read_text() + code
        self.counts = {}
        for name, parameters in re.findall(r"__global__ .* (\w+)\((.*)\) {", code):
            self.counts[name] = parameters.count("word")
            given = ", ".join(f"w[{i}]" for i in range(self.counts[name]))
            program += f"""
                extern "C" int launch_{name}(unsigned blocks, word* given) {{
                    return run([](word* w) {{ {name}({given}); }}, blocks, given);
                }}"""
        cache = Path(tempfile.gettempdir(), f"minigrad-stand-in-{os.getuid()}")
        cache.mkdir(mode=0o700, exist_ok=True)
        path = cache / f"{hashlib.sha256(program.encode()).hexdigest()}-{bool(nvrtc())}.so"
        if not path.exists():
            if nvrtc():
                compile_for_a_t4(code, *options)
            partial = path.with_suffix(f".{os.getpid()}")
            command = [
                "g++",
                "-w",
                "-ffp-contract=off",
                "-shared",
                "-fPIC",
                "-pipe",
                "-x",
                "c++",
                "-",
                "-o",
                partial,
            ]
            subprocess.run(command, input=program, text=True, check=True)
            partial.replace(path)
        self.library = ctypes.CDLL(path)

    def get_function(self, name):
        launch = getattr(self.library, f"launch_{name}")

        def kernel(grid, block, args):
            assert 0 < grid[0] < 2**31
            assert block == (256,)
            assert len(args) == self.counts[name] <= 512
            assert all(type(arg) is int and -(2**63) <= arg < 2**63 for arg in args)

            def work():
                assert not launch(grid[0], (ctypes.c_int64 * len(args))(*args))

            streams[-1].enqueue(work)

        return kernel


class Cublas:
    """Its C functions. A handle is the stream that it was given."""

    def __getattr__(self, name):
        def function(handle, *args):
            assert 1 + len(args) == len(function.argtypes)
            if name == "cublasCreate_v2":
                refuse_in_a_capture()
                ctypes.c_void_p.from_address(handle).value = id(streams[-1])
            elif "gemm" in name:
                assert handle.value == id(streams[-1])
                kind = ctypes.c_float if name.startswith("cublasS") else ctypes.c_double
                streams[-1].enqueue(functools.partial(_gemm, kind, *args))

        return function


def _gemm(kind, turn_a, turn_b, m, n, k, alpha, *rest):
    """The product of matrices stored by columns, from bare addresses; stacked or not."""
    if len(rest) == 7:
        rest = (*rest[:2], 0, *rest[2:4], 0, *rest[4:], 0, 1)

    def matrices(address, lead, step, rows, columns, turned=0):
        rows, columns = (columns, rows) if turned else (rows, columns)
        assert lead >= rows, "cuBLAS refuses a leading dimension below the column's length"
        start = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(kind)), (1,))
        strides = [step * start.itemsize, start.itemsize, lead * start.itemsize]
        stored = np.lib.stride_tricks.as_strided(start, (rest[-1], rows, columns), strides)
        return stored.swapaxes(1, 2) if turned else stored

    assert (kind.from_address(alpha).value, kind.from_address(rest[6]).value) == (1, 0)
    a, b, c = (
        matrices(*rest[:3], m, k, turn_a),
        matrices(*rest[3:6], k, n, turn_b),
        matrices(*rest[7:10], m, n),
    )
    assert not np.shares_memory(a, c)
    assert not np.shares_memory(b, c)
    with np.errstate(all="ignore"):
        c[...] = a @ b
