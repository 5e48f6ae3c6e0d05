"""A compiled forward pass, whose results are differentiated later, outside it.

Each result is one node of the caller's graph. Its VJP is compiled when it is first needed, from a
tape of the recorded ops. That reads what the forward program stored, and recomputes what it fused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend
from minigrad.backend import raw
from minigrad.compiler import layouts
from minigrad.compiler.interpreter import Hole, evaluate, map_leaves
from minigrad.compiler.ir import Value, substitute
from minigrad.compiler.trace import Trace
from minigrad.compiler.tracers import Number, Tracer, current
from minigrad.core import versions
from minigrad.core.backward import backpropagate
from minigrad.core.fusion import Fused
from minigrad.core.graph import Freed, Node, topological_order
from minigrad.core.modes import enable_grad, scope, unfused
from minigrad.core.tensors import Tensor

MOST_RESULTS = 16  # each has a backward program of its own
RESULT = object()  # owns a leaf that is no input of the program, but one of its results


class Held(NamedTuple):
    """An array that a node held."""

    value: Value
    device: str


class Step(NamedTuple):
    """A recorded node, with values in place of its arrays."""

    node: Node  # which has been freed
    args: list
    parents: list  # for each argument: a Step's node, the index of a leaf, or None
    out: Held


class Saved(NamedTuple):
    program: Any
    inputs: list
    memory: list  # the outputs, and then the program's own memory
    tensors: list
    numbers: list


class Tape:
    def __init__(self, trace: Trace, started: int, name: str, compile: Callable) -> None:
        self.trace: Any = trace
        self.graph, self.started, self.name, self.compile = trace.graph, started, name, compile
        self.leaves: list[Tensor] = []  # every tensor in the function's surroundings
        self.steps: dict[Node, Step] = {}
        self.results: list[Result] = []
        self.earlier: dict[Node, int] = {}  # the results' nodes: to a later result, they are leaves
        self.numbers: list[Number] = []
        self.constants: set[int] = set()  # the ids of the real arrays that it holds

    @property
    def is_used(self) -> bool:
        return bool(self.results)

    def _nodes(self, tensor: Tensor) -> list[Node]:
        return [node for node in topological_order(tensor.node) if node.order > self.started]

    def is_freed(self, tensor: Tensor) -> bool:
        return any(node.out is None and node not in self.steps for node in self._nodes(tensor))

    def freed(self, tensor: Tensor) -> Any:
        """The graph of a result that backward() has been through, with only its structure left."""

        def blank(arg: Any) -> Any:
            if type(arg) is Tracer:
                return np.broadcast_to(arg.dtype.type(), arg.shape)
            return arg.example if type(arg) is Number else arg

        for node in self._nodes(tensor):
            node.free()
            node.args = [
                Freed(a.shape, a.dtype) if backend.is_array(a) else map_leaves(blank, a)
                for a in node.args
            ]
            for i, parent in enumerate(node.parents):
                if isinstance(parent, Tensor) and type(parent.array) is Tracer:
                    node.parents[i], node.args[i] = None, Freed(parent.shape, parent.dtype)
        return tensor.node

    def add(self, tensor: Tensor, blocks: set) -> str | None:
        """Put a result on the tape, and its blocks in the set; or say why that can't be done."""
        places = {x.node or x: i for i, x in enumerate(self.leaves) if x.requires_grad}

        def symbol(arg: Any) -> Any:
            if type(arg) is Tracer:
                blocks.add(arg.block)
            elif type(arg) is Number and not arg.late:
                self.numbers += [arg] * all(arg is not each for each in self.numbers)
                return Hole(next(i for i, each in enumerate(self.numbers) if each is arg))
            elif backend.is_array(arg):
                self.constants.add(id(arg))
            if type(arg) is Number or backend.is_array(arg):
                return Held(self.trace.lift(arg), backend.device_of(arg))
            return arg

        nodes = self._nodes(tensor)
        for node in [node for node in nodes if node not in self.steps]:
            parents = [p if p is not None and p.requires_grad else None for p in node.parents]
            inner = [type(p) is Node and p.order > self.started for p in parents]
            if any(
                p is not None and not own and p not in places
                for p, own in zip(parents, inner, strict=True)
            ):
                return "its result depends on a new or hidden tensor that needs a gradient"
            if node.watcher or any(
                versions.changed_since(node.order, a) for a in [*node.args, node.out]
            ):
                return "it keeps a gradient, or changes in place a value that a gradient needs"
            parents = [
                p if own or p is None else places[p] for p, own in zip(parents, inner, strict=True)
            ]
            blocks.update(
                p.array.block
                for p in node.parents
                if isinstance(p, Tensor) and type(p.array) is Tracer
            )
            twin = Node(node.op, [], map_leaves(symbol, node.kwargs), [], node.out, node.scope)
            twin.out, twin.name = None, node.name
            self.steps[node] = Step(twin, map_leaves(symbol, node.args), parents, symbol(node.out))
        if not nodes or len(self.results) == MOST_RESULTS:
            return f"it gives over {MOST_RESULTS} results that need gradients, or one from outside"
        self.results.append(Result(self, self._own_steps(nodes)))
        self.earlier.setdefault(nodes[-1], len(self.leaves) + len(self.results) - 1)
        return None

    def _own_steps(self, nodes: list[Node]) -> list[Step]:
        """The steps behind the last node, as far as the leaves and the earlier results."""
        steps: list[Step] = []
        needed: set[Any] = {nodes[-1]}
        for node in reversed(nodes):
            if node in needed:
                step = self.steps[node]
                parents = [self.earlier.get(p, p) for p in step.parents]
                needed.update(parents)
                parents = [self.steps[p].node if type(p) is Node else p for p in parents]
                steps.append(step._replace(parents=parents))
        return steps[::-1]

    def values(self) -> list[Value]:
        return list(dict.fromkeys(value for result in self.results for value in result.values))

    def close(self, inputs: list[Value], updates: Any, tracers: dict[int, Tracer]) -> str | None:
        """Note which inputs are tensors', and let go of everything else of the recorded call."""
        by_block = {block: value for value, block in self.trace.inputs.items()}
        self.inputs = inputs
        self.owners: list[Any] = [
            by_block.get(getattr(tracers.get(id(x.array)), "block", None)) for x in self.leaves
        ]
        self.owners += [RESULT] * len(self.results)
        self.is_private = [value in updates or value not in self.owners for value in inputs]
        used = {leaf for result in self.results for leaf in result.leaves}
        self.trace, self.leaves, self.steps, self.earlier = None, [], {}, {}
        if any(self.owners[i] is None or self.owners[i] in updates for i in used):
            return "it changes weights, and also gives a result that needs their gradients"
        return None

    # At each call

    def private(self, inputs: list) -> list:
        """The version counter guards a tensor's array. Any other is copied, as an op would."""
        return [x.copy() if own else x for x, own in zip(inputs, self.is_private, strict=True)]

    def save(self, program: Any, arrays: list, inputs: list, tensors: list, numbers: list) -> Saved:
        return Saved(program, inputs, program.memory_of(arrays), tensors, numbers)

    def result(self, i: int, array: np.ndarray, saved: Saved) -> Tensor:
        saved.tensors.append(self.results[i].attach(array, saved))
        return saved.tensors[-1]


class Result:
    """One differentiable result. Its op's arguments: the leaves, other inputs, and numbers."""

    def __init__(self, tape: Tape, steps: list[Step]) -> None:
        self.tape, self.steps = tape, steps
        self.leaves = list(dict.fromkeys(p for s in steps for p in s.parents if type(p) is int))
        found: list[Any] = []
        map_leaves(found.append, [[step.args, step.node.kwargs, step.out] for step in steps])
        self.held = list(dict.fromkeys(each for each in found if type(each) is Held))
        self.values = [each.value for each in self.held]
        self.ops = list({step.node.op: None for step in steps if not step.node.op.built_in})
        self.op = Fused(self.run_plainly)
        self.op.name, self.op.built_in, self.op.always_opened = tape.name, True, True
        self.backward = tape.compile(self.vjp, tape.graph)

    def attach(self, out: np.ndarray, saved: Saved) -> Tensor:
        leaves = [saved.tensors[i] for i in self.leaves]
        owned = [self.tape.owners[i] for i in self.leaves]
        others = [
            x for value, x in zip(self.tape.inputs, saved.inputs, strict=True) if value not in owned
        ]
        args = [*(x.array for x in leaves), *others, *saved.numbers]
        siblings = [x for x in saved.memory[: saved.program.output_count] if x is not out]
        parents = [x.node or x for x in leaves] + [None] * (len(args) + len(siblings) - len(leaves))
        node = Node(self.op, [*args, *siblings], {}, parents, out, scope.get())
        program, memory = saved.program, saved.memory
        node.vjp = lambda grad: self.backward(program, self.ops, _as_array(grad), args, memory)
        return Tensor(out, True, node)

    def _given(self, args: Any) -> tuple[dict[Value, Any], Any]:
        """The program's inputs, and the numbers, among the op's arguments."""
        owned = [self.tape.owners[i] for i in self.leaves]
        values = owned + [value for value in self.tape.inputs if value not in owned]
        inputs = {v: raw(x) for v, x in zip(values, args, strict=False) if v is not RESULT}
        return inputs, args[len(values) :]

    def run_plainly(self, *args: Any) -> Tensor:
        """The recorded ops, run again: for drawings, and for higher derivatives."""
        inputs, numbers = self._given(args)
        known = {v: x if x.flags.c_contiguous else layouts.span(x) for v, x in inputs.items()}
        found: list[Any] = []
        for step in self.steps:
            map_leaves(
                found.append, [a for a, p in zip(step.args, step.parents, strict=True) if p is None]
            )
        needed = [each for each in found if type(each) is Held]
        values = evaluate(self.tape.graph, [each.value for each in needed], known)
        arrays = {
            each: x if each.device == "cpu" else backend.copy_to(x, each.device)
            for each, x in zip(needed, values, strict=True)
        }
        made: dict[Any, Any] = dict(zip(self.leaves, args, strict=False))
        for node, given, parents, _ in self.steps:
            filled = [
                _filled(a, arrays, numbers) if p is None else made[p]
                for a, p in zip(given, parents, strict=True)
            ]
            token = scope.set(scope.get() + node.scope)
            try:
                made[node] = node.op(*filled, **_filled(node.kwargs, arrays, numbers))
            finally:
                scope.reset(token)
            made[node].name = node.name
        return made[self.steps[-1].node]

    def vjp(self, program: Any, users_ops: list, grad: Any, args: list, memory: list) -> list:
        """The leaves' gradients. The user's ops are passed so that what they read is guarded."""
        trace = current.get()
        leaves = [Tensor(x, True) for x in args[: len(self.leaves)]]
        if trace is None or trace.stopped:
            with enable_grad(), unfused():
                root = self.run_plainly(*leaves, *args[len(leaves) :]).node
        else:
            root = self._transplanted(trace, program, leaves, args, memory)
        grads = backpropagate(root, grad, retain=False)
        return [grads[leaf] for leaf in leaves]

    def _transplanted(
        self, trace: Trace, program: Any, leaves: list, args: list, memory: list
    ) -> Node:
        """The recorded nodes, holding stand-ins of a new trace. No forward pass is run."""
        inputs, numbers = self._given(args)
        new = {value: x.block.value for value, x in inputs.items()}
        for value, (i, layout) in program.stored().items():
            new[value] = trace.graph.view(trace.lift(memory[i]), layout)
        substitute(trace.graph, self.values, {}, new)
        arrays = {each: trace.new(new[each.value], device=each.device) for each in self.held}
        made: dict[Any, Any] = dict(zip(self.leaves, leaves, strict=True))
        for node, given, parents, out in self.steps:
            filled, kwargs = _filled([given, node.kwargs], arrays, numbers)
            made[node] = Node(
                node.op, filled, kwargs, [made.get(p) for p in parents], arrays[out], ()
            )
        return made[self.steps[-1].node]


def _as_array(grad: Any) -> Any:
    return grad if backend.is_array(grad) else np.asarray(grad)


def _filled(tree: Any, arrays: dict, numbers: Any) -> Any:
    def fill(arg: Any) -> Any:
        return (
            arrays[arg] if type(arg) is Held else numbers[arg.index] if type(arg) is Hole else arg
        )

    return map_leaves(fill, tree)
