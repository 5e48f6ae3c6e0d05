"""The code of a fused loop: for each row, a few passes along it, a vector at a time.

A row reduction ends a pass, as what follows needs its result. So softmax is three passes: for the
maximum, for the sum of exponentials, and for the quotients. Sizes, strides and constants are
arguments, so the same code serves every step of a recurrence, and every size of batch.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.calls import SINKS, passes_of
from minigrad.compiler.cpu.llvm import BOOL, INT64, POINTER, Code, Target, Term, Variable
from minigrad.compiler.cpu.mathematics import OPS
from minigrad.compiler.schedule import COSTLY

# Every kernel gets its arguments, the arrays' addresses, its range of the work, the number of that
# part, and memory of its own.
PARAMETERS = (POINTER, POINTER, INT64, INT64, INT64, POINTER)


class Step(NamedTuple):
    """A `calls.Step`, with no more than its code depends on."""

    op: str
    dtype: np.dtype
    args: tuple[int, ...]
    stride: int | None = None  # of its memory along the row: 0, 1, or 2 for any other
    detail: Any = None


def is_wide(steps: tuple[Step, ...]) -> list[bool]:
    """Whether each step is done for every element, or only once a row."""
    wide: list[bool] = []
    for step in steps:
        varies = bool(step.stride) or any(wide[arg] for arg in step.args)
        wide.append(step.op != "reduce" and (varies or step.op in ("add_at", "carry")))
    return wide


def write(target: Target, steps: tuple[Step, ...], axes: int, body: bool, tail: bool) -> Code:
    """`body` and `tail`: whether a row has whole vectors, and whether it ends in part of one."""
    return _Loop(target, steps, axes, body, tail).code


class _Loop:
    def __init__(self, target: Target, steps: tuple[Step, ...], axes: int, body: bool, tail: bool):
        self.code = code = Code(target, *PARAMETERS)
        self.steps, self.wide, self.has_body, self.has_tail = steps, is_wide(steps), body, tail
        self.lanes = target.lanes(np.dtype(np.float32))
        arguments, bases, first, stop, part, self.scratch = code.parameters
        words = code.words(arguments)
        width, total = next(words), next(words)
        self.ranges = [(first, stop), *[(code.constant(0), next(words)) for _ in range(axes - 1)]]
        self.fixed: dict[int, Term] = {}  # the values that are the same all along the row
        starts, strides, self.along = {}, {}, {}
        for i, step in enumerate(steps):
            if step.op == "literal":
                self.fixed[i] = code.constant(step.detail, step.dtype)
            elif step.op == "const":
                self.fixed[i] = _from_bits(next(words), step.dtype)
            elif step.stride is not None:
                base, offset, by_part, self.along[i] = (next(words) for _ in range(4))
                strides[i] = [next(words) for _ in range(axes)]
                start = offset if step.op == "iota" else code.load(bases.at(8 * base)) + offset
                starts[i] = start + part * by_part if step.op == "carry" else start
                if step.op == "load" and step.detail == "invariant":
                    self.fixed[i] = code.load(code.to_pointer(start), step.dtype)
        self.strides = strides
        with contextlib.ExitStack() as loops:
            self.index = []
            for axis, (start, end) in enumerate(self.ranges):
                self.index.append(n := loops.enter_context(code.loop(start, end)))
                starts = {i: at + n * strides[i][axis] for i, at in starts.items()}
            self.rows = starts
            # A long vector is cut into rows, of which the last may be short.
            self.width = code.minimum(width, total - self.index[0] * width)
            self._row()

    def _row(self) -> None:
        steps, passes = self.steps, passes_of(self.steps)
        sinks = [i for i, step in enumerate(steps) if step.op in SINKS]
        # All that is wide is written in the last pass, so it may overwrite what earlier ones read.
        last = max(
            [
                p - (s.op == "reduce")
                for p, s, wide in zip(passes, steps, self.wide, strict=True)
                if wide or s.op == "reduce"
            ],
            default=0,
        )
        work = [
            [i for i, s in enumerate(steps) if s.op == "reduce" and passes[i] == p + 1]
            for p in range(last + 1)
        ]
        work[last] += [i for i in sinks if self.wide[i]]
        self.kept = self._worth_keeping(work)
        for now in range(last + 2):
            for i in range(len(steps)):
                if passes[i] == now and not self.wide[i] and i not in self.fixed and i not in sinks:
                    self.fixed[i] = self._compute(
                        i, [self.fixed[a] for a in steps[i].args], None, None
                    )
            if now <= last and work[now]:
                self._pass(now, work[now])
        for i in sinks:
            if not self.wide[i]:
                self.code.store(self.fixed[steps[i].args[0]], self.code.to_pointer(self.rows[i]))

    def _worth_keeping(self, work: list[list[int]]) -> dict[int, tuple[int, int]]:
        """Costly values that a later pass needs again, with their first pass and a number."""
        first: dict[int, int] = {}
        kept: dict[int, tuple[int, int]] = {}
        for now, sinks in enumerate(work):
            waiting, seen = [arg for i in sinks for arg in self.steps[i].args], set()
            while waiting:
                if (i := waiting.pop()) not in seen and self.wide[i]:
                    seen.add(i)
                    if first.setdefault(i, now) < now and self.steps[i].op in COSTLY:
                        kept.setdefault(i, (first[i], len(kept)))
                    else:
                        waiting += self.steps[i].args
        return kept

    def _pass(self, now: int, sinks: list[int]) -> None:
        code, lanes = self.code, self.lanes
        totals = {
            i: _Total(code, self.steps[i], lanes) for i in sinks if self.steps[i].op == "reduce"
        }

        def vector(j: Term, mask: Term | None) -> None:
            values: dict[int, Term] = {}
            given = {
                i: [self._value(a, now, values, j, mask) for a in self.steps[i].args] for i in sinks
            }
            for i, args in given.items():
                if i in totals:
                    totals[i].add(args[0].widened(lanes), mask)
                else:
                    self._write(i, args, j, mask)

        whole = self.width & -lanes
        if self.has_body:
            with code.loop(0, whole, lanes) as j:
                vector(j, None)
        if self.has_tail:
            with code.only_if(whole < self.width):
                vector(whole, code.first_lanes(self.width - whole, lanes))
        self.fixed |= {i: total.result() for i, total in totals.items()}

    def _value(self, i: int, now: int, values: dict[int, Term], j: Term, mask: Term | None) -> Term:
        if i in self.fixed or i in values:
            return values.get(i) or self.fixed[i]
        step = self.steps[i]
        if i in self.kept:
            first, number = self.kept[i]
            place = self.scratch.at(
                (self.width + 64 & -64) * (8 * number) + j * step.dtype.itemsize
            )
        if i in self.kept and first < now:
            values[i] = self.code.load(place, step.dtype, self.lanes)
        else:
            values[i] = self._compute(
                i, [self._value(a, now, values, j, mask) for a in step.args], j, mask
            )
            if i in self.kept:
                self.code.store(values[i], place)
        return values[i]

    def _position(self, i: int, j: Term | None, unit: int) -> Term:
        """The address of a step's element j; or each lane's, if they aren't neighbours."""
        row, stride = self.rows[i], self.steps[i].stride
        if not stride or j is None:
            return row
        if stride == 1:
            return row + j * unit
        return self.code.count_up(self.lanes) * self.along[i] + (row + j * self.along[i])

    def _pointer(self, i: int, j: Term | None, offsets: Term | None = None) -> Term:
        code, size = self.code, self.steps[i].dtype.itemsize
        address = self._position(i, j, size)
        if offsets is not None:
            address = address + offsets * size
            if address.lanes > 1 and self.steps[i].stride == 1:
                address = address + code.count_up(self.lanes) * size
        return code.to_pointer(address)

    def _compute(self, i: int, args: list[Term], j: Term | None, mask: Term | None) -> Term:
        step, lanes = self.steps[i], self.lanes if self.wide[i] else 1
        if step.op in ("load", "gather"):
            return self.code.load(self._pointer(i, j, *args), step.dtype, lanes, mask)
        if step.op == "iota":
            first = self._position(i, j, 1).astype(step.dtype)
            return first + self.code.count_up(lanes, step.dtype) if step.stride == 1 else first
        return args[0].astype(step.dtype) if step.op == "cast" else OPS[step.op](*args)

    def _write(self, i: int, args: list[Term], j: Term, mask: Term | None) -> None:
        code, step, value = self.code, self.steps[i], args[0].widened(self.lanes)
        pointer = self._pointer(i, j, *args[1:])
        if step.op == "carry":  # combine it with the row before, which for a reduction is itself
            ufunc, axes = step.detail
            is_first = code.constant(1, BOOL)
            for axis in axes:
                is_first &= self.index[axis].equals(self.ranges[axis][0])
            before = pointer.at(code.where(is_first, 0, -self.strides[i][axes[0]]))
            value = code.where(
                is_first, value, OPS[ufunc](code.load(before, step.dtype, self.lanes, mask), value)
            )
        elif step.op == "add_at" and (pointer.lanes > 1 or step.stride != 1):
            return self._add_lane_by_lane(
                value, pointer.widened(self.lanes), code.minimum(self.width - j, self.lanes)
            )
        elif step.op == "add_at":
            value = code.load(pointer, step.dtype, self.lanes, mask) + value
        code.store(value, pointer, mask)

    def _add_lane_by_lane(self, values: Term, pointers: Term, count: Term) -> None:
        """Two lanes may point to the same element."""
        code = self.code
        places = [code.allocate(each.type) for each in (values, pointers)]
        for each, place in zip((values, pointers), places, strict=True):
            code.store(each, place)
        with code.loop(0, count) as lane:
            pointer = code.load(places[1].at(lane * 8), POINTER)
            value = code.load(places[0].at(lane * values.dtype.itemsize), values.dtype)
            code.store(code.load(pointer, values.dtype) + value, pointer)


class _Total:
    """A row reduction: each lane keeps a total of its own, and they are combined at the end."""

    def __init__(self, code: Code, step: Step, lanes: int) -> None:
        self.code, self.ufunc, self.kind = code, step.detail, step.dtype.kind
        info: Any = np.iinfo(step.dtype) if self.kind in "iu" else None
        lowest, highest = (info.min, info.max) if info else (-np.inf, np.inf)
        first = {"maximum": lowest, "minimum": highest, "bitwise_and": 1}.get(self.ufunc, 0)
        self.total = Variable(code.constant(first, step.dtype).widened(lanes))
        # Looking out for NaN separately leaves a plain comparison in the chain from step to step.
        self.is_extreme = self.ufunc in ("maximum", "minimum")
        self.has_nan = Variable(code.constant(0, BOOL).widened(lanes))

    def add(self, x: Term, mask: Term | None) -> None:
        old = self.total.get()
        if self.is_extreme:
            new = self.code.where(x > old if self.ufunc == "maximum" else x < old, x, old)
            self.has_nan.set(self.has_nan.get() | (x.differs(x) & mask if mask else x.differs(x)))
        else:
            new = OPS[self.ufunc](old, x)
        self.total.set(self.code.where(mask, new, old) if mask else new)

    def result(self) -> Term:
        if not self.is_extreme:
            name = self.ufunc.removeprefix("bitwise_")
            return self.code.across_lanes("f" * (self.kind == "f") + name, self.total.get())
        name = {"f": "f", "i": "s", "u": "u"}[self.kind] + self.ufunc[:3]
        best = self.code.across_lanes(name, self.total.get())
        if self.kind != "f":
            return best
        return self.code.where(self.code.across_lanes("or", self.has_nan.get()), np.nan, best)


def _from_bits(word: Term, dtype: np.dtype) -> Term:
    integer = word.astype(f"u{dtype.itemsize}")
    return integer.bits_as(dtype) if dtype.kind == "f" else integer.astype(dtype)
