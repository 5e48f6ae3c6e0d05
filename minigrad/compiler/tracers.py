"""Stand-ins for arrays and numbers, which note what is done to them and compute nothing.

They pass for the real thing, even to `isinstance`. Outside their trace, or once it has stopped,
they hand everything on to real values.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler.blocks import Block
from minigrad.compiler.interpreter import called
from minigrad.compiler.ir import Value
from minigrad.compiler.layouts import Layout, strided
from minigrad.core.tensors import Tensor

current: ContextVar[Any] = ContextVar("trace", default=None)  # this thread's Trace


def dispatch(function: Callable, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, where some of the arguments are stand-ins."""
    trace = current.get()
    if trace is None:
        return called(function, args, kwargs, real)
    return (trace.plainly if trace.stopped else trace.apply)(function, args, kwargs)


def real(value: Any) -> Any:
    return value.real_value() if type(value) in (Tracer, Number) else value


def is_real_array(value: Any) -> bool:
    """Whether it is NumPy's or CuPy's own array: no subclass, and no stand-in."""
    is_on_gpu = type(value) is not Tracer and backend.device_of(value) == "cuda"
    return is_on_gpu or type(value) is np.ndarray


class _OnTheClassAlone:
    """NumPy looks for `__array_ufunc__` on the class. CuPy looks on the object, and only if it
    finds None there do its operators give way to ours."""

    def __init__(self, method: Callable) -> None:
        self.method = method

    def __get__(self, instance: Any, owner: type) -> Any:
        return self.method if instance is None else None


class StandIn:
    """NumPy's protocols, by which its functions come to `dispatch`."""

    __slots__ = ()

    @_OnTheClassAlone
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, Tensor) for arg in args):
            return NotImplemented  # the tensor's op will come back with its array
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict) -> Any:
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        return dispatch(function, *args, **kwargs)

    def fixed(self) -> Any:
        """Its real value, for code that needs to see it."""
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(backend.to_host(self.fixed()), dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        kind = backend.cupy().ndarray if self.__class__ is backend.GpuStandIn else self.__class__
        if name.startswith("_") or not hasattr(kind, name):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        return getattr(self.fixed(), name)


class Flags:
    """An array's flags. The engine asks for one; for any other, the real array is needed."""

    def __init__(self, array: Tracer) -> None:
        self.array, self.c_contiguous = array, array.layout.is_dense

    def __getattr__(self, name: str) -> Any:
        return getattr(self.array.fixed().flags, name)

    def __getitem__(self, name: str) -> Any:
        return self.array.fixed().flags[name]


class Tracer(StandIn):
    """An array: some elements of a block. A NumPy scalar is one too, but can't be changed."""

    __slots__ = ("block", "dtype", "is_scalar", "layout", "ndim")

    def __init__(self, block: Block, layout: Layout, is_scalar: bool = False) -> None:
        self.block, self.layout, self.is_scalar = block, layout, is_scalar
        self.ndim, self.dtype = len(layout.shape), block.under.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.block.device == "cuda":
            return backend.GpuStandIn
        return self.dtype.type if self.is_scalar else np.ndarray

    shape = property(operator.attrgetter("layout.shape"))
    size = property(lambda self: math.prod(self.layout.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    base = property(lambda self: self.block)
    T = property(lambda self: dispatch(np.transpose, self))
    mT = property(lambda self: dispatch(np.swapaxes, self, -1, -2))
    flags = property(lambda self: Flags(self))

    def real_value(self) -> Any:
        block = self.block
        memory = block.trace.contents(block) if block.base is None else block.base
        same = block.outside is not None and self.layout.is_dense and self.shape == memory.shape
        array = memory if same else strided(memory, self.layout)
        return array[()] if self.is_scalar else array

    def fixed(self) -> Any:
        self.block.trace.stop("it reads an array's values in Python")
        return self.real_value()

    __cupy_get_ndarray__ = fixed  # how CuPy's own kernels ask for it

    def get(self) -> Any:
        """CuPy's method, which copies to the host."""
        return dispatch(backend.copy_to, self, "cpu", None)

    def __bool__(self) -> bool:
        return dispatch(bool, self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return dispatch(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        dispatch(operator.setitem, self, index, value)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__


class Number(StandIn):
    """A Python number that may differ from call to call. Arithmetic on it is repeated in Python.

    `name` is its variable in that code. One that came from `array.item()` is known only after the
    program has run, and `example` then gives no more than its type.
    """

    __slots__ = ("element", "example", "late", "name", "trace")

    def __init__(self, trace: Any, name: str, example: Any, late: Callable | None = None) -> None:
        self.trace, self.name, self.example, self.late = trace, name, example, late

    __class__ = property(lambda self: type(self.example))  # type: ignore[assignment]
    element: Value  # set if it is just the element of an array

    def real_value(self) -> Any:
        return self.late() if self.late else self.example

    def fixed(self) -> Any:
        return self.trace.fix(self)

    def __bool__(self) -> bool:
        if hasattr(self, "element") and not self.trace.stopped:
            return bool(self.trace.new(self.element))
        return bool(fixed(self != 0 if type(self.example) is not bool else self))

    def item(self) -> Any:
        return dispatch(np.generic.item, self)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "shape", "ndim", "size"):
            return getattr(self.example, name)
        return super().__getattr__(name)


def fixed(value: Any) -> Any:
    return value.fixed() if type(value) in (Tracer, Number) else value


# The methods and operators, all alike.

UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
METHODS = """all any argmax argmin argsort astype clip copy cumprod cumsum diagonal dot fill flatten
item max mean min nonzero prod ravel repeat reshape round squeeze std sum swapaxes take trace
transpose var""".split()  # noqa: SIM905


def _operator(ufunc: np.ufunc, python: Callable, reflected: bool = False) -> Callable:
    def method(self: Any, *other: Any) -> Any:
        args = (*other, self) if reflected else (self, *other)
        if not other or type(other[0]) is Tracer:
            return dispatch(ufunc if other or type(self) is Tracer else python, *args)
        if isinstance(other[0], Tensor) or getattr(type(other[0]), "__array_ufunc__", 1) is None:
            return NotImplemented
        is_array = type(self) is Tracer or backend.is_array(other[0])
        return dispatch(ufunc if is_array else python, *args)

    return method


def _in_place(ufunc: np.ufunc) -> Callable:
    def method(self: Tracer, other: Any) -> Any:
        if self.is_scalar:
            return NotImplemented
        ufunc(self, other, out=(self,))
        return self

    return method


def _method(name: str) -> Callable:
    def method(self: Tracer, *args: Any, **kwargs: Any) -> Any:
        result = dispatch(
            getattr(np.ndarray, name), self[...] if self.is_scalar else self, *args, **kwargs
        )
        return result[()] if self.is_scalar and getattr(result, "shape", None) == () else result

    return method


def _conversion(function: Callable) -> Callable:
    return lambda self, *args: function(self.fixed(), *args)


for _name, _ufunc in (UFUNCS | COMPARISONS | UNARY).items():
    _python = getattr(operator, f"__{_name}__")
    setattr(StandIn, f"__{_name}__", _operator(_ufunc, _python))
    if _name in UFUNCS:
        setattr(StandIn, f"__r{_name}__", _operator(_ufunc, _python, reflected=True))
        setattr(Tracer, f"__i{_name}__", _in_place(_ufunc))
for _name in METHODS:
    setattr(Tracer, _name, _method(_name))
for _function in (
    int,
    float,
    complex,
    repr,
    str,
    format,
    hash,
    round,
    divmod,
    operator.index,
    math.trunc,
):
    setattr(StandIn, f"__{_function.__name__}__", _conversion(_function))
for _name in ("__reduce_ex__", "__contains__", "__floor__", "__ceil__", "__rdivmod__"):
    setattr(StandIn, _name, _conversion(lambda x, *args, name=_name: getattr(x, name)(*args)))
