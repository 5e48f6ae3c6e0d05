"""A trace: the graph that one run of a function builds on stand-ins, and what it assumed."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler import functions, indexing, layouts  # noqa: F401 (indexing adds its handlers)
from minigrad.compiler.blocks import Block
from minigrad.compiler.interpreter import Call, Hole, called, evaluate, map_leaves
from minigrad.compiler.ir import BOOL, Graph, Unsupported, Value
from minigrad.compiler.layouts import Layout, dense
from minigrad.compiler.source import Source, users_line
from minigrad.compiler.tracers import Number, Tracer, fixed, is_real_array, real
from minigrad.core import random, versions

COMMONEST = {np.add, np.subtract, np.multiply, np.divide}
DIVISIONS = {operator.truediv, operator.floordiv, operator.mod}
DTYPES = {np.dtype(name) for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()}  # noqa: SIM905


class Trace:
    """If the function does what can't be repeated, the trace stops: everything so far is computed,
    and the rest of that call runs on real values. So each call runs the function exactly once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.thread = graph, threading.get_ident()
        self.stopped = ""  # why, and where
        self.is_settled = False  # whether real values have since taken the stand-ins' places
        self.is_narrow = False  # whether it holds for just one value of a float that varies
        self.device = "cpu"  # of the results of the call that is being recorded
        self.made: list[weakref.ref[Block]] = []
        self.inputs: dict[Value, Block] = {}
        self.known: dict[Value, Any] = {}  # real values: the inputs', and any that were needed
        self.assumptions: dict[Value, str] = {}  # what must be true at each call, and its line
        self.source = Source()  # the arithmetic on numbers, and the random draws
        self.numbers: dict[str, list[Number]] = {"float64": [], "int64": []}  # fed to the program
        self.drawn: dict[Value, str] = {}  # random arrays, with their variables

    # Stand-ins

    def input(self, name: str, array: np.ndarray) -> Tracer:
        """The stand-in for an array that comes from outside."""
        memory, layout = _memory_of(array)
        value = self.graph.make("input", (), memory.shape, memory.dtype, name)
        block = self.inputs[value] = Block(self, value, backend.device_of(array), memory)
        self.known[value] = memory
        return Tracer(block, layout)

    def new(self, value: Value, is_scalar: bool = False, device: str = "") -> Tracer:
        """The stand-in for a new array. NumPy gives a scalar where a result has no axes."""
        block = Block(self, value, device or self.device)
        return Tracer(
            block, dense(value.shape), is_scalar and not value.shape and block.device == "cpu"
        )

    @property
    def blocks(self) -> list[Block]:
        """Those that are still in use."""
        return [block for ref in self.made if (block := ref()) is not None]

    def owns(self, x: Any) -> bool:
        return type(x) is Tracer and x.block.trace is self

    def lift(self, x: Any) -> Value:
        """What an array, a number or a stand-in holds now."""
        if type(x) is Tracer and x.block.trace is self:
            return x.block.read(x.layout)
        if type(x) is Number and x.trace is self:
            return self.graph.cast(self._fed(x), np.asarray(x.example).dtype)
        x = real(x)
        if isinstance(x, list | tuple):
            x = map_leaves(fixed, x)
        array = np.asarray(backend.to_host(x))
        if array.dtype not in DTYPES or (type(x) is not np.ndarray and isinstance(x, np.ndarray)):
            raise Unsupported
        return self.graph.constant(array) if array.ndim else self.graph.const(array, array.dtype)

    def _fed(self, number: Number) -> Value:
        """Numbers reach the program in two arrays, one of floats and one of integers."""
        if number.late:
            if not hasattr(number, "element"):
                raise Unsupported
            return number.element
        if np.asarray(number.example).dtype.kind not in "bif":  # complex, or beyond int64
            raise Unsupported
        kind = "float64" if np.asarray(number.example).dtype.kind == "f" else "int64"
        fed, names = self.numbers[kind], [each.name for each in self.numbers[kind]]
        if number.name not in names:
            fed.append(number)
            names.append(number.name)
        table = self.graph.make("input", (), (0,), np.dtype(kind), kind)
        self.known[table] = np.array([each.example for each in fed], kind)
        return self.graph.make(
            "view", (table,), (), table.dtype, Layout((), names.index(number.name), ())
        )

    def write(self, x: Any, value: Value) -> None:
        if not x.size:
            return
        if not self.owns(x) or x.layout.repeats:
            raise Unsupported("it writes into an array that it didn't make from its inputs")
        memory = x.block.outside
        if memory is not None and x.block.under.op == "input" and not x.block.pieces:
            blocks = [versions.block(b.outside) for b in self.inputs.values()]
            if blocks.count(versions.block(memory)) > 1 or not _is_writeable(memory):
                raise Unsupported("it changes an array that shares memory with another")
        x.block.write(x.layout, self.graph.broadcast(self.graph.cast(value, x.dtype), x.shape))

    # Real values

    def evaluate(self, *values: Value) -> list[np.ndarray]:
        """These are kept, as a loop may well ask again at each step."""
        found = evaluate(self.graph, values, self.known)
        self.known |= zip(values, found, strict=True)
        return found

    def contents(self, block: Block) -> np.ndarray:
        return _new_array(self.evaluate(block.value)[0], block.device)

    def assume(self, condition: Value) -> bool:
        """Whether all of a condition is true now. A call in which that differs runs plainly."""
        graph = self.graph
        holds = graph.reduce("bitwise_and", condition, tuple(range(len(condition.shape))))
        holds = graph.reshape(holds, ())
        answer = bool(self.evaluate(holds)[0])
        if holds.number is None:
            expected = holds if answer else graph.map("invert", BOOL, holds)
            self.assumptions.setdefault(expected, users_line())
        return answer

    def stop(self, reason: str, line: str = "") -> None:
        """Compute every array that is still in use, and make the changes that were put off."""
        if self.stopped or threading.get_ident() != self.thread:
            return
        self.stopped = f"{reason}, at {line or users_line()}"
        blocks = [b for b in self.blocks if b.base is None or self.inputs.get(b.value) is not b]
        values = evaluate(self.graph, [block.value for block in blocks], self.known)
        self.source.resolve_late()
        arrays = [_new_array(v, block.device) for v, block in zip(values, blocks, strict=True)]
        for block, contents in zip(blocks, arrays, strict=True):
            if block.base is None:
                block.base = contents
            else:
                block.base[...] = contents

    # What NumPy's functions and Python's operators do to stand-ins

    def apply(self, function: Callable, args: tuple, kwargs: dict) -> Any:
        outer = self.device  # a handler may itself call NumPy
        try:
            if backend.gpu_in_use():
                self.device = _device_for(function, args, kwargs)
            return self._record(function, args, kwargs)
        except Unsupported as error:
            self.stop(str(error) or f"it uses {_name(function)} in a way that can't be recorded")
        finally:
            self.device = outer
        return self.plainly(function, args, kwargs)

    def plainly(self, function: Callable, args: tuple, kwargs: dict) -> Any:
        """After a stop. CuPy's arrays can't be mixed with stand-ins, so they get stand-ins too."""
        result = called(function, args, kwargs, real)
        return result if self.is_settled else map_leaves(self._wrapped, result)

    def _wrapped(self, x: Any) -> Any:
        if not is_real_array(x) or backend.device_of(x) == "cpu":
            return x
        memory, layout = _memory_of(x)
        return Tracer(
            Block(self, Value("input", (), memory.shape, x.dtype, None, 0), "cuda", memory), layout
        )

    def _record(self, function: Callable, args: tuple, kwargs: dict) -> Any:
        if function in COMMONEST and not kwargs and (result := self._alike(function, *args)):
            return Tracer(result, args[0].layout)
        if not kwargs and all(map(_is_number, args)):
            return self._arithmetic(function, args)
        try:
            return functions.record(self, function, args, kwargs)
        except Unsupported as error:
            if error.args or function is backend.copy_to:
                raise
            return self._call(function, args, kwargs)

    def _alike(self, ufunc: np.ufunc, a: Any, b: Any) -> Block | None:
        """A short cut for most of what a loop does: arithmetic on two whole arrays of one form."""
        if type(a) is not Tracer or type(b) is not Tracer or a.block.pieces or b.block.pieces:
            return None
        x, y = a.block.under, b.block.under
        are_ours = a.block.trace is b.block.trace is self and "view" not in (x.op, y.op)
        are_whole = x.shape == y.shape and a.layout == b.layout == dense(x.shape)
        are_floats = x.dtype is y.dtype and x.dtype.kind == "f"
        if are_ours and are_whole and are_floats and x.shape and all(x.shape):
            return Block(
                self, self.graph.make(ufunc.__name__, (x, y), x.shape, x.dtype), self.device
            )
        return None

    def _call(self, function: Callable, args: tuple, kwargs: dict) -> Any:
        """A function that we generate no code for stays a call of NumPy, between two kernels."""
        values: list[Value] = []

        def hole(arg: Any) -> Any:
            if callable(arg) and not isinstance(arg, type):
                raise Unsupported
            if type(arg) is not Tracer and not backend.is_array(arg):
                return fixed(arg)
            values.append(self.lift(arg))
            return Hole(len(values) - 1)

        if (out := kwargs.get("out")) is not None:
            if type(function) is not np.ufunc or len(kwargs) > 1 or len(out) > 1:
                raise Unsupported
            return self._call(operator.setitem, (out[0], ..., function(*args)), {}) or out[0]
        if function is operator.setitem or function.__name__ == "at":
            if not self.owns(args[0]):
                raise Unsupported
            return self.write(args[0], self.lift(self._call(_changed_copy(function), args, kwargs)))
        call = Call(function, map_leaves(hole, args), map_leaves(hole, kwargs))
        arrays = [array.view() for array in self.evaluate(*values)]  # to learn the result's shape
        for array in arrays:
            array.flags.writeable = False
        try:
            result = call(arrays)
        except Exception:  # such as a write. On real arrays, it will work or give the true error
            raise Unsupported from None
        if result is None or type(result) in (bool, int, float, str):
            self.stop(f"it calls {_name(function)}, which gives no array")
            return result
        several = isinstance(result, tuple | list)
        made = []
        for i, part in enumerate(result if several else [result]):
            if getattr(part, "dtype", None) not in DTYPES or any(
                np.may_share_memory(part, a) for a in arrays
            ):
                raise Unsupported
            own = Call(
                function, call.args, call.kwargs, i if several else None, self.device == "cpu"
            )
            value = self.graph.make("call", tuple(values), part.shape, part.dtype, own)
            self.known[value] = np.asarray(part)
            made.append(self.new(value, isinstance(part, np.generic)))
        return getattr(type(result), "_make", type(result))(made) if several else made[0]

    # Numbers

    def number(self, expression: str, example: Any, late: Callable | None = None) -> Number:
        name = self.source.define(expression, late)
        return Number(self, name, example, late and self.source.lates[expression])

    def _arithmetic(self, function: Callable, args: tuple) -> Any:
        ours = [type(arg) is Number and arg.trace is self for arg in args]
        terms = [
            a.name if own else self.source.constant(real(a))
            for a, own in zip(args, ours, strict=True)
        ]
        expression = self.source.applied(function, terms)
        if not any(own and arg.late for arg, own in zip(args, ours, strict=True)):
            result = function(*map(real, args))
            if any(ours) and _is_number(result):
                return self.number(expression, result)
            return function(*map(fixed, args))
        if function in DIVISIONS and ours[1] and args[1].late:  # it would raise too late
            raise Unsupported("it divides by a number from .item()")
        try:
            example = function(*[arg.example if type(arg) is Number else arg for arg in args])
        except ArithmeticError:
            raise Unsupported from None
        return self.number(expression, example, lambda: function(*map(real, args)))

    def item(self, value: Value) -> Number:
        """`array.item()`. Its value is not needed yet, and may never be."""
        expression = f"{self.source.output(value, 'cpu')}.item()"
        number = self.number(
            expression, value.dtype.type(1).item(), lambda: self.evaluate(value)[0].item()
        )
        number.element = self.graph.reshape(value, ())
        return number

    def fix(self, number: Number) -> Any:
        """A number's value. The recording then holds only for calls in which it is the same."""
        if number.late:
            self.stop("it uses a number from .item() in Python")
        elif not self.stopped:
            self.source.require(f"{number.name} == {self.source.constant(number.example)}")
            self.is_narrow |= isinstance(number.example, float)
        return number.real_value()

    def draw(self, function: Callable) -> Any:
        """Draw from minigrad's generator, now and at each later call."""
        result = function(random.generator())
        if isinstance(result, dict):
            self.stop("it reads the state of the random numbers")
        if self.stopped:
            return result
        name = self.source.draw(function)
        if not isinstance(result, np.ndarray):
            return result if result is None else Number(self, name, result)
        value = self.graph.make("input", (), result.shape, result.dtype, name)
        self.known[value], self.drawn[value] = result, name
        return self.new(value)


def _memory_of(array: Any) -> tuple[Any, Layout]:
    if array.flags.c_contiguous:
        return array, dense(array.shape)
    return layouts.span(array), layouts.layout_of(array)


def _device_for(function: Callable, args: tuple, kwargs: dict) -> str:
    leaves: list[Any] = []
    map_leaves(leaves.append, [args, kwargs])
    devices = {backend.device_of(leaf) for leaf in leaves if backend.is_array(leaf)}
    is_lookup = function is operator.getitem and backend.device_of(args[0]) == "cuda"
    if len(devices) > 1 and not is_lookup:
        raise Unsupported(f"it gives {_name(function)} arrays from two devices")
    return max(devices, default="cpu")


def _new_array(values: np.ndarray, device: str) -> Any:
    return backend.real_library(device).array(values, order="C")


def _is_writeable(array: Any) -> bool:
    return getattr(array.flags, "writeable", True)  # CuPy's always are


@functools.cache
def _changed_copy(function: Callable) -> Callable:
    """A function that changes its first argument, as one that returns a changed copy."""

    def assign(array: np.ndarray, *args: Any) -> np.ndarray:
        function(copy := array.copy(), *args)
        return copy

    return assign


def _is_number(value: Any) -> bool:
    return type(value) is Number or (
        type(value) is not Tracer and isinstance(value, int | float | np.number | np.bool_)
    )


def _name(function: Callable) -> str:
    return getattr(function, "__name__", "a function")
