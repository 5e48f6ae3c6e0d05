"""The CUDA C of a fused loop.

The axes that it reduces, or scans, are gone through by a *team* of threads, each in a lane of its
own. There is a team for each position along the other axes. So with nothing to reduce, a thread
has one element. Shapes are written into the code; addresses and constants are its arguments.
"""

import math
from typing import Any

import numpy as np

from minigrad.compiler import calls, layouts
from minigrad.compiler.calls import SIGNS, SINKS, Call, Step
from minigrad.compiler.layouts import Shape
from minigrad.compiler.schedule import Kernel

BLOCK = 256  # threads
COLUMN_LANES = 32  # at most, so that a block has eight neighbouring columns
ENOUGH = 1 << 17  # threads to fill a large GPU

TYPES = {"b1": "bool", "f4": "float", "f8": "double"}
for _size, _name in {1: "char", 2: "short", 4: "int", 8: "long long"}.items():
    TYPES |= {f"i{_size}": f"signed {_name}", f"u{_size}": f"unsigned {_name}"}

OPS = {op: f"{{0}} {sign} {{1}}" for op, sign in SIGNS.items()} | {
    **{name: name + "{f}({0})" for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt")},
    "negative": "-{0}",
    "absolute": "fabs{f}({0})",
    "invert": "!{0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",  # a NaN wins
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "where": "{0} ? {1} : {2}",
    "isnan": "{0} != {0}",
    "isfinite": "{0} - {0} == 0",
    "cast": "{0}",
    "copy": "{0}",
}
# In C, only unsigned integers are sure to wrap round.
ON_INTEGERS = {op: f"({{u}}){OPS[op]}" for op in ("add", "subtract", "multiply")} | {
    "negative": "-({u}){0}",
    "absolute": "{0} < 0 ? -({u}){0} : {0}",
    "invert": "~{0}",
}

HEADER = f"""\
typedef long long word;
__shared__ word exchange[{BLOCK}];

template <class T> __device__ T from_bits(word bits) {{
    T x;
    memcpy(&x, &bits, sizeof x);
    return x;
}}

// Combine the x of all a team's lanes, which are APART threads from one another, and tell each.
template <int LANES, int APART, class T, class F> __device__ T across_lanes(T x, F combine) {{
    T* own = (T*)exchange + threadIdx.x;
    const int lane = threadIdx.x / APART % LANES;
    *own = x;
    __syncthreads();
    for (int half = LANES / 2; half > 0; half /= 2) {{
        if (lane < half) *own = x = combine(x, own[half * APART]);
        __syncthreads();
    }}
    x = own[-lane * APART];
    __syncthreads();
    return x;
}}
"""


def loop_call(kernel: Kernel, shape: Shape, steps: list[Step]) -> Call:
    """Its recipe is the text of a function without its name, and its extent is in blocks."""
    arguments: list[Any] = []
    for step in steps:
        if step.op == "const":
            arguments.append(calls.bits_of(step.detail))
        elif step.layout:
            arguments.append(
                step.layout.offset if step.op == "iota" else calls.access_of(step, shape)
            )
    loop = _Loop(shape, steps)
    return Call(kernel, loop.text(), arguments, -(-loop.count // loop.teams))


def _type(dtype: np.dtype) -> str:
    return TYPES[dtype.str[1:]]


def _formula(op: str, dtype: np.dtype, *args: str) -> str:
    form = ON_INTEGERS.get(op, OPS[op]) if dtype.kind in "iu" else OPS[op]
    unsigned = TYPES[f"u{max(dtype.itemsize, 4)}"]
    return form.format(*args, f="f" * (dtype == np.float32), u=unsigned)


def _neutral(ufunc: str, dtype: np.dtype) -> str:
    """What a reduction starts from."""
    if ufunc not in ("maximum", "minimum"):
        return "1" if ufunc == "bitwise_and" else "0"
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else _range(dtype)
    bits = calls.bits_of(dtype.type(lowest if ufunc == "maximum" else highest))
    return f"from_bits<{_type(dtype)}>({bits % 2**64:#x}ULL)"


def _range(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


class _Loop:
    """In the code, step i has the value v{i}, the argument w{i}, and the pointer p{i}."""

    def __init__(self, shape: Shape, steps: list[Step]) -> None:
        self.steps = steps
        carried = next((step.detail for step in steps if step.op == "carry"), None)
        has_rows = any(step.op == "reduce" for step in steps)
        along = carried.attr[1] if carried else (len(shape) - 1,) * has_rows
        self.outer, self.count = self._axes(shape, [i for i in range(len(shape)) if i not in along])
        self.inner, self.length = self._axes(shape, list(along))
        self.is_scan = carried is not None and carried.op == "scan"
        # Neighbouring threads should read neighbouring memory: lanes of a row, teams of columns.
        most = 1 if self.is_scan else COLUMN_LANES if carried else BLOCK
        self.lanes = min(1 << (self.length - 1).bit_length(), most)
        while self.lanes > (1 if carried else 32) and self.count * self.lanes > ENOUGH:
            self.lanes //= 2
        self.teams = BLOCK // self.lanes
        self.apart = self.teams if carried else 1
        self.index = "int" if max([math.prod(shape), *map(_reach, steps)]) < 2**30 else "word"
        self.wide: list[bool] = []  # whether each step differs from lane to lane
        for i, step in enumerate(steps):
            varies = any(strides.get(i) for _, strides in self.inner) or step.op == "add_at"
            varies = varies or any(self.wide[arg] for arg in step.args)
            self.wide.append(varies and bool(self.inner) and not self._reduces(step))

    def _axes(self, shape: Shape, axes: list[int]) -> tuple[list[tuple[int, dict[int, int]]], int]:
        """Some axes, merged where they can be, each with the steps' strides; and their size."""
        layout_of = {i: step.layout for i, step in enumerate(self.steps) if step.layout}
        strides = [tuple(layout.strides[axis] for axis in axes) for layout in layout_of.values()]
        lengths, merged = layouts.collapsed(tuple(shape[axis] for axis in axes), strides)
        by_step = [dict(zip(layout_of, each, strict=True)) for each in merged]
        return list(zip(lengths, by_step, strict=True)), math.prod(lengths)

    def _reduces(self, step: Step) -> bool:
        return step.op == "reduce" or (step.op == "carry" and not self.is_scan)

    def text(self) -> str:
        given = [f", word w{i}" for i, s in enumerate(self.steps) if s.layout or s.op == "const"]
        body = "".join(f"    {line}\n" for line in [*self._start(), *self._passes()])
        return f"({self.index} block{''.join(given)}) {{\n{body}}}\n"

    def _start(self) -> list[str]:
        """A team past the end has nothing to do, but has to be there whenever the others wait."""
        team = f"threadIdx.x % {self.teams}" if self.apart > 1 else f"threadIdx.x / {self.lanes}"
        lines = [
            f"const {self.index} team = block * {self.teams} + {team};",
            f"const int lane = threadIdx.x / {self.apart} % {self.lanes};",
            f"const bool active = team < {self.count};",
            *["if (!active) return;"] * (self.lanes == 1),  # a team of one never waits
            *self._indices("i", "(active ? team : 0)", self.outer),
        ]
        for i, step in enumerate(self.steps):
            if step.layout:
                kind = "word" if step.op == "iota" else f"{_type(step.dtype)}*"
                start = self._position(i, "i", self.outer)
                lines.append(f"{kind} p{i} = ({kind})w{i} + ({start});")
        return lines

    def _indices(self, letter: str, flat: str, axes: list) -> list[str]:
        lengths = [length for length, _ in axes]
        return [
            f"const {self.index} {letter}{k} = {flat} / {math.prod(lengths[k + 1 :])}"
            + (f" % {length};" if k else ";")
            for k, length in enumerate(lengths)
        ]

    def _position(self, i: int, letter: str, axes: list) -> str:
        terms = [f"{letter}{k} * {each[i]}" for k, (_, each) in enumerate(axes) if each[i]]
        return " + ".join(terms) or "0"

    def _passes(self) -> list[str]:
        """All the stores come last, so they may overwrite what an earlier pass has read."""
        steps, passes, lines = self.steps, calls.passes_of(self.steps), []
        for now in range(max(passes) + 1):
            for i, step in enumerate(steps):
                if passes[i] == now and not self.wide[i] and step.op not in (*SINKS, "reduce"):
                    lines.append(self._line(i))
            lines += self._pass(
                [i for i, s in enumerate(steps) if s.op == "reduce" and passes[i] == now + 1]
            )
        sinks = [i for i, step in enumerate(steps) if step.op in SINKS]
        lines += self._pass([i for i in sinks if self.wide[i] or steps[i].op == "carry"])
        once = [f"    {self._store(i)}" for i in sinks if not self.wide[i]]
        return [*lines, "if (active && lane == 0) {", *once, "}"] if once else lines

    def _pass(self, wanted: list[int]) -> list[str]:
        """Go along the team's axes once, for these reductions and stores."""
        if not wanted:
            return []
        steps = self.steps
        needed = set(wanted)
        for i in reversed(range(len(steps))):
            needed.update(arg for arg in steps[i].args if i in needed and self.wide[arg])
        totals = {i: _ufunc(steps[i]) for i in wanted if steps[i].op in ("reduce", "carry")}
        before, inside, after = [], self._indices("j", "j", self.inner), []
        inside += [self._line(i) for i in sorted(needed.difference(wanted))]
        for i, ufunc in totals.items():
            dtype, kind = steps[i].dtype, _type(steps[i].dtype)
            before.append(f"{kind} v{i} = {_neutral(ufunc, dtype)};")
            inside.append(f"v{i} = {_formula(ufunc, dtype, f'v{i}', f'v{steps[i].args[0]}')};")
            if self.lanes > 1:
                result = _formula(ufunc, dtype, "a", "b")
                combine = f"[]({kind} a, {kind} b) -> {kind} {{ return {result}; }}"
                after.append(f"v{i} = across_lanes<{self.lanes}, {self.apart}>(v{i}, {combine});")
        inside += [self._store(i) for i in wanted if self.wide[i]]
        opening = f"for ({self.index} j = lane; active && j < {self.length}; j += {self.lanes}) {{"
        return [*before, opening, *[f"    {line}" for line in inside], "}", *after]

    def _element(self, i: int, *offsets: int) -> str:
        position = self._position(i, "j", self.inner)
        return f"p{i}[{' + '.join([position, *[f'v{each}' for each in offsets]])}]"

    def _line(self, i: int) -> str:
        op, dtype, args, detail, *_ = self.steps[i]
        if op in ("load", "gather"):
            value = self._element(i, *args)
        elif op == "iota":
            value = f"p{i} + {self._position(i, 'j', self.inner)}"
        elif op in ("literal", "const"):
            value = str(detail) if op == "literal" else f"from_bits<{_type(dtype)}>(w{i})"
        else:
            value = _formula(op, dtype, *[f"v{arg}" for arg in args])
        return f"const {_type(dtype)} v{i} = {value};"

    def _store(self, i: int) -> str:
        op, _, (value, *offsets), *_ = self.steps[i]
        if op == "add_at":
            return f"atomicAdd(&{self._element(i, *offsets)}, v{value});"
        return f"{self._element(i)} = v{i if op == 'carry' else value};"


def _reach(step: Step) -> int:
    """How far it may go from its address, in elements."""
    low, high = step.layout.bounds if step.layout else (0, 0)
    return high - low


def _ufunc(step: Step) -> str:
    return step.detail.attr[0] if step.op == "carry" else step.detail
