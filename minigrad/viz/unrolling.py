"""A recurrent layer is one fused call for a whole sequence. To draw it, run it a step at a time.

The lookups before the layer and the losses after it are split up too, so that each token gets a
column. The copy computes the same function, so its gradients are the original's.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minigrad.core.graph import Node
from minigrad.core.modes import observe
from minigrad.core.tensors import Tensor
from minigrad.nn import Parameter
from minigrad.ops.shapes import stack
from minigrad.viz.formulas import LOSSES, reduction_of
from minigrad.viz.replay import Replay

MOST_STEPS = 2000  # a longer sequence stays one call

# Each cell's stacked weights, and what its nonlinearities compute, in the definition's order.
GATES = {"rnn": "", "gru": "zrh", "lstm": "ifoc"}
ACTIVATIONS = {"rnn": ["h"], "gru": ["z", "r", "h̃"], "lstm": ["i", "f", "o", "g"]}
STATES = {"rnn": "h", "gru": "h", "lstm": "hc"}

# Ops that treat each position on its own, and which of their arguments may run along time.
STEPWISE: dict[str, tuple[int, ...]] = {
    "embedding": (1,),
    "dropout": (0, 1),
    "cross_entropy": (0, 1),
    **dict.fromkeys(["affine", "tanh", "sigmoid", "relu", "softmax", "layer_norm"], (0,)),
}
DIGITS = "0123456789₀₁₂₃₄₅₆₇₈₉"


@dataclass(eq=False)
class Loop:
    """Steps that repeat."""

    count: int
    tokens: list[str] = field(default_factory=list)


class Place(NamedTuple):
    loop: Loop
    step: int
    row: Any  # the same for the matching op of every step

    @property
    def column(self) -> tuple[Loop, int]:
        return self.loop, self.step

    @property
    def by_hand(self) -> bool:
        """A row is (loop, k) in a hand-written loop, and (fused call, k) in an unrolled one."""
        return type(self.row[0]) is Loop


def subscript(n: int) -> str:
    return str(n).translate(str.maketrans(DIGITS[:10], DIGITS[10:]))


def is_cell(node: Node) -> bool:
    return node.op.built_in and node.op.name in GATES


class Unrolled(Replay):
    """Also gives the `places` of the steps' nodes, and the `hidden` ones that only join them."""

    def __init__(self, original: Tensor, opened: Collection[str] = ()) -> None:
        self.places: dict[Any, Place] = {}
        self.hidden: set[Node] = set()
        self.steps: dict[Any, list[Tensor]] = {}  # (batch, channels) for each time
        self.loops: dict[Node, Loop] = {}
        self.lstm_states: dict[Node, list[list[Tensor]]] = {}
        super().__init__(original, opened)

    def copy_all(self, nodes: list[Node]) -> None:
        """First choose the calls to split: the cells, and the stepwise ops on either side."""
        for node in nodes:
            source = node.parents[0]  # the x that it reads
            if is_cell(node) and node.shape[-2] <= MOST_STEPS:
                feeders = [node]
                while (x := feeders[-1].parents[0]) not in self.loops and _is_stepwise(x):
                    feeders.append(x)
                self.loops |= dict.fromkeys(feeders, self.loops.get(x) or Loop(node.shape[-2]))
            elif source in self.loops and (_is_stepwise(node) or _picks_state(node, source)):
                self.loops[node] = self.loops[source]
        super().copy_all(nodes)

    def copy(self, node: Node) -> None:
        source = node.parents[0]
        if node not in self.loops:
            if source in self.steps and (t := _time_picked(node)) is not None:
                self.keep(node, self.steps[source][t])
            else:
                super().copy(node)
        elif is_cell(node):
            self._unroll_cell(node)
        elif source in self.lstm_states:
            self.steps[node] = self.lstm_states[source][node.args[1][0]]
        else:
            self._unroll_stepwise(node)

    def tensor_for(self, vertex: Any) -> Tensor:
        """An op that was not split needs the whole sequence again."""
        if vertex in self.loops and vertex not in self.copies:
            states = self.lstm_states.get(vertex)
            parts = [self._stacked(each, 1) for each in states or [self.steps[vertex]]]
            self.keep(vertex, self._stacked(parts, 0) if states else parts[0])
        return super().tensor_for(vertex)

    def _stacked(self, tensors: list[Tensor], axis: int) -> Tensor:
        whole = stack(tensors, axis)
        self.hidden.add(whole.node)
        return whole

    @contextmanager
    def _step(self, node: Node, t: int) -> Iterator[list[Node]]:
        """Note the place of each node that is made inside."""
        made: list[Node] = []
        with observe(lambda event: made.append(event.node) if event.node else None):
            yield made
        self.places |= {each: Place(self.loops[node], t, (node, k)) for k, each in enumerate(made)}

    def _at_each_time(self, node: Node, i: int) -> list[Any]:
        parent, loop = node.parents[i], self.loops[node]
        if parent in self.steps:
            return self.steps[parent]
        x = self.argument(node, i)
        if not isinstance(x, Tensor):
            return [x] * loop.count
        xs = [x[:, t % x.shape[1]] for t in range(loop.count)]  # a locked dropout mask has one time
        if not x.requires_grad and is_cell(node):
            xs = [Tensor(each.array, True) for each in xs]
        for t, each in enumerate(xs):
            is_input = each.node is None and is_cell(node)
            each.name = f"{x.name or 'x'}{subscript(t + 1)}" if is_input else None
            self.places[each.node or each] = Place(loop, t, (node, "input"))
        return xs

    def _unroll_stepwise(self, node: Node) -> None:
        count, timed = self.loops[node].count, STEPWISE[node.op.name]
        columns = [
            self._at_each_time(node, i) if i in timed else [self.argument(node, i)] * count
            for i in range(len(node.args))
        ]
        run = node.op.forward if node.op.name in self.opened else node.op
        results = []
        for t, args in enumerate(zip(*columns, strict=True)):
            with self._step(node, t):
                results.append(run(*args, **node.kwargs))
        if node.op.name in LOSSES and not node.shape:
            losses = self._stacked(results, 0)
            self.keep(node, losses.mean() if reduction_of(node) == "mean" else losses.sum())
        else:
            self.steps[node] = results

    def _unroll_cell(self, node: Node) -> None:
        name = node.op.name
        *state, W, U, b = (self.argument(node, i) for i in range(1, len(node.args)))
        for i, letter in enumerate(STATES[name]):
            if node.parents[1 + i] is None:
                state[i] = state[i].detach().named(letter + subscript(0))
        weights = [_by_gate(w, GATES[name]) if name in self.opened else w for w in (W, U, b)]
        step, states = _single_step(node.op), []
        for t, x in enumerate(self._at_each_time(node, 0)):
            if x.node is not None and x.node.name is None:
                x.name = f"x{subscript(t + 1)}"
            with self._step(node, t) as made:
                if name in self.opened:
                    state = _unstacked(node.op.forward(x[:, None], *state, *weights))
                    gates = (each for each in made if each.op.name in ("sigmoid", "tanh"))
                    for gate, letter in zip(gates, ACTIVATIONS[name], strict=False):
                        gate.name = letter
                else:
                    out = step(x, *state, *weights)
                    state = [out] if name != "lstm" else [out[0], out[1]]
                    out.name = ", ".join(letter + subscript(t + 1) for letter in STATES[name])
            for each, letter in zip(state, STATES[name], strict=True):
                each.name = letter + subscript(t + 1)
            for each in made:
                if each.op.name == "getitem":  # x with and without its axis of time, or h or c
                    each.name = each.name or x.name
                    self.hidden.add(each)
            states.append(state)
        if name == "lstm":
            self.lstm_states[node] = [list(each) for each in zip(*states, strict=True)]
        else:
            self.steps[node] = [h for (h,) in states]


def _is_stepwise(node: Any) -> bool:
    if type(node) is not Node or not node.op.built_in or node.op.name not in STEPWISE:
        return False
    if node.op.name in LOSSES:
        return True
    along_time = node.op.name == "softmax" and node.args[1] not in (-1, 2)
    flat_table = node.op.name == "embedding" and len(node.parents[0].shape) != 2
    return len(node.shape) == 3 and not along_time and not flat_table


def _picks_state(node: Node, source: Node) -> bool:
    """Whether this is out[0] or out[1] of an LSTM."""
    is_pick = node.op.name == "getitem" and [type(part) for part in node.args[1]] == [int]
    return is_pick and source.op.name == "lstm"


def _time_picked(node: Node) -> int | None:
    """t, if this is x[:, t]."""
    match node.args[1] if node.op.name == "getitem" else None:
        case (slice(start=None, stop=None, step=None), int(t)):
            return t
    return None


def _single_step(cell: Any) -> Any:
    """The cell's op for x (batch, n), with no axis of time in it or in the result."""

    step = object.__new__(type(cell))  # not copy.copy: the copy of an op is the op itself
    vars(step).update(vars(cell))
    step.plainly = lambda x, *rest: cell.plainly(x[:, None], *rest)[..., 0, :]
    return step


class _Gates(list):
    """Each gate's weights, which together pass for the stack of them."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self[0].shape)


def _by_gate(weights: Any, gates: str) -> Any:
    """Stacked weights as the equations have them: W as W_z, W_r and W_h."""
    if not gates or weights is None or weights.node is not None or not weights.requires_grad:
        return weights
    parts = [Parameter(weights.detach()[i]) for i in range(len(gates))]
    return _Gates(p.named(f"{weights.name or 'W'}_{g}") for p, g in zip(parts, gates, strict=True))


def _unstacked(x: Tensor) -> list[Tensor]:
    """What a definition stacked to make its result."""
    node: Any = x.node
    if node.op.name != "stack":
        return [x]
    return [part for p in node.parents for part in _unstacked(Tensor(p.out, True, p))]
