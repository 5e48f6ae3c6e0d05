"""The code of a matrix product, C = D + A B, in the manner of Goto and van de Geijn (2008).

A *tile* of C, a few rows by a few vectors, stays in registers while A and B stream past. B is
*packed* a block at a time, into panels as wide as a tile, so that it is read in order from the
cache. BLAS does the same, but would pack a recurrent layer's weights again at every step.
"""

import functools

import numpy as np

from minigrad.compiler.cpu import llvm
from minigrad.compiler.cpu.llvm import INT64, POINTER, Code, Target, Term, Variable
from minigrad.compiler.cpu.loops import PARAMETERS

HEIGHT = 6  # rows of a tile, at most
DEPTH = 256  # rows of a block of B
BLOCK_BYTES = 1 << 18  # of a block, which has to stay in the second-level cache
SPLITS = ("batch", "rows", "columns", "depth")
AXES = 3  # of a batch of matrices


def vectors(target: Target) -> int:
    """How many vectors wide a tile is."""
    return target.registers // 8


def panel_width(dtype: np.dtype) -> int:
    return vectors(llvm.host()) * llvm.host().lanes(dtype)


def packed_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, int, int]:
    lanes, width = llvm.host().lanes(dtype), panel_width(dtype)
    return -(-shape[1] // width), -(-shape[0] // lanes) * lanes, width


@functools.lru_cache(maxsize=1024)
def heights(rows: int) -> set[int]:
    """Rows are dealt out evenly among the tiles: 25 make five of 5, and not four of 6 and a 1."""
    tiles = -(-rows // HEIGHT)
    return {rows // tiles, -(-rows // tiles)} if rows else set()


def write_tile(target: Target, dtype: np.dtype, height: int, width: int, masked: bool) -> Code:
    """`height` rows by `width` vectors, of which the last has only some lanes if `masked`."""
    code = Code(target, *[POINTER] * 4, *[INT64] * 7, POINTER)
    a, b, c, d, a_row, a_step, b_step, c_row, d_row, depth, columns, ahead = code.parameters
    lanes, size = target.lanes(dtype), target.vector_bytes
    masks: list[Term | None] = [None] * width
    if masked:
        masks[-1] = code.first_lanes(columns - (width - 1) * lanes, lanes)
    cells = [(i, j) for i in range(height) for j in range(width)]
    sums = {cell: Variable(code.constant(0, dtype).widened(lanes)) for cell in cells}
    for i, j in cells:
        code.prefetch(c.at(c_row * i + size * j), write=True)
        code.prefetch(d.at(d_row * i + size * j))
    rows = [a.at(a_row * i) for i in range(height)]
    with code.loop(0, depth) as k:
        code.prefetch(ahead.at(k * 64), locality=2)
        row = [code.load(b.at(k * b_step + size * j), dtype, lanes, masks[j]) for j in range(width)]
        for i in range(height):
            x = code.load(rows[i].at(k * a_step), dtype).widened(lanes)
            for j in range(width):
                sums[i, j].set(code.intrinsic("fmuladd", x, row[j], sums[i, j].get()))
    for i, j in cells:
        added = code.load(d.at(d_row * i + size * j), dtype, lanes, masks[j])
        code.store(sums[i, j].get() + added, c.at(c_row * i + size * j), masks[j])
    return code


def write_packing(target: Target, dtype: np.dtype, transposed: bool) -> Code:
    """Copy a block of B, of `depth` rows and so many columns, into panels `panel` bytes apart."""
    code = Code(target, POINTER, POINTER, *[INT64] * 5)
    b, packed, b_step, b_column, depth, columns, panel = code.parameters
    lanes, size, count = target.lanes(dtype), target.vector_bytes, vectors(target)

    def place(k: Term, j: Term) -> Term:
        return packed.at(
            j // (count * lanes) * panel + k * (count * size) + j % (count * lanes) * dtype.itemsize
        )

    if not transposed:
        whole = columns & -(count * lanes)
        with code.loop(0, depth) as k:
            row = b.at(k * b_step)
            with code.loop(0, whole, count * lanes) as j:
                for v in range(count):
                    code.prefetch(row.at(j * dtype.itemsize + (b_step * 4 + size * v)))
                    code.store(
                        code.load(row.at(j * dtype.itemsize + size * v), dtype, lanes),
                        place(k, j).at(size * v),
                    )
            with code.loop(whole, columns, lanes) as j:
                mask = code.first_lanes(columns - j, lanes)
                code.store(code.load(row.at(j * dtype.itemsize), dtype, lanes, mask), place(k, j))
        return code
    with code.loop(0, columns, lanes) as j:
        starts = [b.at(code.minimum(j + i, columns - 1) * b_column) for i in range(lanes)]
        with code.loop(0, depth, lanes) as k:
            mask = code.first_lanes(depth - k, lanes)
            square = [
                code.load(start.at(k * dtype.itemsize), dtype, lanes, mask) for start in starts
            ]
            for start in starts:
                code.prefetch(start.at(k * dtype.itemsize + b_column * lanes), locality=2)
            for i, row in enumerate(_transposed(code, square)):
                code.store(row, place(k, j).at(i * count * size))
    return code


def _transposed(code: Code, rows: list[Term]) -> list[Term]:
    """A square of vectors. Interleaving its two halves, log₂ n times over, turns it round."""
    n = len(rows)
    for _ in range(n.bit_length() - 1):
        orders = [[start + i // 2 + i % 2 * n for i in range(n)] for start in (0, n // 2)]
        rows = [
            code.shuffle(rows[i], rows[i + n // 2], order)
            for i in range(n // 2)
            for order in orders
        ]
    return rows


def write_pack_kernel(target: Target) -> Code:
    """Pack some of the panels of a whole matrix."""
    code = Code(target, *PARAMETERS)
    arguments, bases, first, stop, *_ = code.parameters
    words = code.words(arguments)
    b, packed = (
        code.to_pointer(code.load(bases.at(8 * next(words))) + next(words)) for _ in range(2)
    )
    pack, b_step, b_column, depth, columns, width, panel = (next(words) for _ in range(7))
    count = code.minimum(stop * width, columns) - first * width
    code.call(
        code.to_pointer(pack),
        b.at(first * width * b_column),
        packed.at(first * panel),
        b_step,
        b_column,
        depth,
        count,
        panel,
    )
    return code


def write_product(target: Target, dtype: np.dtype) -> Code:
    """The loops round the tiles. `calls.product_call` lists the arguments; strides are in bytes."""
    code = Code(target, *PARAMETERS)
    arguments, bases, first, stop, part, scratch = code.parameters
    words = code.words(arguments)
    a, b, c, d = (code.load(bases.at(8 * next(words))) + next(words) for _ in range(4))
    split, tiles, pack, by_part = (next(words) for _ in range(4))
    ranges = []
    for axis in range(len(SPLITS)):
        length, is_split = next(words), split.equals(axis)
        unit = vectors(target) * target.lanes(dtype) if SPLITS[axis] == "columns" else 1
        ranges.append(
            (
                code.where(is_split, first * unit, 0),
                code.where(is_split, code.minimum(stop * unit, length), length),
            )
        )
    strides = [next(words) for _ in range(8)]
    batch = [[next(words) for _ in range(5)] for _ in range(AXES)]
    with code.loop(*ranges[0]) as rest:
        starts = [a, b, c + part * by_part, d]
        for length, *steps in batch:
            starts = [
                start + rest % length * step for start, step in zip(starts, steps, strict=True)
            ]
            rest //= length
        _blocks(
            code,
            dtype,
            [code.to_pointer(x) for x in (*starts, tiles, pack)],
            strides,
            ranges[1:],
            scratch,
            pack.differs(0),
        )
    return code


def _blocks(
    code: Code,
    dtype: np.dtype,
    pointers: list[Term],
    strides: list[Term],
    ranges: list,
    scratch: Term,
    packs: Term,
) -> None:
    a, b, c, d, tiles, pack = pointers
    a_row, a_step, b_step, b_column, b_panel, c_row, d_row, d_column = strides
    (top, bottom), (left, right), (front, back) = ranges
    lanes, size = code.target.lanes(dtype), dtype.itemsize
    width = vectors(code.target) * lanes
    # Blocks of equal depth, each as wide as fits in the cache.
    blocks = (back - front + (DEPTH - 1)) // DEPTH
    depth = (back - front + blocks - 1) // blocks + (lanes - 1) & -lanes
    block_width = code.where(
        packs, code.constant(BLOCK_BYTES // size) // depth // width * width, width
    )
    block_width = code.where(~packs & (bottom - top > 8 * HEIGHT), 4 * width, block_width)
    count = (bottom - top + (HEIGHT - 1)) // HEIGHT
    low, spare = (
        (bottom - top) // code.intrinsic("smax", count, 1),
        (bottom - top) % code.intrinsic("smax", count, 1),
    )
    with code.loop(left, right, block_width) as j0, code.loop(front, back, depth) as k0:
        columns, steps = code.minimum(block_width, right - j0), code.minimum(depth, back - k0)
        block = b.at(k0 * b_step + j0 // width * b_panel)
        panel = code.where(packs, depth * (width * size), b_panel)
        with code.only_if(packs):
            code.call(pack, block, scratch, b_step, b_column, steps, columns, panel)
        is_last = k0 + depth >= back
        following = code.where(
            is_last,
            b.at(front * b_step + (j0 + block_width) // width * b_panel),
            block.at(depth * b_step),
        )
        block, step = code.where(packs, scratch, block), code.where(packs, width * size, b_step)
        is_first = k0.equals(front)  # later blocks add to what the earlier ones have stored
        with code.loop(0, count) as t:
            i, height = top + t * low + code.minimum(t, spare), low + (t < spare).astype(INT64)
            ahead = code.where(
                packs | (t >= vectors(code.target)),
                a.at((i + height) * a_row + k0 * a_step),
                following.at(t * steps * 64),
            )
            with code.loop(0, columns, width) as j:
                own = code.minimum(columns - j, width)
                number = (height * 8 + (own + (lanes - 1)) // lanes) * 2 + (own % lanes > 0).astype(
                    INT64
                )
                out = c.at(i * c_row + (j0 + j) * size)
                added = code.where(is_first, d.at(i * d_row + (j0 + j) * d_column), out)
                operands = a.at(i * a_row + k0 * a_step), block.at(j // width * panel), out, added
                sizes = a_row, a_step, step, c_row, code.where(is_first, d_row, c_row), steps, own
                code.call(code.load(tiles.at(number * 8), POINTER), *operands, *sizes, ahead)


def tile_number(height: int, width: int, masked: bool) -> int:
    """Its place in the table of tiles' addresses."""
    return (height * 8 + width) * 2 + masked
