"""A program for the GPU. A run is one upload, one CUDA graph, and at most one download.

A graph holds bare addresses. An array that stays where it is, as a weight does, is used there. One
that keeps moving, as a recurrent state and every output does, is copied to or from a fixed place.
"""

import contextlib
import ctypes
import functools
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler.calls import Access, Call, steps_of
from minigrad.compiler.cpu.program import CpuProgram
from minigrad.compiler.gpu import cublas, gates, loops, lowering
from minigrad.compiler.gpu.launches import Launch, Module
from minigrad.compiler.ir import Graph, Unsupported, Value, ancestors
from minigrad.compiler.lowering import Rule
from minigrad.compiler.memory import Plan
from minigrad.compiler.program import Program, conjunction
from minigrad.compiler.schedule import Kernel

FEW_LAUNCHES = 4  # these are made one by one, which needs no fixed places
MOST_MOVES = 2  # of an array, each of which means a new graph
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
        self.sent = [i for i in range(len(inputs)) if devices[i] == "cpu"]
        on_host = [inputs[i] for i in self.sent]
        _check_host_arrays(on_host, [*outputs, *updates.values()], updates)
        # What the host can check by itself, such as the range of the ids, needs no wait.
        on_gpu = set(inputs).difference(on_host)
        for value in ancestors(assumptions):
            on_gpu.update([value] * (not on_gpu.isdisjoint(value.args)))
        early = [each for each in assumptions if each not in on_gpu]
        late = [each for each in assumptions if each in on_gpu]
        self.check = CpuProgram(graph, on_host, [], {}, early) if early else None
        self.has_condition = bool(late)  # which is then the last output
        outputs = [*outputs, *[conjunction(graph, late)] * self.has_condition]
        super().__init__(graph, inputs, outputs, updates, [], keep)
        self.devices = [*devices, *["cpu"] * self.has_condition]
        self.fetched = [
            i for i in range(len(inputs), len(self.devices)) if self.devices[i] == "cpu"
        ]
        self.updated = {self.slots[value] for value in updates}
        self.plan_memory(graph.data)
        self.data = [backend.cupy().array(array) for array in self.constants.values()]
        self._link()
        self.finished, self.queue = ctypes.c_int64(), cublas.queue()
        self.inbox, self.outbox = Box(), Box()
        self.fixed: dict[int, Any] = {}  # the places of the arrays that move
        self.moves = [0] * (len(self.devices) + len(self.data) + 1)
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
        cupy, arenas = backend.cupy(), vars(_thread)
        arena = None if self.keep else arenas.get(key := str(self.queue))
        if arena is None or len(arena) < self.plan.size:
            arena = cupy.empty(self.plan.size, np.uint8)
            arenas.update({} if self.keep else {key: arena})
        outputs = [
            (np if device == "cpu" else cupy).empty(*form)
            for form, device in zip(self.shapes, self.devices[len(inputs) :], strict=True)
        ]
        return [*inputs, *outputs, *self.data, arena]

    def run(self, arrays: list) -> None:
        if cublas.queue() != self.queue or not self._holds_on_host(arrays):
            return
        used = self._in_place_or_fixed(arrays)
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
                        self.graphs[i] = _captured(run, addresses)
                    self.graphs[i].launch()
                else:
                    _launch(run, addresses)
            for slot, place in self.fixed.items():
                if slot >= len(self.inputs) or slot in self.updated:
                    arrays[slot][...] = place
            self.outbox.download([arrays[slot] for slot in self.fetched])
            self.finished.value = not self.has_condition or bool(arrays[self.fetched[-1]])

    def _holds_on_host(self, arrays: list) -> bool:
        if self.check:
            self.check.run(self.check.allocate([arrays[slot] for slot in self.sent]))
        return not self.check or bool(self.check.finished.value)

    def _in_place_or_fixed(self, arrays: list) -> list:
        """The arrays that the kernels are to use, all on the GPU, with the inputs in them."""
        used, sent = list(arrays), [arrays[slot] for slot in self.sent]
        places = self.inbox.places(sent) + self.outbox.places([arrays[i] for i in self.fetched])
        for slot, place in zip(self.sent + self.fetched, places, strict=True):
            used[slot] = place
        self.inbox.upload(sent)
        for slot in self._moving(arrays) if self.launches > FEW_LAUNCHES else ():
            self.fixed[slot] = backend.cupy().empty(arrays[slot].shape, arrays[slot].dtype)
        for slot, place in self.fixed.items():
            used[slot] = place
            if slot < len(self.inputs):
                place[...] = arrays[slot]
        return used

    def _moving(self, arrays: list) -> Iterator[int]:
        """The arrays on the GPU that need a fixed place, and have none yet."""
        for slot, device in enumerate(self.devices):
            if device != "cpu" and slot not in self.fixed:
                before = self.addresses[slot : slot + 1]
                self.moves[slot] += before not in ([], [arrays[slot].data.ptr])
                if slot >= len(self.inputs) or self.moves[slot] > MOST_MOVES:
                    yield slot
        if self.keep and len(arrays) - 1 not in self.fixed:
            yield len(arrays) - 1


class Box:
    """Memory on the GPU for some arrays of the host's, so that one copy moves them all."""

    def __init__(self) -> None:
        self.forms: list[tuple] = []
        self.views: list[Any] = []

    def places(self, arrays: list[np.ndarray]) -> list:
        if (forms := [(x.shape, x.dtype) for x in arrays]) != self.forms:
            starts = np.cumsum([0, *[x.nbytes + 15 & -16 for x in arrays]]).tolist()
            self.host, self.gpu = (xp.zeros(starts[-1], np.uint8) for xp in (np, backend.cupy()))
            self.host_views, self.views = (
                [
                    memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
                    for start, x in zip(starts, arrays, strict=False)
                ]
                for memory in (self.host, self.gpu)
            )
            self.forms = forms
        return self.views

    def upload(self, arrays: list[np.ndarray]) -> None:
        if arrays:
            for view, array in zip(self.host_views, arrays, strict=True):
                view[...] = array
            self.gpu.set(self.host)  # from memory that isn't pinned, so it is free again at once

    def download(self, arrays: list[np.ndarray]) -> None:
        if arrays:
            self.host[...] = self.gpu.get()
            for view, array in zip(self.host_views, arrays, strict=True):
                array[...] = view


def _check_host_arrays(on_host: list[Value], results: list[Value], updates: dict) -> None:
    """The GPU does all the work, even what plain code would do on the host."""
    if not updates.keys().isdisjoint(on_host):
        raise Unsupported("it uses the GPU, and changes an array on the host")
    for table in [value.args[0] for value in ancestors(results) if value.op == "gather"]:
        if table in on_host and table.size * table.dtype.itemsize > LARGE_TABLE:
            raise Unsupported(
                f"all of {table.attr} would go to the GPU, where it needs only a part"
            )


def _launch(run: list[Launch], addresses: list[int]) -> None:
    for start, arguments in run:
        start(*[addresses[slot] + offset for slot, offset in arguments])


@functools.cache
def _capturing_stream(device: int, thread: int) -> Any:
    """The default stream can't be captured."""
    stream = backend.cupy().cuda.Stream(non_blocking=True)
    with stream:
        cublas.handle()  # cuBLAS sets itself up now, and not in the middle of a capture
    return stream


def _captured(run: list[Launch], addresses: list[int]) -> Any:
    stream = _capturing_stream(cublas.queue()[1], threading.get_ident())
    with stream:
        stream.begin_capture()
        try:
            _launch(run, addresses)
        finally:
            graph = stream.end_capture()
    return graph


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
