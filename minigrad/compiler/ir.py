"""The intermediate representation: a graph of values, made from a few primitives.

    input     an array that the program is given; `attr` names it
    const     one number;  data: an array that never changes;  iota: 0, 1, 2, ...
    view      elements of args[0], which is no view itself, at the Layout in `attr`
    add, exp, less, ...   NumPy's ufunc of that name, with broadcasting; also where, cast and copy
    reduce    attr = (ufunc, axes), with the axes kept at length 1;  scan: attr = (ufunc, (axis,))
    matmul    args[0] @ args[1], plus args[2] if there is one
    gather    args[0] at the Layout in `attr`, each position moved on by the offsets args[1]
    scatter   args[0], with the values args[2] added at such positions
    join      pieces, at the Layouts attr[1], over a background args[0] if attr[0] is true
    call      any other NumPy function

Values never change, and none is made twice: asking for the same thing again gives the same object.
That removes common subexpressions, and lets two recordings be compared by identity.
"""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigrad.compiler import layouts
from minigrad.compiler.layouts import Layout, Shape, dense

LEAVES = {"input", "const", "data", "iota"}
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)

broadcast_shapes = functools.lru_cache(maxsize=4096)(np.broadcast_shapes)


class Unsupported(Exception):
    """With a reason, the function runs plainly. With none, just one call is left to NumPy."""


class Value:
    __slots__ = ("args", "attr", "dtype", "op", "order", "shape")

    def __init__(self, op: str, args: tuple, shape: Shape, dtype: Any, attr: Any, order: int):
        self.op, self.args, self.shape, self.dtype, self.attr = op, args, shape, dtype, attr
        self.order = order  # later than its arguments'

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def base(self) -> Value:
        return self.args[0] if self.op == "view" else self

    @property
    def layout(self) -> Layout:
        """Where it lies in its base."""
        return self.attr if self.op == "view" else dense(self.shape)

    @property
    def number(self) -> Any:
        """The number that all its elements are, if that is known."""
        base = self.base
        return np.frombuffer(base.attr, base.dtype)[0] if base.op == "const" else None


class Graph:
    """Makes values, and simplifies what can be simplified on the spot."""

    def __init__(self) -> None:
        self.values: dict[tuple, Value] = {}
        self.data: dict[Value, np.ndarray] = {}
        self._pieces: dict[Value, dict[Layout, Value]] = {}

    def make(self, op: str, args: tuple, shape: Shape, dtype: Any, attr: Any = None) -> Value:
        key = (op, args, shape, dtype, attr)
        value = self.values.get(key)
        if value is None:
            value = self.values[key] = Value(op, args, shape, dtype, attr, len(self.values))
        return value

    def const(self, number: Any, dtype: Any, shape: Shape = ()) -> Value:
        bits = np.array(number, dtype).tobytes()  # as a key, NaN would differ from itself
        return self.broadcast(self.make("const", (), (), np.dtype(dtype), bits), shape)

    def constant(self, array: np.ndarray) -> Value:
        """An array's present contents."""
        array = np.array(array, order="C")
        flat, bits = array.reshape(-1), array.reshape(-1).view(f"u{array.itemsize}")
        if not flat.size or (bits == bits[0]).all():
            return self.const(flat[0] if flat.size else 0, array.dtype, array.shape)
        if array.dtype.kind in "iu" and np.array_equal(flat, np.arange(flat.size)):
            return self.reshape(self.make("iota", (), flat.shape, array.dtype), array.shape)
        value = self.make("data", (), array.shape, array.dtype, hashlib.sha256(bits.data).digest())
        self.data.setdefault(value, array)
        return value

    # Views

    def view(self, value: Value, layout: Layout) -> Value:
        """Some elements of a value, which the layout takes to be dense."""
        if layout == dense(value.shape):
            return value
        if value.op == "view":
            own = value.attr
            if own.is_dense:
                return self.view(value.base, layout.moved(own.offset))
            if not any(own.strides):
                layout = Layout(layout.shape, own.offset, (0,) * len(layout.shape))
                return self.view(value.base, layout)
            whole = layout.is_dense and math.prod(layout.shape) == value.size
            if whole and (other := layouts.reshaped(own, layout.shape)):
                return self.view(value.base, other)
            if own.repeats and (other := layouts.composed(own, layout)):
                return self.view(value.base, other)
            value = self.copy(value)
        if value.op == "join" and (found := self._in_one_piece(value, layout)):
            return found
        return self.make("view", (value,), layout.shape, value.dtype, layout)

    def _in_one_piece(self, join: Value, layout: Layout) -> Value | None:
        """Reading back what was just stacked needs no stack."""
        if join not in self._pieces:
            self._pieces[join] = dict(zip(join.attr[1], join.args[join.attr[0] :], strict=True))
        return self.within(self._pieces[join], layout)

    def within(self, pieces: dict[Layout, Value], layout: Layout) -> Value | None:
        """What is at a layout, if that is one of the pieces, or lies inside one of a few."""
        if layout in pieces:
            return pieces[layout]
        for place, piece in pieces.items() if len(pieces) <= 8 else ():
            low, high = layout.bounds
            if place.is_dense and place.offset <= low and high <= place.offset + piece.size:
                return self.view(piece, layout.moved(-place.offset))
        return None

    def rearranged(self, value: Value, change: Callable[[np.ndarray], Any]) -> Value:
        return self.view(value.base, layouts.changed(value.layout, change))

    def reshape(self, value: Value, shape: Shape) -> Value:
        return self.view(value, dense(shape))

    def broadcast(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return self.view(value.base, layouts.broadcast(value.layout, shape))

    def _unbroadcast(self, value: Value) -> Value:
        """Without the repeats of a broadcast, so that nothing is computed for each of them."""
        if value.op != "view" or all(value.attr.strides):
            return value
        shape, offset, strides = value.attr
        shape = tuple(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
        while len(shape) > len(value.base.shape) and shape[0] == 1:
            shape, strides = shape[1:], strides[1:]
        return self.view(value.base, Layout(shape, offset, strides))

    def copy(self, value: Value) -> Value:
        """The value, dense in memory of its own."""
        return self.make("copy", (value,), value.shape, value.dtype)

    def dense(self, value: Value) -> Value:
        return self.copy(value) if value.op in ("view", "const", "iota") else value

    # Arithmetic

    def map(self, op: str, dtype: Any, *args: Value) -> Value:
        """An elementwise op. The arguments have been cast to the dtypes that it takes."""
        shape = broadcast_shapes(*[arg.shape for arg in args])
        args = tuple([self._unbroadcast(arg) for arg in args])
        result = self._shortcut(op, dtype, args) if any(a.op == "const" for a in args) else None
        if result is None:
            result = self.make(op, args, broadcast_shapes(*[arg.shape for arg in args]), dtype)
        return self.broadcast(result, shape)

    def _shortcut(self, op: str, dtype: Any, args: tuple) -> Value | None:
        """Constant folding, and x + 0, x * 1 and their like."""
        numbers = [arg.number for arg in args]
        if all(number is not None for number in numbers):
            with np.errstate(all="ignore"):
                return self.const(elementwise(op, dtype, numbers), dtype)
        if op == "where":
            return None if numbers[0] is None else args[1 if numbers[0] else 2]
        neutral = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}.get(op, math.nan)
        if numbers[1] == neutral:
            return args[0]
        return args[1] if op in ("add", "multiply") and numbers[0] == neutral else None

    def cast(self, value: Value, dtype: Any) -> Value:
        was_float32 = value.op == "cast" and value.args[0].dtype == np.float32
        if was_float32 and value.dtype == np.float64 and dtype == np.float32:
            return value.args[0]  # to float64 and back
        return value if value.dtype == dtype else self.map("cast", dtype, value)

    def reduce(self, ufunc: str, value: Value, axes: Shape) -> Value:
        """In two steps: the last axis is reduced within a row, and the others across rows."""
        shape, last = value.shape, len(value.shape) - 1
        result = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
        axes = tuple(axis for axis in sorted(axes) if shape[axis] > 1)
        if not axes:
            return value
        if shape[last] == 1:
            return self.reshape(self.reduce(ufunc, self.reshape(value, shape[:-1]), axes), result)
        if last in axes and len(axes) > 1:
            return self.reduce(ufunc, self.reduce(ufunc, value, (last,)), axes[:-1])
        return self.make("reduce", (value,), result, value.dtype, (ufunc, axes))

    def matmul(self, a: Value, b: Value) -> Value:
        """(..., m, k) @ (..., k, n), where the leading axes broadcast."""
        if len(a.shape) == len(b.shape) == 2 and b.shape[1] == 1 < a.shape[0]:  # kernels want rows
            product = self.matmul(self.reshape(b, b.shape[::-1]), self.rearranged(a, np.transpose))
            return self.reshape(product, product.shape[::-1])
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.make("matmul", (a, b), (*batch, a.shape[-2], b.shape[-1]), a.dtype)

    # Assembling

    def join(self, shape: Shape, pieces: dict[Layout, Value], under: Value | None = None) -> Value:
        """Pieces that don't overlap, over a background unless they cover everything."""
        args = (*pieces.values(),) if under is None else (under, *pieces.values())
        return self.make("join", args, shape, args[0].dtype, (under is not None, tuple(pieces)))

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.size]
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        for along in range(len(shape)):  # what every part repeats is joined only once
            if (
                along != axis
                and shape[along] > 1
                and not any(p.layout.strides[along] for p in parts)
            ):
                index = (*[slice(None)] * along, slice(1))
                once = [self.rearranged(part, operator.itemgetter(index)) for part in parts]
                return self.broadcast(self.concatenate(once, axis), tuple(shape))
        strides, start, pieces = dense(tuple(shape)).strides, 0, {}
        for part in parts:
            own = tuple(s * (n > 1) for n, s in zip(part.shape, strides, strict=True))
            pieces[Layout(part.shape, start * strides[axis], own)] = part
            start += part.shape[axis]
        return self.join(tuple(shape), pieces)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        first = parts[0].layout
        shape = (*first.shape[:axis], len(parts), *first.shape[axis:])
        if len(parts) == 1:
            return self.reshape(parts[0], shape)
        # Evenly spaced views of one value, such as x[:, t] for every t, are one view of it.
        gap = parts[1].layout.offset - first.offset
        if all(
            p.base is parts[0].base and p.layout == first.moved(i * gap)
            for i, p in enumerate(parts)
        ):
            strides = (*first.strides[:axis], gap, *first.strides[axis:])
            return self.view(parts[0].base, Layout(shape, first.offset, strides))
        return self.join(shape, dict(zip(layouts.slices(shape, axis), parts, strict=True)))

    def rebuilt(self, value: Value, args: tuple) -> Value:
        """The same op on other arguments."""
        if args == value.args:
            return value
        if value.op == "view":
            return self.view(args[0], value.attr)
        if value.op in ("gather", "scatter"):
            args = (self.dense(args[0]), *args[1:])
        return self.make(value.op, args, value.shape, value.dtype, value.attr)


def elementwise(op: str, dtype: Any, args: Sequence[Any]) -> Any:
    """What an elementwise op means."""
    if op in ("cast", "copy"):
        return args[0].astype(dtype)
    return getattr(np, op)(*args)


def ancestors(roots: Iterable[Value], known: Any = ()) -> list[Value]:
    """The roots and all that they depend on, short of what is known; each after its arguments."""
    found = {root for root in roots if root not in known}
    waiting = list(found)
    while waiting:
        for arg in waiting.pop().args:
            if arg not in found and arg not in known:
                found.add(arg)
                waiting.append(arg)
    return sorted(found, key=lambda value: value.order)


def substitute(
    graph: Graph, roots: Iterable[Value], instead: dict, new: dict
) -> dict[Value, Value]:
    """Rebuild the roots' graph. `new` maps old values to finished ones, and is filled in.

    `instead` maps a value to another way of computing it from old values.
    """
    waiting = list(roots)
    while waiting:
        value = waiting[-1]
        needs = (instead[value],) if value in instead else value.args
        if value in new:
            waiting.pop()
        elif missing := [arg for arg in needs if arg not in new]:
            waiting += reversed(missing)
        else:
            args = tuple([new[arg] for arg in needs])
            new[value] = args[0] if value in instead else graph.rebuilt(value, args)
    return new
