"""A strict stand-in for CuPy, for machines with no GPU.

Its arrays wrap NumPy's. Like CuPy's, they refuse host operands and implicit conversion, wrap bad
indices round, and lack some of NumPy's calls. It counts uploads, launches and waits for the device.
driver.py has its kernels, cuBLAS and graphs.
"""

import functools
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

from minigrad import backend
from tests.gpu import driver
from tests.gpu.driver import counts

MISSING = {"errstate", "vecdot"} | {f"maximum.{m}" for m in ("accumulate", "reduce", "reduceat")}
MISSING_KEYWORDS = {"where", "initial", "mode"}
WAITING = {"nonzero", "flatnonzero", "unique", "bincount", "item", "tolist", "get"}
VIEWS = {"reshape", "swapaxes", "transpose", "squeeze", "view", "flip", "broadcast_to", "empty"}
UPLOADING = {"array", "asarray"}
NO_COPY = {"asarray", "ascontiguousarray", "astype", "ravel"}


def _inner(value, name):
    if isinstance(value, ndarray):
        return value._values
    if hasattr(type(value), "__cupy_get_ndarray__"):
        return _inner(value.__cupy_get_ndarray__(), name)
    if isinstance(value, np.ndarray):
        raise TypeError(f"{name}: Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(_inner(part, name) for part in value)
    return value


def _outer(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if not isinstance(value, list | tuple):
        return value
    return getattr(type(value), "_make", type(value))(map(_outer, value))


def _call(name, function, *args, **kwargs):
    short = name.rpartition(".")[2]
    if name in MISSING or MISSING_KEYWORDS & set(kwargs):
        raise NotImplementedError(f"CuPy has no {name} with {list(kwargs)}")
    driver.refuse_in_a_capture()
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
        driver.wait()
    if short == "empty":  # as likely as not, a GPU's memory has been used before
        result.reshape(-1).view("u1")[...] = 1 if result.dtype == bool else 0xFF
    counts["launches"] += not (
        short in VIEWS | WAITING or (short in NO_COPY and result is given[0])
    )
    return _outer(result)


class ndarray:
    __hash__ = None

    def __init__(self, values):
        self._values = values

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"):
            return getattr(self._values, name)
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return functools.partial(_call, f"ndarray.{name}", getattr(np.ndarray, name), self)

    T = property(lambda self: ndarray(self._values.T))
    base = None  # as CuPy's views by strides have it. `data.mem` tells which share memory

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        whole = self._values
        while getattr(whole, "base", None) is not None:
            whole = whole.base
        return SimpleNamespace(ptr=self._values.ctypes.data, mem=whole)

    def set(self, values):
        driver.refuse_in_a_capture()
        assert type(values) is np.ndarray
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        counts.update({"uploads": 1, "uploaded bytes": values.nbytes})
        self._values[...] = values

    def get(self):
        driver.wait()
        return self._values.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if any(type(arg) is tuple for arg in args):
            return NotImplemented
        name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
        return _call(name, getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
            return NotImplemented
        return _call(function.__name__, function, *args, **kwargs)

    def _index(self, index):
        parts, axis = list(index) if type(index) is tuple else [index], 0
        named = [p for p in parts if p is not None and p is not ...]
        taken = sum(p.ndim if getattr(p, "dtype", None) == np.bool_ else 1 for p in named)
        for i, part in enumerate(parts):
            if isinstance(part, np.ndarray | list) or hasattr(type(part), "__cupy_get_ndarray__"):
                part = _call("asarray", np.asarray, part)
            if not isinstance(part, ndarray):
                axis += self.ndim - taken if part is ... else part is not None
            elif part.dtype == np.bool_:
                parts[i], axis = part._values, axis + part.ndim
                driver.wait()
            else:
                parts[i], axis = part._values % max(self.shape[axis], 1), axis + 1
                counts["launches"] += 1
        return (*parts, ...) if not any(part is ... for part in parts) else tuple(parts)

    def __getitem__(self, index):
        return ndarray(self._values[self._index(index)])

    def __setitem__(self, index, value):
        driver.refuse_in_a_capture()
        index, value = self._index(index), _inner(value, "setitem")
        self._values[index] = value
        counts["launches"] += 1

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
        if any(getattr(other, "__array_ufunc__", 0) is None for other in others) or any(
            hasattr(other, "requires_grad") for other in others
        ):
            return NotImplemented
        return _call(f"ndarray.{name}", getattr(np.ndarray, name), self, *others)

    return method


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
_BINARY += ["xor", "rshift"]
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


def _as_strided(x, shape, strides):
    return ndarray(np.lib.stride_tricks.as_strided(x._values, shape, strides))


def install(capability=75, cuda=13):
    cupy = ModuleType("cupy")
    cupy.__getattr__, cupy.ndarray, cupy.RawModule = _lookup, ndarray, driver.RawModule
    cupy.lib = ModuleType("cupy.lib")
    cupy.lib.stride_tricks = SimpleNamespace(as_strided=_as_strided)
    cupy.cuda = ModuleType("cupy.cuda")
    vars(cupy.cuda).update(
        Stream=driver.Stream,
        get_current_stream=lambda: driver.streams[-1],
        runtime=SimpleNamespace(getDevice=int),
        Device=lambda: SimpleNamespace(compute_capability=str(capability)),
        nvrtc=SimpleNamespace(getVersion=lambda: (cuda, 0)),
    )
    sys.modules["cupy"] = cupy
    backend.cublas = driver.Cublas
    # The compiler tells CuPy's code from a user's by the name of its module.
    vars(driver)["__name__"] = "cupy.cuda"
    globals()["__name__"] = ndarray.__module__ = _Function.__module__ = "cupy"
