"""Each scheduled kernel as a call: its code, its arguments, and how threads share it."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler import layouts, llvm, loops, products
from minigrad.compiler.ir import Value
from minigrad.compiler.layouts import Layout, Shape, broadcast, dense
from minigrad.compiler.loops import Step
from minigrad.compiler.schedule import COSTLY, WRITES, Kernel, Schedule, across_rows, domain, width

CHUNK = 1024  # elements: a long vector is shared among threads as rows of this length
ZEROS = "zeros"  # the owner of a row of zeros, for a product that adds nothing


class Access(NamedTuple):
    """A call's use of some memory. It becomes two arguments: an array and an offset."""

    owner: Any
    offset: int  # in bytes
    writes: bool
    stripe: int | None  # if unit i of the work touches only bytes i stripe to (i + 1) stripe
    whole: bool = False  # if it goes through all of the memory once, in order


@dataclass(eq=False)
class Call:
    kernel: Kernel
    recipe: llvm.Recipe | None  # None for a call of NumPy
    arguments: list[Any]  # integers, Accesses, and the recipes of functions that it calls
    extent: int = 1  # units of work that can be done apart
    work: int = 0
    parts: int = 0  # how many threads it must have, if that matters
    scratch: int = 0  # bytes that each needs
    tiles: list[tuple] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)

    @property
    def accesses(self) -> list[Access]:
        return [each for each in self.arguments if type(each) is Access]


def call_for(kernel: Kernel, schedule: Schedule, threads: int) -> Call:
    value = next(iter(kernel.members))
    if value.op == "matmul":
        return product_call(kernel, value, schedule, threads)
    if value.op == "pack":
        return _pack_call(kernel, value, schedule)
    if value.op == "call":
        places = [(schedule.location(x)[0], x is value) for x in (*value.args, value)]
        return Call(kernel, None, [Access(owner, 0, writes, None) for owner, writes in places])
    return _loop_call(kernel, schedule)


def _stripe(offset: int, lengths: Any, strides: Any, size: int) -> int | None:
    """The first axis's stride in bytes, if all that the other axes reach lies within that."""
    if strides[0] <= 0:
        return None
    low, high = Layout(
        tuple(lengths[1:]), offset % (strides[0] * lengths[0]), tuple(strides[1:])
    ).bounds
    return strides[0] * size if low >= 0 and high <= strides[0] else None


# Loops


def _loop_call(kernel: Kernel, schedule: Schedule) -> Call:
    members = sorted(kernel.members, key=lambda value: value.order)
    shape = (*domain(members[-1])[:-1], max(map(width, members)))
    steps: list[Any] = []  # each with its place in memory, or its constant
    number: dict[Value, int] = {}

    def add(op: str, value: Value, args: Any = (), place: Any = None, detail: Any = None) -> int:
        steps.append((op, value.dtype, tuple(args), place, detail))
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
                place = dense(
                    tuple(1 if i in value.attr[1] else n for i, n in enumerate(shape))
                ).moved(place.offset)
            add("carry", value, [operand(value.args[0])], (owner, place), value)
        elif value.op == "gather":
            owner, table = schedule.location(value.args[0])
            number[value] = add(
                "gather", value, [operand(value.args[1])], (owner, value.attr.moved(table.offset))
            )
        else:
            number[value] = add(
                value.op, value, map(operand, value.args), detail=value.attr and value.attr[0]
            )
        if value in kernel.stored and value in number:
            add("store", value, [number[value]], schedule.location(value))
    return _laid_out(kernel, shape, steps)


def _laid_out(kernel: Kernel, shape: Shape, steps: list) -> Call:
    """Choose the loops, and give each step its strides along them."""
    places = [broadcast(place[1], shape) for _, _, _, place, _ in steps if place]
    carried = [detail for op, *_, detail in steps if op == "carry"]
    # An axis that is carried along must not merge with one that isn't, so each gets a marker.
    markers = [
        dense(tuple(n if i in v.attr[1] else 1 for i, n in enumerate(shape))).strides
        for v in carried
    ]
    has_rows = any(step[0] == "reduce" for step in steps)
    lengths, strides = _axes(shape, [place.strides for place in places] + markers, has_rows)
    total = math.prod(lengths) if len(lengths) == 1 and not has_rows else 1 << 60
    if len(lengths) == 1:
        n = lengths[0] if has_rows else min(lengths[0], CHUNK)
        lengths, strides = [-(-lengths[0] // n), n], [tuple(s * n for s in strides[0]), strides[0]]
    by_operand = iter(zip(*strides, strict=True))
    by_marker = iter(list(zip(*strides, strict=True))[len(places) :])
    call = Call(kernel, None, [lengths[-1], total, *lengths[1:-1]], lengths[0])
    finished, offsets = [], iter(place.offset for place in places)
    for op, dtype, args, place, detail in steps:
        if place is None:
            if op == "const":
                call.constants.append(detail)
                call.arguments.append(int.from_bytes(detail.tobytes(), "little", signed=True))
            finished.append(Step(op, dtype, args, None, None if op == "const" else detail))
            continue
        own, offset, by_part = next(by_operand), next(offsets), 0
        size = 1 if op == "iota" else dtype.itemsize
        stripe = None if op in ("gather", "add_at") else _stripe(offset, lengths, own, size)
        if op == "carry":
            axes = tuple(axis for axis, marked in enumerate(next(by_marker)) if marked)
            if detail.op == "partial":
                call.parts, by_part = detail.shape[0], detail.shape[1] * size
            elif 0 in axes:
                call.parts = 1
            detail = (detail.attr[0], axes)
        elif op == "add_at" and not own[0]:  # two threads' rows might add to one element
            call.parts = 1
        elif op == "load" and not any(own):
            detail = "invariant"
        whole = op in ("load", "store") and not offset and place[1] == dense(shape)
        access = Access(place[0], offset * size, op not in ("load", "gather"), stripe, whole)
        where = [0, offset] if op == "iota" else [access]
        call.arguments += [*where, by_part, own[-1] * size, *[s * size for s in own[:-1]]]
        finished.append(Step(op, dtype, args, own[-1] if own[-1] in (0, 1) else 2, detail))
    lanes, n = llvm.host().lanes(np.dtype(np.float32)), lengths[-1]
    tail = n % lanes > 0 or total % lanes > 0
    call.recipe = (loops.write, tuple(finished), len(lengths) - 1, n >= lanes, tail)
    call.work = math.prod(shape) * sum(4 if step.op in COSTLY else 1 for step in finished) // 2
    call.scratch = 8 * (n + 64) * sum(step.op in COSTLY for step in finished) * has_rows
    return call


def _axes(shape: Shape, strides: list[Shape], has_rows: bool) -> tuple[list[int], list[Any]]:
    """As few axes as will do. The last is the row; and the first, which threads share, is kept as
    it is where that costs nothing, so that from kernel to kernel a thread has the same rows."""
    real = [axis for axis, n in enumerate(shape) if n > 1]
    if not real:
        return [1], [(0,) * len(strides)]
    is_worth_it = shape[real[0]] <= 1024 and math.prod(shape[real[0] + 1 :]) >= 32
    apart = (*real[1:2] * is_worth_it, *real[-1:] * has_rows)
    return layouts.collapsed(shape, strides, apart)


# Products


def _bytes(strides: Any, value: Value) -> list[int]:
    return [stride * value.dtype.itemsize for stride in strides]


def _packing(b: Layout, dtype: np.dtype) -> llvm.Recipe:
    return products.write_packing, dtype, b.strides[-1] != 1 and b.shape[-1] > 1


def _pack_call(kernel: Kernel, value: Value, schedule: Schedule) -> Call:
    (owner, b), size = schedule.location(value.args[0]), value.dtype.itemsize
    panels, depth, columns = value.shape
    arguments: list[Any] = [
        Access(owner, b.offset * size, False, None),
        Access(value, 0, True, None),
        _packing(b, value.dtype),
    ]
    arguments += [*_bytes(b.strides, value), *b.shape, columns, depth * columns * size]
    return Call(kernel, (products.write_pack_kernel,), arguments, panels, 2 * value.size)


def product_call(kernel: Kernel, value: Value, schedule: Schedule, threads: int) -> Call:
    (split, packed, columns), dtype = value.attr, value.dtype
    size, panel = dtype.itemsize, products.panel_width(dtype)
    owners, (a, b, *added, c) = zip(*map(schedule.location, (*value.args, value)), strict=True)
    by_part, depth = 0, a.shape[-1]
    if split == "depth":
        by_part, c = c.strides[0] * size, Layout(c.shape[1:], c.offset, c.strides[1:])
    b_strides = (
        [panel, 1, b.shape[1] * panel] if packed else [*b.strides[-2:], b.strides[-1] * panel]
    )
    *batch, rows, _ = c.shape
    d = added[0] if added else Layout(c.shape, 0, (0,) * len(c.shape))
    # The leading axes, with the strides of A, B, C and D. The rows join them if they can.
    outer = [
        broadcast(x, (*batch, *x.shape[-2:])).strides[:-1]
        for x in (a, dense((1, 1)) if packed else b, c, d)
    ]
    outer[1] = (*outer[1][:-1], 0)
    lengths, strides = layouts.collapsed((*batch, rows), outer)
    has_rows = lengths and (rows > 1 or not strides[-1][1])
    rows, by_row = (lengths.pop(), strides.pop()) if has_rows else (1, (0, 0, 0, 0))
    if split == "rows" and math.prod(lengths) >= 4 * threads:
        split = "batch"
    elif split == "batch" and not lengths:
        split = "rows"
    sizes = [math.prod(lengths), rows, columns, depth]
    extent = -(-columns // panel) if split == "columns" else sizes[products.SPLITS.index(split)]

    def access(i: int, owner: Any, layout: Layout, inner: int) -> Access:
        is_by_row = split == "rows" and not lengths and i != 1
        stripe = (
            _stripe(layout.offset, (rows, layout.shape[-1]), (by_row[i], inner), size)
            if is_by_row
            else None
        )
        return Access(
            owner, layout.offset * size, i == 2, stripe, i > 1 and layout == dense(value.shape)
        )

    is_direct = b_strides[1] == 1 and (
        rows <= 2 * products.HEIGHT or b_strides[0] * depth * size <= 1 << 15
    )
    pack = 0 if packed or is_direct or columns == 1 else _packing(b, dtype)
    arguments: list[Any] = [access(0, owners[0], a, a.strides[-1]), access(1, owners[1], b, 0)]
    arguments += [access(2, owners[-1], c, 1), access(3, owners[2] if added else ZEROS, d, 1)]
    arguments += [products.SPLITS.index(split), ("tiles", dtype), pack, by_part, *sizes]
    arguments += _bytes([by_row[0], a.strides[-1], *b_strides, *by_row[2:], len(added)], value)
    for length, steps in itertools.zip_longest(lengths[::-1], strides[::-1]):
        arguments += [length, *_bytes(steps, value)]
    arguments += [1, 0, 0, 0, 0] * (products.AXES - len(lengths))
    lanes = llvm.host().lanes(dtype)
    shares = {rows, rows // threads, -(-rows // threads)} if split == "rows" else {rows}
    widths = {min(columns, panel), (columns - 1) % panel + 1}
    tiles = [
        (dtype, h, -(-n // lanes), n % lanes > 0)
        for share in shares
        for h in products.heights(share)
        for n in widths
    ]
    work = sizes[0] * (rows + 3) * columns * depth // 10
    parts = threads if split == "depth" else 0
    return Call(
        kernel,
        (products.write_product, dtype),
        arguments,
        extent,
        work,
        parts,
        products.BLOCK_BYTES * bool(pack),
        tiles,
    )
