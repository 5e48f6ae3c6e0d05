"""What both back ends know of a kernel: the steps of its loop, and the memory that it uses."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.ir import Value
from minigrad.compiler.layouts import Layout, Shape, broadcast, dense
from minigrad.compiler.schedule import WRITES, Kernel, Schedule, across_rows, domain, width

SINKS = {"store", "add_at", "carry"}

# The ops that are operators, in Python and in C alike.
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "right_shift": ">>"}
SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
SIGNS |= {
    "equal": "==",
    "not_equal": "!=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}


class Step(NamedTuple):
    """One line of a loop. Besides the elementwise ops and "cast", the ops are:

    literal, const, iota, load, gather: where values come from
    reduce: along the row;  carry: a reduction or a scan across rows;  store, add_at
    """

    op: str
    dtype: np.dtype
    args: tuple[int, ...] = ()  # earlier steps
    detail: Any = None  # a constant; the ufunc that reduces; or the value that is carried
    owner: Any = None  # of its memory
    layout: Layout | None = None  # in that memory, with the loop's shape


class Access(NamedTuple):
    """A call's use of some memory."""

    owner: Any
    offset: int  # in bytes
    writes: bool
    stripe: int | None = None  # if unit i of the work touches only bytes i stripe to (i + 1) stripe
    whole: bool = False  # if it goes through all of the memory once, in order


@dataclass(eq=False)
class Call:
    kernel: Kernel
    recipe: Any  # what the back end makes code from; None for a call of NumPy
    arguments: list[Any]  # Accesses, integers, and the recipes of functions that it calls
    # How the CPU's threads share it:
    extent: int = 1  # units of work that can be done apart
    work: int = 0
    parts: int = 0  # how many threads it must have, if that matters
    scratch: int = 0  # bytes that each needs
    tiles: list[tuple] = field(default_factory=list)

    @property
    def accesses(self) -> list[Access]:
        return [each for each in self.arguments if type(each) is Access]


def numpy_call(kernel: Kernel, schedule: Schedule) -> Call:
    places = [
        (schedule.location(x)[0], x is kernel.value) for x in (*kernel.value.args, kernel.value)
    ]
    return Call(kernel, None, [Access(owner, 0, writes) for owner, writes in places])


def steps_of(kernel: Kernel, schedule: Schedule) -> tuple[Shape, list[Step]]:
    """The shape that a fused loop goes through, and what it does at each element."""
    members = sorted(kernel.members, key=lambda value: value.order)
    shape = (*domain(members[-1])[:-1], max(map(width, members)))
    steps: list[Step] = []
    number: dict[Value, int] = {}

    def add(op: str, value: Value, args: Any = (), place: Any = None, detail: Any = None) -> int:
        memory = (place[0], broadcast(place[1], shape)) if place else ()
        steps.append(Step(op, value.dtype, tuple(args), detail, *memory))
        return len(steps) - 1

    def operand(value: Value) -> int:
        if value not in number:
            constant = value.number
            if constant is None:
                op = "iota" if value.base.op == "iota" else "load"
                number[value] = add(op, value, (), schedule.location(value))
            elif constant in (0, 1) and value.base.attr[-1] < 128:  # but not -0.0
                number[value] = add("literal", value, detail=int(constant))
            else:
                number[value] = add("const", value, detail=constant)
        return number[value]

    for value in members:
        if value.op in WRITES:
            given = value.args[: 1 + (value.op == "add_at")]
            add(value.op, value, map(operand, given), value.attr[:2])
        elif across_rows(value):
            owner, place = schedule.location(value)
            if value.op == "partial":
                place = _across(value, shape).moved(place.offset)
            add("carry", value, [operand(value.args[0])], (owner, place), value)
        elif value.op == "gather":
            owner, table = schedule.location(value.args[0])
            place = value.attr.moved(table.offset)
            number[value] = add("gather", value, [operand(value.args[1])], (owner, place))
        else:
            ufunc = value.attr and value.attr[0]
            number[value] = add(value.op, value, map(operand, value.args), detail=ufunc)
        if value in kernel.stored and value in number:
            add("store", value, [number[value]], schedule.location(value))
    return shape, steps


def _across(value: Value, shape: Shape) -> Layout:
    return dense(tuple(1 if axis in value.attr[1] else n for axis, n in enumerate(shape)))


def marker(axes: Shape, shape: Shape) -> Shape:
    """Strides that move along these axes alone, and so keep them from merging with the others."""
    return dense(tuple(n if axis in axes else 1 for axis, n in enumerate(shape))).strides


def access_of(step: Step, shape: Shape, stripe: int | None = None) -> Access:
    assert step.layout
    whole = step.op in ("load", "store") and step.layout == dense(shape)
    offset = step.layout.offset * step.dtype.itemsize
    return Access(step.owner, offset, step.op in SINKS, stripe, whole)


def bits_of(constant: np.generic) -> int:
    """A constant, as an argument. So one kernel serves every step of a recurrence."""
    return int.from_bytes(constant.tobytes(), "little", signed=True)


def passes_of(steps: Any) -> list[int]:
    """The first pass along the row in which each step's value can be had. A reduction ends one."""
    passes: list[int] = []
    for step in steps:
        passes.append(max([passes[a] for a in step.args], default=0) + (step.op == "reduce"))
    return passes
