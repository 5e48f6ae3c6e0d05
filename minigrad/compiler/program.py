"""A program: a graph taken through all the later stages, and then run as one native call."""

import ctypes
import functools
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.compiler import listing, llvm, products, recycling, threads
from minigrad.compiler.calls import ZEROS, Access, Call, call_for
from minigrad.compiler.ir import BOOL, Graph, Value, ancestors
from minigrad.compiler.layouts import Layout, address, dense, strided
from minigrad.compiler.lowering import lower, store, work_of
from minigrad.compiler.memory import Plan
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.simplify import simplify
from minigrad.cores import get_num_threads

# Work is in tenths of a nanosecond.
WORTH_A_THREAD = 400_000  # for a whole program
WORTH_SHARING = 20_000  # for one call
ARENA, TRUE = "arena", "true"

_CONSTANTS = {ZEROS: np.zeros(1024, np.uint8), TRUE: np.ones(1, bool)}
_tiles: dict[Any, np.ndarray] = {}  # for each target and dtype, the addresses of the tiles' code
_thread = threading.local()  # each thread's arena, which all its programs use in turn


class Program:
    """Computes the outputs; then, if all the assumptions are true, updates some inputs in place.

    With `keep`, each run has memory of its own, in which all that was stored is still there after.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: dict[Value, Value],
        assumptions: Sequence[Value],
        keep: bool = False,
    ) -> None:
        self.inputs, self.keep, self.output_count = inputs, keep, len(outputs)
        self.shapes = [(value.shape, value.dtype) for value in outputs]
        holds = functools.reduce(
            functools.partial(graph.map, "bitwise_and", BOOL), assumptions, graph.const(1, BOOL)
        )
        # A new value that is a view of an input must be read before any input is changed.
        updates = {x: graph.copy(v) if v.base.op == "input" else v for x, v in updates.items()}
        roots = [*outputs, *updates.values(), holds]
        simple = simplify(graph, roots)
        work = sum(map(work_of, ancestors([simple[root] for root in roots])))
        self.threads = max(min(get_num_threads(), work // WORTH_A_THREAD), 1)
        lowered = lower(graph, [simple[root] for root in roots], self.threads)
        self.values = {old: lowered[value] for old, value in simple.items() if value in lowered}
        self._schedule(
            graph, outputs, updates, graph.dense(self.values[holds]) if assumptions else None
        )
        self.calls = [
            call_for(kernel, self.schedule, self.threads) for kernel in self.schedule.kernels
        ]
        self._share_work()
        self._plan_memory(graph)
        self._link()

    def _schedule(
        self, graph: Graph, outputs: Sequence[Value], updates: dict, holds: Value | None
    ) -> None:
        self.slots: dict[Any, int] = {value: i for i, value in enumerate(self.inputs)}  # of arrays
        results = [] if holds is None else [holds]
        for i, value in enumerate([self.values[x] for x in outputs], len(self.inputs)):
            if value.op == "assembled" and value.attr not in self.slots:
                self.slots[value.attr] = i
                results.append(value)
            elif value.size:
                self.slots["output", i] = i
                results.append(store(graph, value, ("output", i), dense(value.shape)))
        stores = [
            store(graph, self.values[new], old, dense(old.shape)) for old, new in updates.items()
        ]
        self.schedule = Schedule(results, stores, self.keep)
        self.condition = None if holds is None else self.schedule.location(holds)

    def _share_work(self) -> None:
        """A small call is shared too, if that lets each thread go on with the rows that it has."""
        extent = 0
        for call in self.calls:
            is_worth_it = call.work >= WORTH_SHARING or call.extent == extent
            call.parts = call.parts or (min(self.threads, call.extent) if is_worth_it else 1)
            extent = call.extent if call.parts > 1 else 0

    def _plan_memory(self, graph: Graph) -> None:
        owners = {access.owner: None for call in self.calls for access in call.accesses}
        data = {owner: graph.data[owner] for owner in owners if owner in graph.data} | _CONSTANTS
        first = len(self.inputs) + self.output_count
        self.slots |= {owner: i for i, owner in enumerate([*data, ARENA], first)}
        self.constants = list(data.values())
        sizes = {v: v.size * v.dtype.itemsize for v in owners if v not in self.slots}
        self.plan = Plan(self.calls, sizes, sizes if self.keep else (self.condition or ())[:1])
        self.scratch = max([call.scratch for call in self.calls], default=0) + 63 & -64
        self.size = self.plan.size + self.scratch * self.threads

    def _place(self, owner: Any, offset: int) -> tuple[int, int]:
        """The array that some memory is in, and where."""
        if owner in self.slots:
            return self.slots[owner], offset
        return self.slots[ARENA], self.scratch * self.threads + self.plan.offsets[owner] + offset

    def _link(self) -> None:
        """Generate the code, and write the tables of calls and phases that `threads` describes."""
        native = [call for call in self.calls if call.recipe]
        tiles: list[Any] = list(
            {(products.write_tile, *tile) for call in native for tile in call.tiles}
        )
        helpers = [
            each
            for call in native
            for each in call.arguments
            if type(each) is tuple and callable(each[0])
        ]
        recipes: list[Any] = list(
            dict.fromkeys([*[call.recipe for call in native], *helpers, *tiles])
        )
        code = dict(zip(recipes, llvm.addresses(recipes), strict=True))
        for recipe in tiles:
            table = _tiles.setdefault((llvm.host(), recipe[1]), np.zeros(128, np.int64))
            table[products.tile_number(*recipe[2:])] = code[recipe]
            code["tiles", recipe[1]] = address(table)
        words: list[int] = []
        starts = {}
        for call in native:
            starts[call] = len(words)
            words += [code[call.recipe], call.parts, call.extent]
            for each in call.arguments:
                words += (
                    self._place(*each[:2])
                    if type(each) is Access
                    else [code[each] if type(each) is tuple else each]
                )
        self.records = np.array(words, np.int64)
        self.table = address(self.records) + 8 * np.array(list(starts.values()), np.int64)
        self._write_phases({call: i for i, call in enumerate(native)})

    def _write_phases(self, numbers: dict[Call, int]) -> None:
        """Calls of NumPy cut the phases into runs. The updates wait for the condition."""
        always = self._place(TRUE, 0)
        rows: list[list[int]] = []
        condition = (
            self._place(self.condition[0], self.condition[1].offset) if self.condition else always
        )
        self.runs: list[Any] = [range(0)]
        for calls in self.plan.phases:
            if calls[0].recipe is None:
                self.runs += [calls[0], range(len(rows), len(rows))]
            else:
                first, parts = (
                    address(self.table) + 8 * numbers[calls[0]],
                    max(call.parts for call in calls),
                )
                rows.append(
                    [first, len(calls), parts, *(condition if calls[0].kernel.is_final else always)]
                )
                self.runs[-1] = range(self.runs[-1].start, len(rows))
        if not (self.calls and self.calls[-1].kernel.is_final):
            rows.append([0, 0, 0, *condition])
            self.runs[-1] = range(self.runs[-1].start, len(rows))
        self.phases = np.array(rows, np.int64)
        count = self.slots[ARENA] + 1
        self.frame = np.zeros(threads.FRAME + count, np.int64)
        self.frame[3:6] = self.slots[ARENA], self.scratch, count
        self.fill = functools.partial(
            struct.Struct(f"{count}q").pack_into, self.frame.data, 8 * threads.FRAME
        )
        self.finished = ctypes.c_int64.from_buffer(self.frame.data)
        self.frame_address = address(self.frame)
        self._select(self.runs[0])

    def _select(self, run: range) -> None:
        self.frame[1:3] = address(self.phases) + 8 * threads.PHASE * run.start, len(run)

    # Running

    def allocate(self, inputs: list) -> list:
        """The arrays of one run: the inputs, new outputs, the constants and the arena."""
        self.finished.value = 0
        arena = getattr(_thread, "arena", None)
        if self.keep:
            arena = recycling.aligned(self.size)
        elif arena is None or len(arena) < self.size:
            arena = _thread.arena = recycling.aligned(self.size)
        return [*inputs, *[recycling.empty(*form) for form in self.shapes], *self.constants, arena]

    def run(self, arrays: list) -> None:
        for run in self.runs:
            if type(run) is Call:
                if not self._call_numpy(next(iter(run.kernel.members)), arrays):
                    return
                continue
            if len(self.runs) > 1:
                self._select(run)
            self.fill(*map(id, arrays))
            try:
                threads.team().run(self.frame_address, self.threads)
            finally:
                if run is not self.runs[-1]:
                    self.finished.value = 0

    def _array(self, value: Value, arrays: list) -> np.ndarray:
        owner, layout = self.schedule.location(value)
        slot, offset = self._place(owner, 0)
        return strided(arrays[slot].reshape(-1).view(np.uint8)[offset:].view(value.dtype), layout)

    def _call_numpy(self, value: Value, arrays: list) -> bool:
        """It may be given what a false assumption has made, or give another shape than it did."""
        try:
            with np.errstate(all="ignore"):
                result = value.attr([self._array(arg, arrays) for arg in value.args])
        except Exception:
            return False
        if (result.shape, result.dtype) != (value.shape, value.dtype):
            return False
        self._array(value, arrays)[...] = result
        return True

    # For the backward pass of a result, and for the curious

    @functools.cached_property
    def dtypes(self) -> list[np.dtype]:
        return list({owner.dtype: None for owner in self.plan.offsets})

    def memory_of(self, arrays: list) -> list:
        """The outputs of a run, and its arena as each dtype."""
        outputs = arrays[len(self.inputs) :][: self.output_count]
        return outputs + [arrays[-1].view(dtype) for dtype in self.dtypes]

    def stored(self) -> dict[Value, tuple[int, Layout]]:
        """Where in `memory_of` each recorded value is, if it was stored."""
        written = {value for kernel in self.schedule.kernels for value in kernel.stored}
        found = {}
        for old, value in self.values.items():
            if old.op != "view" and (value.base in written or value.base.op == "assembled"):
                owner, layout = self.schedule.location(value)
                if owner in self.plan.offsets:
                    offset = self._place(owner, 0)[1] // value.dtype.itemsize
                    found[old] = (
                        self.output_count + self.dtypes.index(value.dtype),
                        layout.moved(offset),
                    )
                elif owner in self.slots:
                    found[old] = self.slots[owner] - len(self.inputs), layout
        return found

    def listing(self) -> str:
        return listing.describe(self.calls, len(self.plan.phases), self.threads, self.size)
