"""A strict stand-in for CuPy, for machines with no GPU.

Its arrays wrap NumPy's. Like CuPy's, they refuse host operands and implicit conversion, wrap bad
indices round, and lack some of NumPy's calls. It counts uploads, launches and waits for the device,
and it runs our real kernels, compiled for the host.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib
import os
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

counts = Counter()  # of "uploads", "uploaded bytes", "launches" and "waits"
used = set()  # (name, keywords) of every call
sources = set()  # (kernel's name, its source)

MISSING = {"errstate", "vecdot"} | {f"maximum.{m}" for m in ("accumulate", "reduce", "reduceat")}
MISSING_KEYWORDS = {"where", "initial", "mode"}
WAITING = {"nonzero", "flatnonzero", "unique", "bincount", "item", "tolist", "get"}
VIEWS = {"reshape", "swapaxes", "transpose", "squeeze", "view", "flip", "broadcast_to", "empty"}
UPLOADING = {"array", "asarray"}
NO_COPY = {"asarray", "ascontiguousarray", "astype", "ravel"}


def _inner(value, name):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError(f"{name}: Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(_inner(part, name) for part in value)
    return value


def _outer(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return type(value)(map(_outer, value)) if type(value) in (list, tuple) else value


def _wait():
    assert Stream.captured is None, "a capture can't wait for the device"
    counts["waits"] += 1


def _again(function, args, options, result):
    """Repeat a captured call, into the memory of its first result."""
    again = function(*args, **options)
    if result is not None and not np.may_share_memory(again, result):
        result[...] = again


def _enqueue(work):
    counts["launches"] += 1
    work()
    if Stream.captured is not None:
        Stream.captured.append(work)


class Stream(contextlib.nullcontext):
    """Unlike a real capture, ours also runs each launch as it notes it."""

    captured, ptr = None, 0

    def __init__(self, non_blocking=False):
        super().__init__(self)

    def begin_capture(self):
        Stream.captured = []

    def end_capture(self):
        launches, Stream.captured = Stream.captured, None

        def launch():
            counts["launches"] += 1
            with np.errstate(all="ignore"):
                for work in launches:
                    work()

        return SimpleNamespace(launch=launch)

    def synchronize(self):
        _wait()


def _call(name, function, *args, **kwargs):
    short = name.rpartition(".")[2]
    if name in MISSING or MISSING_KEYWORDS & set(kwargs):
        raise NotImplementedError(f"CuPy has no {name} with {list(kwargs)}")
    used.add((name, tuple(sorted(kwargs))))
    if name in UPLOADING and not isinstance(args[0], ndarray):
        values = np.array(*args, **kwargs)
        counts.update({"uploads": 1, "uploaded bytes": values.nbytes})
        return ndarray(values)
    if name in ("stack", "concatenate") and len(args[0]) > 8:
        counts["uploads"] += 1  # a table of pointers
    given = _inner(args, name)
    options = {key: _inner(value, name) for key, value in kwargs.items()}
    with np.errstate(all="ignore"):
        result = function(*given, **options)
    if short in WAITING:
        _wait()
    elif Stream.captured is not None and isinstance(result, np.ndarray | np.generic | None):
        result = None if result is None else np.asarray(result)
        if short != "empty":
            Stream.captured.append(functools.partial(_again, function, given, options, result))
    counts["launches"] += not (
        short in VIEWS | WAITING or (short in NO_COPY and result is given[0])
    )
    return _outer(result)


class ndarray:
    __hash__ = None

    def __init__(self, values, dtype=None):
        """Wraps a NumPy array. CuPy's own arguments, a shape and a dtype, give a spoilt new one."""
        self._values = values if dtype is None else np.full(values, 1, dtype)
        if Stream.captured is not None:  # as in a graph's own pool, the address stays valid
            Stream.captured.append(lambda kept=self._values: None)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
            return getattr(self._values, name)
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return functools.partial(_call, f"ndarray.{name}", getattr(np.ndarray, name), self)

    T = property(lambda self: ndarray(self._values.T))
    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))
    base = property(lambda self: self._values)  # only ever followed, to tell views of one block

    def get(self):
        _wait()
        return self._values.copy()

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        counts.update({"uploads": 1, "uploaded bytes": values.nbytes})
        self._values[...] = values

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
        return _call(name, getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return _call(function.__name__, function, *args, **kwargs)

    def _index(self, index):
        parts, axis = list(index) if type(index) is tuple else [index], 0
        named = [p for p in parts if p is not None and p is not ...]
        taken = sum(p.ndim if getattr(p, "dtype", None) == np.bool_ else 1 for p in named)
        for i, part in enumerate(parts):
            if isinstance(part, np.ndarray | list):
                part = _call("asarray", np.asarray, part)
            if not isinstance(part, ndarray):
                axis += self.ndim - taken if part is ... else part is not None
            elif part.dtype == np.bool_:
                parts[i], axis = part._values, axis + part.ndim
                _wait()
            else:
                assert Stream.captured is None, "the stand-in can't capture indexing by arrays"
                parts[i], axis = part._values % max(self.shape[axis], 1), axis + 1
                counts["launches"] += 1
        return (*parts, ...) if not any(part is ... for part in parts) else tuple(parts)

    def __getitem__(self, index):
        return ndarray(self._values[self._index(index)])

    def __setitem__(self, index, value):
        index, value = self._index(index), _inner(value, "setitem")
        _enqueue(functools.partial(self._values.__setitem__, index, value))

    def take(self, ids, axis=None):
        ids = ids if isinstance(ids, ndarray) else _call("asarray", np.asarray, ids)
        return _call("ndarray.take", functools.partial(np.take, mode="wrap"), self, ids, axis=axis)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(self.get())


def _operator(name):
    def method(self, *others):
        if any(hasattr(other, "requires_grad") for other in others):
            return NotImplemented
        return _call(f"ndarray.{name}", getattr(np.ndarray, name), self, *others)

    return method


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
_OTHERS = ["neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
for _name in _OTHERS + [form + name for name in _BINARY for form in ("", "r", "i")]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.item()))


class _Function:
    """cupy.NAME, and the methods of a ufunc."""

    def __init__(self, name, function):
        self.name, self.function = name, function

    def __call__(self, *args, **kwargs):
        return _call(self.name, self.function, *args, **kwargs)

    def __getattr__(self, method):
        return _Function(f"{self.name}.{method}", getattr(self.function, method))


def _lookup(name):
    if name in MISSING or name.startswith("__"):
        raise AttributeError(name)
    found = getattr(np, name)
    return _Function(name, found) if callable(found) and not isinstance(found, type) else found


class RawKernel:
    def __init__(self, source, name):
        sources.add((name, source))
        header = Path(__file__).with_name("host.h").read_text()
        program = f"{header}\n{source}\nLAUNCHER({name})"
        cache = Path(tempfile.gettempdir(), f"minigrad-stand-in-{os.getuid()}")
        cache.mkdir(mode=0o700, exist_ok=True)
        library = cache / f"{hashlib.sha256(program.encode()).hexdigest()}.so"
        if not library.exists():
            partial = library.with_suffix(f".{os.getpid()}")
            command = ["g++", "-O1", "-shared", "-fPIC", "-x", "c++", "-", "-o", partial]
            subprocess.run(command, input=program, text=True, check=True)
            partial.replace(library)
        self.name, self.launch = name, ctypes.CDLL(library).launch

    def __call__(self, grid, block, args):
        assert grid[0] > 0
        assert 0 < block[0] <= 1024
        types, packed = "", b""
        for arg in args:
            if isinstance(arg, ndarray):
                assert arg.flags.c_contiguous, f"{self.name} would misread a strided array"
                types, packed = types + arg.dtype.char, packed + struct.pack("Q", arg.data.ptr)
            elif isinstance(arg, np.ndarray):  # one element goes by value
                assert arg.size == 1
                types, packed = types + arg.dtype.char, packed + arg.tobytes()
            else:
                letter, code = {int: "Lq", float: "Dd"}[type(arg)]
                types, packed = types + letter, packed + struct.pack(code, arg)

        def work():
            if self.launch(*(*grid, 1)[:2], types.encode(), packed):
                raise TypeError(f"{self.name} takes other types than {types}")

        _enqueue(work)


def _gemm(dtype, handle, turn_a, turn_b, m, n, k, alpha, *rest):
    """cuBLAS's product of matrices stored by columns, from bare addresses; stacked or not."""
    if len(rest) == 7:
        rest = (*rest[:2], 0, *rest[2:4], 0, *rest[4:], 0, 1)

    def matrices(address, lead, step, rows, columns, turned=0):
        rows, columns = (columns, rows) if turned else (rows, columns)
        assert lead >= rows, "cuBLAS refuses a leading dimension below the column's length"
        start = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(dtype)), (1,))
        strides = [step * start.itemsize, start.itemsize, lead * start.itemsize]
        stored = np.lib.stride_tricks.as_strided(start, (rest[-1], rows, columns), strides)
        return stored.swapaxes(1, 2) if turned else stored

    assert (dtype.from_address(alpha).value, dtype.from_address(rest[6]).value) == (1, 0)
    a, b = matrices(*rest[:3], m, k, turn_a), matrices(*rest[3:6], k, n, turn_b)
    with np.errstate(all="ignore"):
        _enqueue(functools.partial(np.matmul, a, b, matrices(*rest[7:10], m, n)))


def install():
    cupy = ModuleType("cupy")
    cupy.__getattr__, cupy.ndarray, cupy.RawKernel = _lookup, ndarray, RawKernel
    cupy.cuda = SimpleNamespace(
        Stream=Stream,
        get_current_stream=Stream,
        runtime=SimpleNamespace(getDevice=int),
        MemoryPool=lambda: SimpleNamespace(malloc=None),
        get_allocator=lambda: None,
        using_allocator=contextlib.nullcontext,
    )
    sys.modules["cupy"] = cupy

    def function(name, types):
        def call(*args):
            assert len(args) == len(types)
            if "gemm" in name:
                _gemm(ctypes.c_float if name[0] == "S" else ctypes.c_double, *args)

        return call

    importlib.import_module("minigrad.backend.cublas")._function = function
