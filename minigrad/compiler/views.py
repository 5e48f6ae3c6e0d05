"""NumPy's views and joins. Views share their block, so a write through one shows in the others."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.compiler import layouts
from minigrad.compiler.functions import HANDLERS, Handler, Trace, handles, supported
from minigrad.compiler.interpreter import map_leaves
from minigrad.compiler.ir import Unsupported, Value
from minigrad.compiler.layouts import dense
from minigrad.compiler.tracers import Tracer, fixed


def viewed(trace: Trace, x: Any, change: Callable[[np.ndarray], Any]) -> Tracer:
    x = x if trace.owns(x) and not x.is_scalar else trace.new(trace.lift(x))
    return Tracer(x.block, layouts.changed(x.layout, change))


def _view(function: Callable) -> Handler:
    def handler(trace: Trace, x: Any, *args: Any, axis: Any = ...) -> Tracer:
        options = map_leaves(fixed, args if axis is ... else (*args, axis))
        if trace.owns(x) and not x.is_scalar and list not in map(type, options):
            return Tracer(x.block, layouts.rearranged(x.layout, function, *options))
        return viewed(trace, x, lambda a: function(a, *options)[...])

    return handler


for _name in "transpose swapaxes moveaxis squeeze expand_dims broadcast_to flip".split():  # noqa: SIM905
    for _function in [getattr(owner, _name) for owner in (np, np.ndarray) if hasattr(owner, _name)]:
        HANDLERS[_function] = _view(_function)


@handles("reshape")
def _reshape(trace: Trace, x: Any, *sizes: Any) -> Tracer:
    if any(isinstance(size, str) for size in sizes):
        raise Unsupported
    shape = layouts.changed(dense(x.shape), lambda a: a.reshape(*map_leaves(fixed, sizes))).shape
    if trace.owns(x) and (layout := layouts.reshaped(x.layout, shape)):
        return Tracer(x.block, layout)
    return trace.new(trace.graph.reshape(trace.lift(x), shape))


HANDLERS[np.ravel] = HANDLERS[np.ndarray.ravel] = lambda trace, x: _reshape(trace, x, -1)
HANDLERS[np.ndarray.flatten] = lambda trace, x: _reshape(trace, x.copy(), -1)


def _split(function: Callable) -> Handler:
    def handler(trace: Trace, x: Any, sections: Any, axis: int = 0) -> list[Tracer]:
        def parts(array: np.ndarray) -> list[np.ndarray]:
            return function(array, map_leaves(fixed, sections), fixed(axis))

        count = len(parts(np.broadcast_to(0, x.shape)))
        return [viewed(trace, x, lambda a, i=i: parts(a)[i]) for i in range(count)]  # type: ignore[misc]

    return handler


HANDLERS[np.split], HANDLERS[np.array_split] = _split(np.split), _split(np.array_split)


def _parts(trace: Trace, arrays: Any) -> list[Value]:
    values = [trace.lift(x) for x in arrays]
    dtype = supported(np.result_type(*{value.dtype for value in values}))
    if not any(value.size for value in values):
        raise Unsupported
    return [trace.graph.cast(value, dtype) if value.size else value for value in values]


@handles("concatenate")
def _concatenate(trace: Trace, arrays: Any, axis: Any = 0) -> Tracer:
    parts = _parts(trace, arrays)
    if axis is None or not parts[0].shape:
        raise Unsupported
    axis = normalize_axis_index(fixed(axis), len(parts[0].shape))
    if len({(len(p.shape), p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        raise Unsupported
    return trace.new(trace.graph.concatenate(parts, axis))


@handles("stack")
def _stack(trace: Trace, arrays: Any, axis: int = 0) -> Tracer:
    parts = _parts(trace, arrays)
    if len({part.shape for part in parts}) > 1:
        raise Unsupported
    return trace.new(
        trace.graph.stack(parts, normalize_axis_index(fixed(axis), len(parts[0].shape) + 1))
    )
