"""A program for the CPU: tables of its calls and phases, which one native call walks."""

import ctypes
import functools
import struct
import threading
from typing import Any

import numpy as np

from minigrad.compiler.calls import Access, Call
from minigrad.compiler.cpu import jit, llvm, lowering, products, recycling, threads
from minigrad.compiler.cpu.calls import ZEROS, call_for
from minigrad.compiler.ir import Graph, Value
from minigrad.compiler.layouts import address
from minigrad.compiler.lowering import Rule
from minigrad.compiler.program import ARENA, Program
from minigrad.compiler.schedule import Kernel
from minigrad.cores import get_num_threads

# Work is in tenths of a nanosecond.
WORTH_A_THREAD = 400_000  # for a whole program
WORTH_SHARING = 20_000  # for one call
TRUE = "true"

_CONSTANTS = {ZEROS: np.zeros(1024, np.uint8), TRUE: np.ones(1, bool)}
_tiles: dict[Any, np.ndarray] = {}  # for each target and dtype, the addresses of the tiles' code
_thread = threading.local()  # each thread's arena, which all its programs use in turn


class CpuProgram(Program):
    rewrite = staticmethod(lowering.add_in_products)

    def __init__(self, graph: Graph, *job: Any) -> None:
        super().__init__(graph, *job)
        self._share_work()
        self.plan_memory(graph.data | _CONSTANTS)
        # After the planned memory, the arena has some for each thread.
        self.scratch = max([call.scratch for call in self.calls], default=0) + 63 & -64
        self.size = self.plan.size + self.scratch * self.threads
        self._link()

    def lowering_rules(self, graph: Graph, order: list[Value]) -> dict[str, Rule]:
        work = sum(map(lowering.work_of, order))
        self.threads = max(min(get_num_threads(), work // WORTH_A_THREAD), 1)
        return lowering.rules(graph, order, self.threads)

    def call_for(self, kernel: Kernel) -> Call:
        return call_for(kernel, self.schedule, self.threads)

    def summary(self) -> str:
        return (
            f"{len(self.plan.phases):,} phases on {self.threads} thread{'s' * (self.threads > 1)}"
        )

    def _share_work(self) -> None:
        """A small call is shared too, if that lets each thread go on with the rows that it has."""
        extent = 0
        for call in self.calls:
            is_worth_it = call.work >= WORTH_SHARING or call.extent == extent
            call.parts = call.parts or (min(self.threads, call.extent) if is_worth_it else 1)
            extent = call.extent if call.parts > 1 else 0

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
        code = dict(zip(recipes, jit.addresses(recipes), strict=True))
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
                    self.place(*each[:2])
                    if type(each) is Access
                    else [code[each] if type(each) is tuple else each]
                )
        self.records = np.array(words, np.int64)
        self.table = address(self.records) + 8 * np.array(list(starts.values()), np.int64)
        self._write_phases({call: i for i, call in enumerate(native)})

    def _write_phases(self, numbers: dict[Call, int]) -> None:
        """Calls of NumPy cut the phases into runs. The updates wait for the condition."""
        always = self.place(TRUE, 0)
        rows: list[list[int]] = []
        condition = (
            self.place(self.condition[0], self.condition[1].offset) if self.condition else always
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
        self.frame[3:6] = self.plan.size, self.scratch, count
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
        self.finished.value = 0
        arena = getattr(_thread, "arena", None)
        if self.keep:
            arena = recycling.aligned(self.size)
        elif arena is None or len(arena) < self.size:
            arena = _thread.arena = recycling.aligned(self.size)
        outputs = [recycling.empty(*form) for form in self.shapes]
        return [*inputs, *outputs, *self.constants.values(), arena]

    def run(self, arrays: list) -> None:
        for run in self.runs:
            if type(run) is Call:
                if not self.call_numpy(run.kernel.value, arrays):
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
