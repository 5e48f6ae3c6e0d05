"""Run a function once on stand-ins, and write the Python that repeats that call without it."""

import contextlib
import contextvars
import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler import layouts, purity, replay
from minigrad.compiler.gpu.library import GpuLibrary
from minigrad.compiler.gpu.parts import Part, parts_as_inputs
from minigrad.compiler.guards import Guards
from minigrad.compiler.interpreter import map_leaves
from minigrad.compiler.ir import Graph, Value, ancestors
from minigrad.compiler.standins import StandIns
from minigrad.compiler.surroundings import MISSING, Place, is_plain
from minigrad.compiler.tape import Tape
from minigrad.compiler.trace import Trace
from minigrad.compiler.tracers import Number, Tracer, current, is_real_array
from minigrad.core import random
from minigrad.core.graph import clock
from minigrad.core.modes import Event, mode, scope, using
from minigrad.core.tensors import Tensor
from minigrad.cores import get_num_threads


class CannotReplay(Exception):
    pass


class Recording:
    """After `run`, either `trace.stopped` says why the call can't be repeated, and the function
    has had all its effects; or it has had none yet, and `replay` is ready."""

    def __init__(self, graph: Graph, seen: dict[str, set], name: str, compile: Callable) -> None:
        self.trace, self.name = Trace(graph), name
        self.source = self.trace.source
        self.stand_ins = StandIns(self.trace, seen)
        self.result: Any = None
        self.assigned: list[tuple[Place, Any]] = []
        self.started = next(clock)
        self.met: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self.expected: set[Any] = set()  # the blocks that outlive the call, as far as we know
        self.made: dict[int, str] = {}  # the variables of the new objects that it hands out
        self.effects: list[str] = []
        self.ops: dict[Any, None] = {}  # those whose VJPs ran
        self.owners: dict[Value, Any] = {}  # of the outputs
        self.tape = Tape(self.trace, self.started, name, compile)

    def run(self, function: Callable, args: tuple, kwargs: dict, ran: dict | None = None) -> None:
        """`ran` is the code that an earlier call like this one ran, which saves watching it."""
        self.roots: dict[str, Any] = {"function": function, "args": args, "kwargs": kwargs}
        self.random_state = random.generator().bit_generator.state
        try:
            self.stand_ins.put_in(self.roots)
            if self.stand_ins.from_cupy:
                self.trace.stop(f"it uses CuPy itself, as {self.stand_ins.from_cupy}", self.name)
                self.stand_ins.settle()
            watching = purity.watching(self.trace, functools.cache(self.stand_ins.settle))
            self._call(watching if ran is None else contextlib.nullcontext(ran))
            self.assigned = list(self.stand_ins.assignments())
            if not self.trace.stopped:
                return self._write_replay()
        except CannotReplay as error:
            return self.abandon(str(error), undone=True)
        except BaseException as error:
            if isinstance(error, Exception) or self.trace.stopped:
                self.abandon("it raised an error")
            else:  # after Ctrl-C, it is as if the call had never begun
                self.stand_ins.restore()
            raise
        self.abandon("")

    def _call(self, watching: Any) -> None:
        def call() -> None:
            current.set(self.trace)
            random.drawer.set(self.trace.draw)
            backend.cupy_stand_in.set(GpuLibrary(self.trace))
            scope.set(())  # or the recording would keep the caller's modules alive
            with using(fusing=False, observers=(self._observe,)), watching as self.ran:
                self.result = self.roots["function"](*self.roots["args"], **self.roots["kwargs"])

        contextvars.copy_context().run(call)  # so that those settings can't outlast it

    def _observe(self, event: Event) -> None:
        if event.phase == "backward" and event.node and event.node.order < self.started:
            self.trace.stop("it backpropagates into a graph that was made outside it")
        if event.phase == "backward":
            self.ops[event.op] = None
        for arg in event.args:
            if is_real_array(arg):
                self.met[id(arg)] = arg

    def abandon(self, reason: str, undone: bool = False) -> None:
        """Finish this call without a program."""
        for place, value in self.assigned if undone else ():
            place.set(value)
        self.trace.stop(reason, self.name)
        self.stand_ins.settle()

    # Writing the replay

    def _write_replay(self) -> None:
        trace = self.trace
        if disturbed := self.stand_ins.disturbed():
            return self.abandon(f"it draws from, adds to, takes from or writes into {disturbed}")
        self.stand_ins.restore()
        guards = self.guards = Guards(self.stand_ins, self.source, self.ran)
        guards.learn(place.key for place, _ in self.assigned if type(place.key) is str)
        guards.require(f"mode.get().recording is {mode.get().recording}")
        guards.require(f"get_device() == {backend.get_device()!r}")
        guards.require(f"get_num_threads() == {get_num_threads()}")
        guards.roots(self.roots)
        for op in self.ops:
            guards.op(op)
        if guards.iterator:
            raise CannotReplay(f"it can take items from the iterator {guards.iterator}")
        self.tape.leaves = guards.tensors
        self._results_in_order()
        assignments = [
            f"{self._target(place)} = {self._rebuilt(new)}" for place, new in self.assigned
        ]
        result = self._rebuilt(self.result)
        self.updates = {v: b.value for v, b in trace.inputs.items() if b.value is not v}
        self._check_nothing_escaped()
        self.outputs = [value for value, _ in self.source.outputs]
        self.assumptions = list(trace.assumptions)
        if backend.gpu_in_use() and not self.tape.is_used:
            self._take_only_the_parts_used()
        wanted = [*self.outputs, *self.assumptions, *self.updates, *self.updates.values()]
        wanted += self.tape.values()
        self.inputs = [value for value in ancestors(wanted) if value.op == "input"]
        self.devices = [self._device(value) for value in self.inputs]
        self.devices += [device for _, device in self.source.outputs]
        counts = len(self.inputs), len(self.outputs), len(self.assumptions), self.tape.is_used
        self.key = (*self.inputs, *wanted, *counts, *self.devices, get_num_threads())
        if problem := self.tape.close(self.inputs, self.updates, self.stand_ins.tracers):
            raise CannotReplay(problem)
        self._guard_hidden_tensors()
        self._assemble(
            [*self.source.after, *self._noting(), *self.effects, *assignments, f"result = {result}"]
        )

    def _take_only_the_parts_used(self) -> None:
        """A batch may be a few columns of a whole corpus, which must not be copied at each call."""
        trace, roots = self.trace, [*self.outputs, *self.assumptions, *self.updates.values()]
        spans = [x.block for x in self.stand_ins.tracers.values() if not x.layout.is_dense]
        moving = [v for v, block in trace.inputs.items() if block.device == "cpu" or block in spans]
        new = parts_as_inputs(trace.graph, roots, set(moving).difference(self.updates))
        self.outputs, self.assumptions = (
            [new[v] for v in each] for each in (self.outputs, self.assumptions)
        )
        self.updates = {old: new[value] for old, value in self.updates.items()}

    def _device(self, value: Value) -> str:
        block = self.trace.inputs.get(value.attr.whole if type(value.attr) is Part else value)
        return block.device if block else "cpu"

    def _results_in_order(self) -> None:
        """One that is differentiable may be computed from another, and is then made after it."""
        found: list[Any] = []
        map_leaves(found.append, [self.result, [new for _, new in self.assigned]])
        in_graph: list[Any] = [x for x in found if isinstance(x, Tensor) and x.node is not None]
        for tensor in sorted(in_graph, key=lambda x: x.node.order):
            self._rebuilt(tensor)
        if self.tape.is_used and any(place.key == "requires_grad" for place, _ in self.assigned):
            raise CannotReplay("it sets requires_grad, and gives a result that needs gradients")

    def _target(self, place: Any) -> str:
        if (id(place.owner), place.key) not in self.guards.entered:
            raise CannotReplay(f"it changes {place.path}")
        return self.guards.expression(place)

    def _rebuilt(self, value: Any) -> str:
        """An expression for a result, or for something that the function assigned."""
        if type(value) is Number and value.trace is self.trace:
            return value.name
        if type(value) is Tracer:
            return self._array(value) + "[()]" * value.is_scalar
        if id(value) in self.made or (
            id(value) in self.guards.variables and not isinstance(value, tuple)
        ):
            return self.made.get(id(value)) or self.guards.variables[id(value)]
        if is_plain(value) and not isinstance(value, tuple):
            return self.source.constant(value)
        if is_real_array(value) or type(value) is Tensor:
            expression = self._tensor(value) if isinstance(value, Tensor) else self._array(value)
        elif type(value) is dict:
            pairs = [f"{self._rebuilt(k)}: {self._rebuilt(v)}" for k, v in value.items()]
            expression = "{" + ", ".join(pairs) + "}"
        elif type(value) in (list, tuple) or hasattr(value, "_make"):
            items = "".join(f"{self._rebuilt(item)}, " for item in value)
            maker = "" if type(value) is tuple else self.source.constant(type(value))
            expression = f"[{items}]" if type(value) is list else f"{maker}({items})"
        elif value is MISSING:
            raise CannotReplay("it deletes a variable")
        else:
            raise CannotReplay(f"it makes and keeps a {type(value).__name__}")
        name = self.made[id(value)] = f"m{len(self.made)}"
        self.effects.append(f"{name} = {expression}")
        return name

    def _array(self, array: Any) -> str:
        trace = self.trace
        if not trace.owns(array):
            if id(array) in self.met and self.met[id(array)].base is not None:
                raise CannotReplay("it hands out a view of an array that it wasn't given")
            return self.source.output(trace.graph.copy(trace.lift(array)), backend.device_of(array))
        block = array.block
        self.expected.add(block)
        if block.outside is not None:
            (value,) = [value for value, own in trace.inputs.items() if own is block]
            whole = self._input(value)
        elif array.size < block.under.size:  # a part, such as a last state, needn't keep the rest
            return self._output_for((block, array.layout), trace.lift(array), block.device)
        else:
            whole = self._output_for(block, block.value, block.device)
        is_whole = array.layout == layouts.dense(block.under.shape)
        return whole if is_whole else f"strided({whole}, {self.source.constant(array.layout)})"

    def _output_for(self, owner: Any, value: Value, device: str) -> str:
        """Equal values are one value to the graph, but two arrays must not share memory."""
        while self.owners.setdefault(value, owner) != owner:
            value = self.trace.graph.copy(value)
        return self.source.output(value, device)

    def _tensor(self, tensor: Tensor) -> str:
        array = self._array(tensor.array)
        if tensor.grad is not None or (tensor.node is not None and tensor.node.watcher):
            raise CannotReplay("it hands out a new tensor that keeps its gradient")
        if tensor.node is None:
            made = f"Tensor({array}, {tensor.requires_grad})"
        elif self.tape.is_freed(tensor):
            made = f"Tensor({array}, True, {self.source.constant(self.tape.freed(tensor))})"
        else:
            made = self._differentiable(tensor, array)
        return made if tensor.name is None else f"{made}.named({tensor.name!r})"

    def _differentiable(self, tensor: Tensor, array: str) -> str:
        if not self.tape.is_used:
            self.effects.append("saved = SAVE")  # filled in once the whole tape is known
        if problem := self.tape.add(tensor, self.expected):
            raise CannotReplay(problem)
        return f"tape.result({len(self.tape.results) - 1}, {array}, saved)"

    def _input(self, value: Value) -> str:
        trace = self.trace
        if type(value.attr) is Part:
            whole, layout = value.attr
            return f"strided({self._input(whole)}, {self.source.constant(layout)}).copy()"
        if value in trace.drawn:
            return trace.drawn[value]
        if value not in trace.inputs:
            return (
                f"array([{', '.join(n.name for n in trace.numbers[value.attr])}], {value.attr!r})"
            )
        tracers = self.stand_ins.tracers
        key = next(key for key, tracer in tracers.items() if tracer.block is trace.inputs[value])
        if key not in self.guards.variables:
            raise CannotReplay(f"it reaches {value.attr} by a way that can't be checked")
        is_dense = self.stand_ins.objects[key].flags.c_contiguous
        return self.guards.variables[key] if is_dense else f"span({self.guards.variables[key]})"

    def _check_nothing_escaped(self) -> None:
        def escaped() -> bool:
            return any(b.outside is None and b not in self.expected for b in self.trace.blocks)

        if escaped():
            gc.collect()  # a cycle may be all that holds it
        if escaped():
            raise CannotReplay("it keeps an array somewhere that can't be seen, such as in a cache")

    def _guard_hidden_tensors(self) -> None:
        """An array that ops met, and that is still there, belongs to something we couldn't see."""
        self.hidden = [
            weakref.ref(a) for a in self.met.values() if id(a) not in self.tape.constants
        ]
        if self.hidden:
            intact = f"(v := ref()) is not None and not changed_since({self.started}, v)"
            self.guards.require(f"all({intact} for ref in {self.source.constant(self.hidden)})")

    def finish(self) -> None:
        """Let go of what the call made, which shows which of those arrays were only its own."""
        self.result, self.assigned = None, []
        self.hidden[:] = [ref for ref in self.hidden if ref() is not None]

    def _noting(self) -> list[str]:
        return ["note_change(written)"] if self.updates else []

    def _assemble(self, effects: list[str]) -> None:
        inputs = {value: self._input(value) for value in self.inputs}
        arrays = {v: text.removeprefix("span(").rstrip(")") for v, text in inputs.items()}
        read = [x for v, x in arrays.items() if v in self.trace.inputs and v not in self.updates]
        checks = replay.alias_checks(
            [arrays[v] for v in self.updates], read, "cuda" in self.devices
        )
        if self.tape.is_used:
            tensors = ", ".join(self.guards.variables[id(x)] for x in self.guards.tensors)
            numbers = ", ".join(number.name for number in self.tape.numbers)
            save = f"tape.save(program, arrays, kept, [{tensors}], [{numbers}])"
            effects = [line.replace("saved = SAVE", f"saved = {save}") for line in effects]
            checks += ["kept = tape.private(inputs)"]
        before, outputs = [*self.guards.lines, *self.source.before], self.source.outputs.values()
        self.text = replay.text(before, list(inputs.values()), checks, list(outputs), effects)
        self.replay = replay.function(self.text, self.name, self.source.names | {"tape": self.tape})
