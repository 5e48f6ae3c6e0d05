"""A program: a graph taken through the stages that both back ends share."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler import listing
from minigrad.compiler.calls import Call, numpy_call
from minigrad.compiler.ir import BOOL, Graph, Value, ancestors
from minigrad.compiler.layouts import Layout, dense, strided
from minigrad.compiler.lowering import Rule, lower, store
from minigrad.compiler.memory import Plan
from minigrad.compiler.schedule import Kernel, Schedule
from minigrad.compiler.simplify import Survey, simplify

ARENA = "arena"


class Program:
    """Computes the outputs; then, if all the assumptions are true, updates some inputs in place.

    Its arrays are numbered: the inputs, the outputs, the constants, and an arena for all the rest.
    With `keep`, each run has an arena of its own, where all that it stores stays.
    """

    for_gpu = False
    planner = Plan
    rewrite: Callable[[Survey], dict[Value, Value]]
    finished: ctypes.c_int64  # whether the last run went to its end, and so made the updates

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
        holds = conjunction(graph, assumptions)
        # A new value that is a view of an input must be read before any input is changed.
        updates = {x: graph.copy(v) if v.base.op == "input" else v for x, v in updates.items()}
        roots = [*outputs, *updates.values(), holds]
        simple = simplify(graph, roots, self.rewrite)
        roots = [simple[root] for root in roots]
        lowered = lower(graph, roots, self.lowering_rules(graph, ancestors(roots)))
        self.values = {old: lowered[value] for old, value in simple.items() if value in lowered}
        self._schedule(
            graph, outputs, updates, graph.dense(self.values[holds]) if assumptions else None
        )
        self.calls = [
            numpy_call(kernel, self.schedule)
            if kernel.value.op == "call"
            else self.call_for(kernel)
            for kernel in self.schedule.kernels
        ]

    # What a back end supplies

    def lowering_rules(self, graph: Graph, order: list[Value]) -> dict[str, Rule]:
        raise NotImplementedError

    def call_for(self, kernel: Kernel) -> Call:
        raise NotImplementedError

    def allocate(self, inputs: list) -> list:
        """The arrays of one run."""
        raise NotImplementedError

    def run(self, arrays: list) -> None:
        raise NotImplementedError

    def summary(self) -> str:
        """How the calls are made."""
        raise NotImplementedError

    # What they share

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
        self.schedule = Schedule(results, stores, self.keep, self.for_gpu)
        self.condition = None if holds is None else self.schedule.location(holds)

    def plan_memory(self, data: dict[Any, np.ndarray]) -> None:
        """`data` has the contents of all the constants that the calls may use."""
        owners = {access.owner: None for call in self.calls for access in call.accesses}
        self.constants = {
            owner: data[owner] for owner in data if owner in owners or type(owner) is str
        }
        first = len(self.inputs) + self.output_count
        self.slots |= {owner: i for i, owner in enumerate([*self.constants, ARENA], first)}
        sizes = {v: v.size * v.dtype.itemsize for v in owners if v not in self.slots}
        lasting = sizes if self.keep else (self.condition or ())[:1]
        self.plan = self.planner(self.calls, sizes, lasting)

    def place(self, owner: Any, offset: int) -> tuple[int, int]:
        """The number of the array that some memory is in, and where in it."""
        if owner in self.slots:
            return self.slots[owner], offset
        return self.slots[ARENA], self.plan.offsets[owner] + offset

    def _array(self, value: Value, arrays: list) -> np.ndarray:
        owner, layout = self.schedule.location(value)
        slot, offset = self.place(owner, 0)
        return strided(arrays[slot].reshape(-1).view(np.uint8)[offset:].view(value.dtype), layout)

    def call_numpy(self, value: Value, arrays: list) -> bool:
        """It may be given what a false assumption has made, or give another shape than it did."""
        try:
            with np.errstate(all="ignore"):
                result = value.attr([self._array(arg, arrays) for arg in value.args])
        except Exception:
            return False
        if (result.shape, result.dtype) != (value.shape, value.dtype):
            return False
        is_apart = self.for_gpu and value.attr.on_host
        self._array(value, arrays)[...] = backend.copy_to(result, "cuda") if is_apart else result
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
                    offset = self.place(owner, 0)[1] // value.dtype.itemsize
                    found[old] = (
                        self.output_count + self.dtypes.index(value.dtype),
                        layout.moved(offset),
                    )
                elif owner in self.slots:
                    found[old] = self.slots[owner] - len(self.inputs), layout
        return found

    def listing(self) -> str:
        return listing.describe(self.schedule, self.summary(), self.plan.size)


def conjunction(graph: Graph, conditions: Sequence[Value]) -> Value:
    both = functools.partial(graph.map, "bitwise_and", BOOL)
    return functools.reduce(both, conditions, graph.const(1, BOOL))
