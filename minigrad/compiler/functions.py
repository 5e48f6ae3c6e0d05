"""NumPy's functions, in terms of the primitives. Each mimics the original's shapes and dtypes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad import backend
from minigrad.compiler.interpreter import Call, Hole, map_leaves
from minigrad.compiler.ir import BOOL, INT64, Unsupported, Value, broadcast_shapes
from minigrad.compiler.tracers import Number, Tracer, fixed

Trace = Any
Handler = Callable[..., Any]

# The ufuncs that kernels can compute, with the kinds of dtype that they take.
GENERATED = {
    **dict.fromkeys(["add", "subtract", "multiply", "negative", "absolute"], "fiu"),
    **dict.fromkeys(
        ["maximum", "minimum", "less", "less_equal", "greater", "greater_equal"], "fiu"
    ),
    **dict.fromkeys(["equal", "not_equal"], "fiub"),
    **dict.fromkeys(["divide", "sqrt", "exp", "expm1", "log", "log1p", "tanh"], "f"),
    **dict.fromkeys(["isnan", "isfinite"], "f"),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "invert"], "iub"),
    "right_shift": "u",
}
ON_BOOLEANS = {
    **dict.fromkeys(["add", "maximum", "logical_or"], "bitwise_or"),
    **dict.fromkeys(["multiply", "minimum", "logical_and"], "bitwise_and"),
    "logical_not": "invert",
}
HANDLERS: dict[Callable, Handler] = {}


def record(trace: Trace, function: Callable, args: tuple, kwargs: dict) -> Any:
    if type(function) is np.ufunc:
        return _ufunc(trace, function, args, kwargs)
    handler = HANDLERS.get(function)
    if handler is None or (kwargs and not _keywords(handler).issuperset(kwargs)):
        raise Unsupported
    code = handler.__code__  # its first argument is the trace
    if len(args) >= code.co_argcount and not code.co_flags & inspect.CO_VARARGS:
        raise Unsupported
    return handler(trace, *args, **kwargs)


@functools.cache
def _keywords(handler: Handler) -> set[str]:
    return set(inspect.signature(handler).parameters)


def handles(*names: Any) -> Callable[[Handler], Handler]:
    """A name stands for both NumPy's function and the method of its arrays."""

    def register(handler: Handler) -> Handler:
        for name in names:
            owners = (np, np.ndarray) if isinstance(name, str) else ()
            for function in [getattr(o, name) for o in owners if hasattr(o, name)] or [name]:
                HANDLERS[function] = handler
        return handler

    return register


def nonempty(trace: Trace, x: Any) -> Value:
    value = trace.lift(x)
    if not value.size:
        raise Unsupported
    return value


def supported(dtype: Any) -> np.dtype:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub" or dtype.char in "eg" or not dtype.isnative:
        raise Unsupported
    return dtype


# Elementwise


def kind_of(x: Any) -> Any:
    """A dtype; or for a Python number its type, since that adapts to the other operand."""
    if type(x) is Tracer:
        return x.dtype
    if x.__class__ in (int, float):
        return x.__class__
    return x.dtype if hasattr(x, "dtype") else np.asarray(fixed(x)).dtype


def converted(trace: Trace, x: Any, dtype: np.dtype) -> Value:
    if type(x) is Tracer and x.dtype is dtype and 0 not in x.layout.shape:
        return trace.lift(x)
    if type(x) in (int, float):
        try:
            return trace.graph.const(x, dtype)
        except (OverflowError, ValueError):
            raise Unsupported from None
    is_integer = type(x) is Number and type(x.example) is int and dtype.kind in "iu"
    if is_integer and dtype != INT64 and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        raise Unsupported  # NumPy refuses a number that doesn't fit
    return trace.graph.cast(nonempty(trace, x), dtype)


@functools.cache
def _loop(ufunc: np.ufunc, *kinds: Any) -> tuple:
    return tuple(map(supported, ufunc.resolve_dtypes((*kinds, None))))


def _ufunc(trace: Trace, ufunc: np.ufunc, args: tuple, kwargs: dict) -> Any:
    if kwargs.keys() - {"out"} or ufunc.nout > 1:
        raise Unsupported
    try:
        *dtypes, dtype = _loop(ufunc, *map(kind_of, args))
    except TypeError:
        raise Unsupported from None
    if ufunc is np.power and type(args[1]) is Number:
        args = (args[0], fixed(args[1]))
    values = [converted(trace, x, each) for x, each in zip(args, dtypes, strict=True)]
    result = _matmul(trace, *values) if ufunc is np.matmul else _map(trace, ufunc, dtype, values)
    if not kwargs:
        return trace.new(result, is_scalar=True)
    (out,) = kwargs["out"]
    fits = broadcast_shapes(out.shape, result.shape) == out.shape
    if not fits or not np.can_cast(dtype, out.dtype, "same_kind"):
        raise Unsupported
    trace.write(out, result)
    return out


def _map(trace: Trace, ufunc: np.ufunc, dtype: np.dtype, values: list[Value]) -> Value:
    graph, name, x = trace.graph, ufunc.__name__, values[0]
    shape = broadcast_shapes(*[value.shape for value in values])
    name = ON_BOOLEANS.get(name, name) if x.dtype == BOOL else name
    exponent = 2 if name == "square" else values[1].number if name == "power" else None
    if exponent in (0, 1, 2, 3, 4) or (exponent in (0.5, -0.5, -1, -2) and dtype.kind == "f"):
        return graph.broadcast(_power(graph, x, exponent), shape)
    same = all(value.dtype == x.dtype for value in values)
    shifts_out = name == "right_shift" and values[1].number not in range(8 * x.dtype.itemsize)
    if x.dtype.kind in GENERATED.get(name, "") and same and not shifts_out:
        return graph.map(name, dtype, *values)
    if ufunc.signature:
        raise Unsupported
    call = Call(ufunc, tuple(map(Hole, range(len(values)))), {})
    return graph.make("call", tuple(values), shape, dtype, call)


def _power(graph: Any, x: Value, exponent: float) -> Value:
    one = graph.const(1, x.dtype)
    if exponent < 0:
        return graph.map("divide", x.dtype, one, _power(graph, x, -exponent))
    if exponent == 0.5:
        return graph.map("sqrt", x.dtype, x)
    multiply = functools.partial(graph.map, "multiply", x.dtype)
    return functools.reduce(multiply, [x] * int(exponent), one)


def _matmul(trace: Trace, a: Value, b: Value) -> Value:
    graph = trace.graph
    fits = a.shape and b.shape and a.shape[-1] == b.shape[-min(len(b.shape), 2)]
    if not fits or a.dtype.kind != "f" or max(len(a.shape), len(b.shape)) > 5:
        raise Unsupported
    rows = a if len(a.shape) > 1 else graph.reshape(a, (1, *a.shape))
    columns = b if len(b.shape) > 1 else graph.reshape(b, (*b.shape, 1))
    product = graph.matmul(rows, columns)
    if rows is a and columns is b:
        return product
    shape = product.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:]
    return graph.reshape(product, shape)


@handles("dot")
def _dot(trace: Trace, a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) not in (1, 2):
        raise Unsupported
    return _ufunc(trace, np.matmul, (a, b), {})


@handles("where")
def _where(trace: Trace, condition: Any, a: Any = None, b: Any = None) -> Tracer:
    if a is None or b is None:
        raise Unsupported
    kinds = [kind() if isinstance(kind, type) else kind for kind in map(kind_of, (a, b))]
    dtype = supported(np.result_type(*kinds))
    values = [converted(trace, condition, BOOL), *[converted(trace, x, dtype) for x in (a, b)]]
    return trace.new(trace.graph.map("where", dtype, *values))


@handles(np.ndarray.astype)
def _astype(trace: Trace, x: Any, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
    if not copy and x.dtype == dtype:
        return x
    return trace.new(trace.graph.cast(trace.lift(x), supported(dtype)))


@handles(backend.copy_to)
def _copy_to(trace: Trace, x: Any, device: str, dtype: Any) -> Tracer:
    return trace.new(trace.graph.cast(trace.lift(x), supported(dtype or x.dtype)), device=device)


@handles("copy")
def _copy(trace: Trace, x: Any, order: str = "C") -> Tracer:
    return trace.new(trace.lift(x))


@handles("full_like")
def _full_like(
    trace: Trace, x: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Tracer:
    shape = np.shape(x) if shape is None else np.broadcast_shapes(map_leaves(fixed, shape))
    value = converted(trace, fill_value, supported(dtype or x.dtype))
    return trace.new(trace.graph.broadcast(value, broadcast_shapes(value.shape, shape)))


@handles("zeros_like", "empty_like")
def _zeros_like(
    trace: Trace, x: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Tracer:
    return _full_like(trace, x, 0, dtype, shape=shape)


@handles("ones_like")
def _ones_like(
    trace: Trace, x: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Tracer:
    return _full_like(trace, x, 1, dtype, shape=shape)


# Questions

HANDLERS[np.shape] = lambda trace, x: x.shape
HANDLERS[np.ndim] = lambda trace, x: x.ndim


@handles("item")
def _item(trace: Trace, x: Any) -> Any:
    if x.size != 1:
        raise Unsupported
    return trace.item(trace.lift(x))


@handles(bool)
def _bool(trace: Trace, x: Any) -> bool:
    if x.size != 1:
        raise Unsupported
    return trace.assume(converted(trace, x, BOOL))


# Reductions


def _reduced(trace: Trace, ufunc: str, value: Value, axis: Any, keepdims: bool) -> Tracer:
    rank, axis = len(value.shape), map_leaves(fixed, axis)
    if not rank and axis is not None:
        raise Unsupported
    axes = tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)
    ufunc = ON_BOOLEANS[ufunc] if value.dtype == BOOL else ufunc
    result = trace.graph.reduce(ufunc, value, axes)
    shape = tuple(n for i, n in enumerate(result.shape) if keepdims or i not in axes)
    return trace.new(trace.graph.reshape(result, shape), is_scalar=True)


def _summand(trace: Trace, x: Any, dtype: Any) -> Value:
    return converted(trace, x, supported(dtype or np.zeros(1, x.dtype).sum().dtype))


@handles("sum")
def _sum(
    trace: Trace, x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    value = _summand(trace, x, dtype)
    if value.dtype != np.float32:
        return _reduced(trace, "add", value, axis, keepdims)
    # NumPy adds in pairs, which loses little. We add in turn, so we need more digits to match it.
    total = _reduced(trace, "add", trace.graph.cast(value, np.dtype(np.float64)), axis, keepdims)
    return total.astype(np.float32)


@handles("mean")
def _mean(trace: Trace, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _sum(trace, x, axis, np.float64, keepdims=keepdims)
    return (total / (x.size // total.size)).astype(np.result_type(x.dtype, 1.0))


def _reduction(ufunc: str, dtype: Any = None) -> Handler:
    def handler(trace: Trace, x: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return _reduced(trace, ufunc, converted(trace, x, dtype or x.dtype), axis, keepdims)

    return handler


handles("max", "amax")(_reduction("maximum"))
handles("min", "amin")(_reduction("minimum"))
handles("any")(_reduction("maximum", BOOL))
handles("all")(_reduction("minimum", BOOL))


def _scan(trace: Trace, ufunc: str, value: Value, axis: Any) -> Tracer:
    """Kernels carry a scan from row to row, so they can't do one along the last axis."""
    shape = value.shape
    if axis is None or value.dtype == BOOL or not shape or shape[-1] == 1:
        raise Unsupported
    axis = normalize_axis_index(fixed(axis), len(shape))
    if axis == len(shape) - 1:
        raise Unsupported
    scan = trace.graph.make("scan", (value,), shape, value.dtype, (ufunc, (axis,)))
    return trace.new(scan if shape[axis] > 1 else value)


@handles("cumsum")
def _cumsum(trace: Trace, x: Any, axis: Any = None, dtype: Any = None) -> Tracer:
    return _scan(trace, "add", _summand(trace, x, dtype), axis)


@handles(np.maximum.accumulate, backend.running_max)
def _running_max(trace: Trace, x: Any, axis: Any = 0) -> Tracer:
    return _scan(trace, "maximum", nonempty(trace, x), axis)
