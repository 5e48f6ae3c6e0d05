"""A program for the GPU. A run is one upload, one CUDA graph, and at most one download."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler.calls import Access, Call, steps_of
from minigrad.compiler.cpu.program import CpuProgram
from minigrad.compiler.gpu import cublas, gates, loops, lowering
from minigrad.compiler.gpu.launches import Launch, Module, captured, launch
from minigrad.compiler.gpu.places import Places
from minigrad.compiler.ir import Graph, Unsupported, Value, ancestors
from minigrad.compiler.lowering import Rule
from minigrad.compiler.memory import Plan
from minigrad.compiler.program import ARENA, Program, conjunction
from minigrad.compiler.schedule import Kernel

FEW_LAUNCHES = 4  # these are made one by one, which needs no fixed places
LARGE_TABLE = 1 << 20  # bytes
SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGALRM")]

_thread = threading.local()  # each thread's arenas, which all its programs use in turn


class ByLevel(Plan):
    """The kernels of one level don't depend on one another, so they are one phase."""

    def must_wait(self, call: Call, accesses: list) -> bool:
        before = self.phases[-1][-1]
        return None in (call.recipe, before.recipe) or call.kernel.level != before.kernel.level


class GpuProgram(Program):
    """`devices` says where each input and each output is."""

    for_gpu = True
    planner = ByLevel
    rewrite = staticmethod(gates.join_gates)

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: dict[Value, Value],
        assumptions: Sequence[Value],
        keep: bool,
        devices: Sequence[str],
    ) -> None:
        on_host = [x for x, device in zip(inputs, devices, strict=False) if device == "cpu"]
        _check_host_arrays(on_host, [*outputs, *updates.values()], updates)
        # What the host can check by itself, such as the range of the ids, needs no wait.
        on_gpu = _computed_from(set(inputs).difference(on_host), assumptions)
        early = [each for each in assumptions if each not in on_gpu]
        late = [each for each in assumptions if each in on_gpu]
        self.check = CpuProgram(graph, on_host, [], {}, early) if early else None
        self.has_condition = bool(late)
        if late:  # it is fetched, as one more output
            outputs, devices = [*outputs, conjunction(graph, late)], [*devices, "cpu"]
        super().__init__(graph, inputs, outputs, updates, [], keep)
        self.devices, self.queue, self.finished = devices, cublas.queue(), ctypes.c_int64()
        self.plan_memory(graph.data)
        self.data = [backend.cupy().array(array) for array in self.constants.values()]
        self._link()
        self.updated = {self.slots[value] for value in updates}
        kept = [self.slots[ARENA]] * keep
        self.places = Places(devices, len(inputs), self.updated, kept, self.launches > FEW_LAUNCHES)
        self.addresses: list[int] = []  # of the last run
        self.graphs: dict[int, Any] = {}  # for those addresses

    def lowering_rules(self, graph: Graph, order: list[Value]) -> dict[str, Rule]:
        return lowering.rules(graph)

    def call_for(self, kernel: Kernel) -> Call:
        value = kernel.value
        if value.op != "matmul":
            return loops.loop_call(kernel, *steps_of(kernel, self.schedule))
        places = [self.schedule.location(x) for x in (*value.args, value)]
        size = value.dtype.itemsize
        arguments = [
            Access(owner, at.offset * size, i == 2) for i, (owner, at) in enumerate(places)
        ]
        a, b = (at._replace(offset=0) for _, at in places[:2])
        return Call(kernel, cublas.product(a, b, value.dtype), arguments)

    def _link(self) -> None:
        """Calls of CuPy cut the launches into runs. An argument becomes (array, offset)."""
        self.module = Module()
        last_output = ("output", len(self.devices) - 1)
        condition = Access(last_output, 0, False) if self.has_condition else None
        self.runs: list[Any] = [[]]
        for calls in self.plan.phases:
            if calls[0].recipe is None:
                self.runs += [calls[0], []]
                continue
            for start, arguments in self.module.launches(calls, condition):
                placed = [self.place(*x[:2]) if type(x) is Access else (-1, x) for x in arguments]
                self.runs[-1].append(Launch(start, placed))
        self.launches = sum(len(run) for run in self.runs if type(run) is list)
        self.module.compile()

    def summary(self) -> str:
        return f"{self.launches:,} launches on the GPU"

    # Running

    def allocate(self, inputs: list) -> list:
        self.finished.value = 0
        cupy, arenas = backend.cupy(), {} if self.keep else vars(_thread)
        arena = arenas.get(str(self.queue))
        if arena is None or len(arena) < self.plan.size:
            arena = arenas[str(self.queue)] = cupy.empty(self.plan.size, np.uint8)
        outputs = [
            backend.real_library(device).empty(*form)
            for form, device in zip(self.shapes, self.devices[len(inputs) :], strict=True)
        ]
        return [*inputs, *outputs, *self.data, arena]

    def run(self, arrays: list) -> None:
        if cublas.queue() != self.queue or not self._holds_on_host(arrays):
            return
        used = self.places.fill(arrays)
        addresses = [array.data.ptr for array in used] + [0]  # the 0 is for plain numbers
        is_repeated = self.launches > FEW_LAUNCHES and addresses == self.addresses
        if not is_repeated:
            self.graphs, self.addresses = {}, addresses
        with _uninterrupted() if self.updated else contextlib.nullcontext():
            for i, run in enumerate(self.runs):
                if type(run) is Call:
                    if not self.call_numpy(run.kernel.value, used):
                        return
                elif is_repeated and run:
                    if i not in self.graphs:
                        self.graphs[i] = captured(run, addresses)
                    self.graphs[i].launch()
                else:
                    launch(run, addresses)
            self.places.read_back(arrays)
            self.finished.value = not self.has_condition or bool(arrays[len(self.devices) - 1])

    def _holds_on_host(self, arrays: list) -> bool:
        if self.check:
            self.check.run(self.check.allocate([arrays[slot] for slot in self.places.sent]))
        return not self.check or bool(self.check.finished.value)


def _computed_from(sources: set[Value], roots: Sequence[Value]) -> set[Value]:
    found = set(sources)
    for value in ancestors(roots):
        if not found.isdisjoint(value.args):
            found.add(value)
    return found


def _check_host_arrays(on_host: list[Value], results: list[Value], updates: dict) -> None:
    """The GPU does all the work, even what plain code would do on the host."""
    if not updates.keys().isdisjoint(on_host):
        raise Unsupported("it uses the GPU, and changes an array on the host")
    for table in [value.args[0] for value in ancestors(results) if value.op == "gather"]:
        if table in on_host and table.size * table.dtype.itemsize > LARGE_TABLE:
            raise Unsupported(
                f"all of {table.attr} would go to the GPU, where it needs only a part"
            )


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and its like wait for the end of the block, so no weights are left half updated."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: h for n in SIGNALS if is_main and callable(h := signal.getsignal(n))}
    caught: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: caught.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in caught:
            signal.raise_signal(each)
