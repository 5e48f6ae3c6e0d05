"""NumPy's indexing, in terms of the primitives: views, gather and scatter."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.compiler import layouts
from minigrad.compiler.functions import (
    HANDLERS,
    Trace,
    converted,
    handles,
    kind_of,
    nonempty,
)
from minigrad.compiler.ir import BOOL, INT64, Unsupported, Value, broadcast_shapes
from minigrad.compiler.layouts import Layout
from minigrad.compiler.tracers import Tracer, fixed
from minigrad.compiler.views import viewed


def _is_basic(index: tuple) -> bool:
    return all(type(part) in (int, slice) or part is None or part is ... for part in index)


def _index(index: Any) -> tuple:
    """As a tuple, with plain integers in place of those that vary or are NumPy's."""

    def plain(part: Any) -> Any:
        if type(part) is slice:
            return slice(fixed(part.start), fixed(part.stop), fixed(part.step))
        is_integer = type(part) is not Tracer and isinstance(part, int | np.integer)
        return operator.index(part) if is_integer and not isinstance(part, bool) else part

    return tuple(map(plain, index if type(index) is tuple else (index,)))


def _sliced(trace: Trace, x: Any, index: tuple) -> Tracer:
    whole = index if any(part is ... for part in index) else (*index, ...)
    return viewed(trace, x, lambda array: array[whole])


def _positions(trace: Trace, layout: Layout, index: tuple) -> tuple[Layout, Value]:
    """For an index with arrays of integers in it: a layout, and the offsets to add to it."""
    graph = trace.graph
    is_array = [not _is_basic((part,)) or type(part) is int for part in index]
    arrays = [nonempty(trace, part) for part, yes in zip(index, is_array, strict=True) if yes]
    if any(array.dtype.kind not in "iu" or array.dtype == np.uint64 for array in arrays):
        raise Unsupported
    basic = tuple(slice(None) if yes else part for part, yes in zip(index, is_array, strict=True))
    rest = layouts.changed(layout, lambda array: array[basic])
    if 0 in rest.shape:
        raise Unsupported
    skipped = len(rest.shape) - len(index)  # the further axes that ... stands for
    after = next((i for i, part in enumerate(index) if part is ...), len(index))
    places = [i for i, yes in enumerate(is_array) if yes]
    axes = [i + skipped * (i > after) for i in places]
    picked, offsets = _picked(trace, rest, dict(zip(axes, arrays, strict=True)))
    # The arrays' axes take the place of those that they index; or come first, if those are apart.
    at = axes[0] if places[-1] - places[0] < len(places) else 0
    shape, strides = (
        [s for i, s in enumerate(each) if i not in axes] for each in (rest.shape, rest.strides)
    )
    spread = graph.reshape(offsets, offsets.shape + (1,) * (len(shape) - at))
    shape[at:at], strides[at:at] = picked.shape, picked.strides
    return Layout(tuple(shape), picked.offset, tuple(strides)), spread


def _picked(trace: Trace, table: Layout, arrays: dict[int, Value]) -> tuple[Layout, Value]:
    """The positions that these arrays, by axis, pick together. An `arange` is only a stride."""
    graph, shape = trace.graph, broadcast_shapes(*[array.shape for array in arrays.values()])
    start, strides, offsets = table.offset, [0] * len(shape), graph.const(0, INT64, shape)
    for axis, array in arrays.items():
        length, step = table.shape[axis], table.strides[axis]
        is_arange = array.base.op == "iota" and array.size == max(array.shape, default=1)
        if is_arange and array.base.size <= length:
            own = layouts.broadcast(array.layout, shape)
            start += own.offset * step
            strides = [s + each * step for s, each in zip(strides, own.strides, strict=True)]
        else:
            checked = _in_range(trace, array, length)
            along = graph.map("multiply", INT64, checked, graph.const(step, INT64))
            offsets = graph.map("add", INT64, offsets, along)
    return Layout(shape, start, tuple(strides)), offsets


def _in_range(trace: Trace, index: Value, length: int) -> Value:
    """The index, counted from the start. A call with a bad one runs plainly, and so raises; but
    the kernels may run before that is known, so for them it is replaced by 0."""
    graph, shape = trace.graph, index.shape
    zero, end = graph.const(0, INT64), graph.const(length, INT64)
    index = graph.cast(index, INT64)
    wrapped = graph.map("add", INT64, index, end)
    index = graph.map("where", INT64, graph.map("less", BOOL, index, zero), wrapped, index)
    fits = graph.map(
        "less", BOOL, graph.cast(index, np.dtype(np.uint64)), graph.const(length, np.uint64)
    )
    if not trace.assume(fits):
        raise Unsupported
    return graph.broadcast(graph.map("where", INT64, fits, index, zero), shape)


@handles(operator.getitem)
def _getitem(trace: Trace, x: Any, index: Any) -> Tracer:
    index = _index(index)
    is_element = not any(part is ... for part in index)
    if _is_basic(index):
        view = _sliced(trace, x, index)
        return (
            trace.new(trace.lift(view), is_scalar=True) if is_element and not view.shape else view
        )
    table = nonempty(trace, x)
    table = table if table.base.op not in ("const", "iota") else trace.graph.copy(table)
    layout, offsets = _positions(trace, table.layout, index)
    gathered = trace.graph.make("gather", (table.base, offsets), layout.shape, table.dtype, layout)
    return trace.new(gathered, is_element)


@handles("take")
def _take(trace: Trace, x: Any, indices: Any, axis: Any = None) -> Tracer:
    if axis is None or not np.ndim(indices):
        raise Unsupported
    return _getitem(trace, x, (*[slice(None)] * normalize_axis_index(fixed(axis), x.ndim), indices))


@handles("take_along_axis")
def _take_along_axis(trace: Trace, x: Any, indices: Any, axis: Any = -1) -> Tracer:
    if axis is None or x.ndim != indices.ndim:
        raise Unsupported
    index = list(np.indices(x.shape, sparse=True))
    index[fixed(axis)] = indices
    return _getitem(trace, x, tuple(index))


@handles(operator.setitem)
def _setitem(trace: Trace, x: Any, index: Any, new: Any) -> None:
    index = _index(index)
    if not trace.owns(x):
        raise Unsupported
    is_mask = len(index) == 1 and getattr(index[0], "dtype", None) == BOOL
    if is_mask and index[0].shape == x.shape and not np.ndim(new):
        choices = converted(trace, new, x.dtype), nonempty(trace, x)
        return trace.write(
            x, trace.graph.map("where", x.dtype, nonempty(trace, index[0]), *choices)
        )
    if not _is_basic(index):
        raise Unsupported
    place, value = _sliced(trace, Tracer(x.block, x.layout), index), converted(trace, new, x.dtype)
    if broadcast_shapes(value.shape, place.shape) != place.shape:
        raise Unsupported
    trace.write(place, value)


HANDLERS[np.ndarray.fill] = lambda trace, x, number: _setitem(trace, x, ..., number)


@handles(np.add.at)
def _add_at(trace: Trace, x: Any, index: Any, values: Any) -> None:
    index = _index(index)
    if _is_basic(index) or kind_of(values) != x.dtype or x.dtype.kind != "f":
        raise Unsupported
    graph, total = trace.graph, trace.graph.dense(nonempty(trace, x))
    layout, offsets = _positions(trace, total.layout, index)
    if broadcast_shapes(np.shape(values), layout.shape) != layout.shape:
        raise Unsupported
    args = (total, offsets, graph.broadcast(nonempty(trace, values), layout.shape))
    trace.write(x, graph.make("scatter", args, total.shape, total.dtype, layout))
