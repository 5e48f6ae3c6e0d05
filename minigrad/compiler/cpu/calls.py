"""Each scheduled kernel as a call: its code, its arguments, and how threads share it."""

import itertools
import math
from typing import Any

import numpy as np

from minigrad.compiler import calls, layouts
from minigrad.compiler.calls import Access, Call
from minigrad.compiler.cpu import jit, llvm, loops, products
from minigrad.compiler.ir import Value
from minigrad.compiler.layouts import Layout, Shape, broadcast, dense
from minigrad.compiler.schedule import COSTLY, Kernel, Schedule

CHUNK = 1024  # elements: a long vector is shared among threads as rows of this length
ZEROS = "zeros"  # the owner of a row of zeros, for a product that adds nothing


def call_for(kernel: Kernel, schedule: Schedule, threads: int) -> Call:
    """An Access becomes two arguments: an array and an offset."""
    if kernel.value.op == "matmul":
        return product_call(kernel, kernel.value, schedule, threads)
    if kernel.value.op == "pack":
        return _pack_call(kernel, kernel.value, schedule)
    return _loop_call(kernel, *calls.steps_of(kernel, schedule))


def _stripe(offset: int, lengths: Any, strides: Any, size: int) -> int | None:
    """The first axis's stride in bytes, if all that the other axes reach lies within that."""
    if strides[0] <= 0:
        return None
    low, high = Layout(
        tuple(lengths[1:]), offset % (strides[0] * lengths[0]), tuple(strides[1:])
    ).bounds
    return strides[0] * size if low >= 0 and high <= strides[0] else None


# Loops


def _loop_call(kernel: Kernel, shape: Shape, steps: list[calls.Step]) -> Call:
    """Choose the loops, and give each step its strides along them."""
    places = [step.layout.strides for step in steps if step.layout]
    markers = [calls.marker(step.detail.attr[1], shape) for step in steps if step.op == "carry"]
    has_rows = any(step.op == "reduce" for step in steps)
    lengths, strides = _axes(shape, places + markers, has_rows)
    total = math.prod(lengths) if len(lengths) == 1 and not has_rows else 1 << 60
    if len(lengths) == 1:
        n = lengths[0] if has_rows else min(lengths[0], CHUNK)
        lengths, strides = [-(-lengths[0] // n), n], [tuple(s * n for s in strides[0]), strides[0]]
    by_operand = list(zip(*strides, strict=True))
    by_step, by_marker = iter(by_operand), iter(by_operand[len(places) :])
    call, finished = Call(kernel, None, [lengths[-1], total, *lengths[1:-1]], lengths[0]), []
    for step in steps:
        op, dtype, args, detail, _, layout = step
        if layout is None:
            call.arguments += [calls.bits_of(detail)] if op == "const" else []
            finished.append(loops.Step(op, dtype, args, None, None if op == "const" else detail))
            continue
        own, by_part, size = next(by_step), 0, 1 if op == "iota" else dtype.itemsize
        stripe = None if op in ("gather", "add_at") else _stripe(layout.offset, lengths, own, size)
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
        where = [0, layout.offset] if op == "iota" else [calls.access_of(step, shape, stripe)]
        call.arguments += [*where, by_part, own[-1] * size, *[s * size for s in own[:-1]]]
        finished.append(loops.Step(op, dtype, args, own[-1] if own[-1] in (0, 1) else 2, detail))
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


def _packing(b: Layout, dtype: np.dtype) -> jit.Recipe:
    return products.write_packing, dtype, b.strides[-1] != 1 and b.shape[-1] > 1


def _pack_call(kernel: Kernel, value: Value, schedule: Schedule) -> Call:
    (owner, b), size = schedule.location(value.args[0]), value.dtype.itemsize
    panels, depth, columns = value.shape
    arguments: list[Any] = [
        Access(owner, b.offset * size, False),
        Access(value, 0, True),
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
