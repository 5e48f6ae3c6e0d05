"""Fusion: which values are computed together, in one loop, and in what order the kernels run.

A loop takes one row at a time, so it can hold any elementwise ops and row reductions on the same
rows. A value's *level* counts the steps that must finish before it can start. Only a *root*, which
something outside a loop needs, has to be in memory. Every other value is computed as late as
possible, inside the loop of the first root that uses it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from minigrad.compiler import layouts
from minigrad.compiler.ir import LEAVES, Value, ancestors
from minigrad.compiler.layouts import Layout, Shape

ALONE = {"matmul", "pack", "call"}  # each is a kernel by itself
FREE = LEAVES | {"view", "assembled"}  # these take no work
WRITES = {"store", "add_at"}
COSTLY = {"exp", "expm1", "log", "log1p", "tanh", "divide", "sqrt", "gather", "reduce"}
LONGEST = 160  # values in a loop. Longer ones take LLVM long, and are no faster


@dataclass(eq=False)
class Kernel:
    level: int
    members: dict[Value, None]  # all that it computes
    stored: dict[Value, None] = field(default_factory=dict)  # those of them that it writes
    is_final: bool = False  # whether it updates inputs

    @property
    def value(self) -> Value:
        """The root that it was made for."""
        return next(iter(self.members))


def domain(value: Value) -> Shape:
    """The shape that is looped over to compute a value."""
    return value.args[0].shape if value.op in ("reduce", "scan", "partial") else value.shape


def across_rows(value: Value) -> bool:
    """Whether it is carried in memory from one row to the next."""
    is_across = value.op == "reduce" and value.attr[1] != (len(value.shape) - 1,)
    return is_across or value.op in ("scan", "partial")


def width(value: Value) -> int:
    return (domain(value) or (1,))[-1]


class Schedule:
    """`updates` are stores into the inputs. They come last, when nothing can go wrong any more.

    A GPU's threads share rows and columns differently, so there what is carried across rows has a
    loop of its own; and a product, which cuBLAS writes, is dense.
    """

    def __init__(
        self, results: Sequence[Value], updates: Sequence[Value], keep: bool, for_gpu: bool
    ) -> None:
        self.results, self.updates, self.for_gpu = results, set(updates), for_gpu
        self.order = ancestors([*results, *updates])
        self.homes: dict[Value, tuple[Any, Layout]] = {}
        self.elided: set[Value] = set()
        self._find_homes(keep)
        self.cuts: set[Value] = set()  # values that are stored just so that a loop can end there
        for carried in [value.args[0] for value in self.order if for_gpu and across_rows(value)]:
            self.cuts.add(carried.args[0] if carried.op == "cast" else carried)
        self._fuse()
        while self._cut_long_loops() or self._protect_old_values():
            self._fuse()
        for value, kernel in self.first.items() if keep else ():
            if value.op == "reduce":  # a number for each row, which spares the backward pass a pass
                kernel.stored[value] = None

    def location(self, value: Value) -> tuple[Any, Layout]:
        """The owner of the memory that a value is in, and where in it."""
        base = value.base
        if base not in self.homes:
            return (base.attr if base.op == "assembled" else base), value.layout
        owner, place = self.homes[base]
        return owner, place if base is value else value.layout.moved(place.offset)

    def _find_homes(self, keep: bool) -> None:
        """A piece of a stack is made right there, and so needs no copying."""
        uses = Counter([*self.results, *(arg for value in self.order for arg in value.args)])
        viewed = Counter(v.args[0] for v in self.order if v.op in ("view", "gather"))
        for store in self.order:
            if store.op != "store" or len(store.args) > 1 or store in self.updates:
                continue
            piece, (owner, place, last) = store.args[0], store.attr
            base = piece.base
            if (
                base.op in FREE
                or base in self.homes
                or piece.size != base.size
                or not piece.layout.is_dense
            ):
                continue
            home = layouts.reshaped(place, base.shape)
            is_only_use = uses[base] == uses[piece] == 1
            if home is None or not (last or (is_only_use and not keep)):
                continue
            is_whole = base.op in ("partial", "call") or (self.for_gpu and base.op == "matmul")
            has_rows = home.strides[-1:] == (1,) and not is_whole
            if home.is_dense or (has_rows and (is_only_use or not viewed[base])):
                self.homes[base] = owner, home
                self.elided.add(store)

    # Levels

    def _fuse(self) -> None:
        self.level: dict[Value, int] = {}
        self.fused: dict[Value, list[Value]] = {}  # the arguments that may share a value's loop
        self.roots = {*self.results, *self.homes, *self.cuts}
        widths: dict[Value, int] = {}
        for value in self.order:
            if value.op in FREE or value.op in ALONE or value in self.elided:
                self.roots.update(value.args[:1] if value in self.elided else value.args)
                latest = max([self.level[arg] for arg in value.args], default=0)
                self.level[value] = latest + (value.op in ALONE)
                continue
            fused, level, wide, rows = [], 1, width(value), domain(value)[:-1]
            for i, arg in enumerate(value.args):
                fits = arg in widths and arg.shape[:-1] == rows and (i or value.op != "gather")
                if fits and (widths[arg] in (1, wide) or (wide == 1 and value.op != "add_at")):
                    fused.append(arg)
                    wide, level = max(wide, widths[arg]), max(level, self.level[arg])
                else:
                    self.roots.add(arg)
                    level = max(level, self.level[arg] + 1)
            self.fused[value], self.level[value] = fused, level
            if value.op in WRITES or across_rows(value):
                self.roots.add(value)
            elif value not in self.cuts:
                widths[value] = wide
        self.last = max([self.level[value] for value in self.order], default=0) + 1
        self.level |= dict.fromkeys(self.updates, self.last)
        self._group()

    # Loops

    def _group(self) -> None:
        by_level = defaultdict(list)
        self.weightless: set[Value] = set()  # what can be had without reading a whole array
        for value in self.order:
            is_light = value in self.fused and value not in self.roots and value.op not in COSTLY
            is_small = value.base.op in ("const", "iota") or value.shape[-1:] in ((), (1,))
            if is_small or (is_light and self.weightless.issuperset(value.args)):
                self.weightless.add(value)
            if value.op in ALONE or (value in self.roots and value in self.fused):
                by_level[self.level[value]].append(value)
        self.kernels: list[Kernel] = []
        self.first: dict[Value, Kernel] = {}  # the loop that first computed each value
        for level in sorted(by_level):
            loops: dict[Any, Kernel] = {}  # this level's, by each large value that they touch
            for root in by_level[level]:
                if root.op in ALONE:
                    self.kernels.append(Kernel(level, {root: None}, {root: None}))
                else:
                    self._place(root, level, loops)
        self.kernels = [kernel for kernel in self.kernels if kernel.members]

    def _place(self, root: Value, level: int, loops: dict) -> None:
        """Make a loop for a root, and merge it with those that read or compute the same values."""
        kernel = Kernel(level, {root: None}, {root: None}, level == self.last)
        loaded = self._pull_in_arguments(kernel, root)
        shape = (*domain(root)[:-1], max(map(width, kernel.members)))
        large = [v for v in [*kernel.members, *loaded] if v.shape == shape and v.base.op != "const"]
        if root.op in ("add_at", "scan") or (self.for_gpu and across_rows(root)):
            large = []  # threads can't share it as they do the others, so it stays apart
        self.kernels.append(kernel)
        for other in dict.fromkeys(loops[value] for value in large if value in loops):
            overlaps = not other.members.keys().isdisjoint(kernel.members)
            if overlaps or len(other.members | kernel.members) <= LONGEST:
                kernel.members |= other.members
                kernel.stored |= other.stored
                other.members = {}
                if len(loops) < 2000:  # with more, this search would make compiling quadratic
                    large += [value for value, loop in loops.items() if loop is other]
        loops |= dict.fromkeys(large, kernel)
        for value in kernel.members:
            if value not in self.first or not self.first[value].members:
                self.first[value] = kernel

    def _pull_in_arguments(self, kernel: Kernel, root: Value) -> list[Value]:
        """Compute in this loop all that it can of the root's ancestors. Returns those it loads."""
        loaded, waiting = [], [root]
        while waiting:
            value = waiting.pop()
            for arg in value.args:
                if arg in kernel.members:
                    continue
                earlier = self.first.get(arg)
                if arg not in self.fused[value]:
                    loaded.append(arg)
                elif earlier is None or earlier.level == kernel.level or self._is_cheap(arg):
                    kernel.members[arg] = None
                    waiting.append(arg)
                else:
                    loaded.append(arg)
                    if arg not in self.roots:
                        earlier.stored[arg] = None
        return loaded

    def _is_cheap(self, value: Value) -> bool:
        """Whether computing it again costs less than storing it and loading it."""
        if value in self.roots or value.op in COSTLY or width(value) == 1:
            return False
        return sum(arg not in self.weightless for arg in set(value.args)) <= 1

    def _cut_long_loops(self) -> bool:
        before = len(self.cuts)
        for kernel in self.kernels:
            if len(kernel.members) > LONGEST:
                members = sorted(kernel.members, key=lambda value: value.order)
                self.cuts.update(
                    v for v in members[LONGEST // 2 :: LONGEST // 2] if v.op not in WRITES
                )
        return len(self.cuts) > before

    def _protect_old_values(self) -> bool:
        """An input may be overwritten only by the loop that reads it, and element by element."""
        final = [kernel for kernel in self.kernels if kernel.level == self.last]
        writers = {s.attr[0]: (kernel, s.attr[1]) for kernel in final for s in kernel.stored}
        unsafe = {
            value
            for kernel in final
            for value in kernel.members
            for i, arg in enumerate(value.args)
            if arg.base in writers
            and (writers[arg.base] != (kernel, arg.layout) or (value.op == "gather" and not i))
        }
        unsafe -= self.cuts
        self.cuts |= unsafe
        return bool(unsafe)
