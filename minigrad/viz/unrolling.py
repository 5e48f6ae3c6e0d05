"""A recurrent layer is one fused call for a whole sequence. To draw it, run it a step at a time.

The lookups before the layer and the losses after it are split up too, so that each token gets a
column. The copy computes the same function, so its gradients are the original's.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minigrad.core.graph import Node
from minigrad.core.modes import observe
from minigrad.core.tensors import Tensor
from minigrad.nn import Parameter
from minigrad.ops.shapes import stack
from minigrad.viz.formulas import argument, index_of, is_activation, is_loss, picks_one
from minigrad.viz.naming import subscript
from minigrad.viz.replay import Replay

MOST_STEPS = 2000  # a longer sequence stays one call
TILDE = "\N{COMBINING TILDE}"  # marks a candidate state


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


class Unrolled(Replay):
    """Also gives the `places` of the steps' nodes, and the `hidden` ones that only join them."""

    def __init__(self, original: Tensor, opened: Collection[str] = ()) -> None:
        self.places: dict[Any, Place] = {}
        self.hidden: set[Node] = set()
        self.steps: dict[Any, list[Tensor]] = {}  # (batch, channels) for each time
        self.loops: dict[Node, Loop] = {}
        self.states: dict[Node, list[list[Tensor]]] = {}  # of a cell with several, as h and c
        self.gates: dict[Tensor, list[Tensor]] = {}  # the parts of stacked weights, if opened
        super().__init__(original, opened)

    def copy_all(self, nodes: list[Node]) -> None:
        """First choose the calls to split: the cells, and the stepwise ops on either side."""
        calls = Counter(node.parents[-3] for node in nodes if node.op.traits.cell)  # by their W
        for node in nodes:
            source, steps = _sequence_read(node), node.shape[-2] if node.op.traits.cell else 0
            # A layer that is called for one step at a time is already in a loop, the caller's.
            if 1 < steps <= MOST_STEPS or (steps == 1 and calls[node.parents[-3]] == 1):
                feeders = [node]
                while (x := _sequence_read(feeders[-1])) not in self.loops and _is_stepwise(x):
                    feeders.append(x)
                self.loops |= dict.fromkeys(feeders, self.loops.get(x) or Loop(steps))
            elif source in self.loops and (_is_stepwise(node) or _picks_state(node)):
                self.loops[node] = self.loops[source]
        super().copy_all(nodes)

    def copy(self, node: Node) -> None:
        source = node.parents[0]
        if node not in self.loops:
            match index_of(node):
                case (slice(start=None, stop=None, step=None), int(t)) if source in self.steps:
                    self.keep(node, self.steps[source][t])  # x[:, t]
                case (_, times) if source in self.steps and _picks_steps(node):
                    self.keep(node, stack([self.steps[source][t] for t in times[0].tolist()], 1))
                case _:
                    super().copy(node)
        elif node.op.traits.cell:
            self._unroll_cell(node)
        elif _picks_state(node):
            self.steps[node] = self.states[source][index_of(node)[0]]
        else:
            self._unroll_stepwise(node)
        if node not in self.copies:  # an op that is not split may need the whole sequence
            states = self.states.get(node)
            parts = [self._stacked(each, 1) for each in states or [self.steps[node]]]
            self.keep(node, self._stacked(parts, 0) if states else parts[0])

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
        if not x.requires_grad and node.op.traits.cell:
            xs = [Tensor(each.array, True) for each in xs]
        for t, each in enumerate(xs):
            is_input = each.node is None and node.op.traits.cell
            each.name = f"{x.name or 'x'}{subscript(t + 1)}" if is_input else None
            self.places[each.node or each] = Place(loop, t, (node, "input"))
        return xs

    def _unroll_stepwise(self, node: Node) -> None:
        count, timed = self.loops[node].count, _timed(node)
        columns = [
            self._at_each_time(node, i) if i in timed else [self.argument(node, i)] * count
            for i in range(len(node.args))
        ]
        run = node.op.forward if node.op.name in self.opened else node.op
        results, name = [], node.name or ("loss" if is_loss(node) else "")
        for t, args in enumerate(zip(*columns, strict=True)):
            with self._step(node, t):
                results.append(run(*args, **node.kwargs))
            results[-1].name = name + subscript(t + 1) if name else results[-1].name
        if is_loss(node) and not node.shape:
            losses, mean = self._stacked(results, 0), argument(node, "reduction") == "mean"
            self.keep(node, losses.mean() if mean else losses.sum())
        else:
            self.steps[node] = results

    def _unroll_cell(self, node: Node) -> None:
        cell, letters = node.op.traits.cell, node.op.names[1:-3]
        opened = node.op.name in self.opened
        *state, W, U, b = (self.argument(node, i) for i in range(1, len(node.args)))
        for i, letter in enumerate(letters):
            if node.parents[1 + i] is None:
                state[i] = state[i].detach().named(letter + subscript(0))
        weights = [self._by_gate(w, cell.gates) if opened else w for w in (W, U, b)]
        states = []
        for t, x in enumerate(self._at_each_time(node, 0)):
            if x.node is not None and x.node.name is None:
                x.name = f"x{subscript(t + 1)}"
            names = [letter + subscript(t + 1) for letter in letters]
            with self._step(node, t) as made:
                if opened:
                    state = cell.equations(x, *state, *weights)
                else:
                    out = cell.op(x, *state, *weights).named(", ".join(names))
                    state = list(out) if len(names) > 1 else [out]
            for gate, letter in zip(filter(is_activation, made), cell.gates, strict=False):
                gate.name = letter + TILDE * (letter == cell.gates[-1]) + subscript(t + 1)
            self.hidden.update(filter(index_of, made))  # h and c, picked from their stack
            states.append([each.named(name) for each, name in zip(state, names, strict=True)])
        if len(letters) > 1:
            self.states[node] = [list(each) for each in zip(*states, strict=True)]
        else:
            self.steps[node] = [h for (h,) in states]

    def _by_gate(self, W: Any, gates: str) -> Any:
        """Stacked weights as the equations have them: W as W_z, W_r and W_h."""
        if not gates or W is None or W.node is not None or not W.requires_grad:
            return W
        parts = zip(W.detach(), gates, strict=True)
        return self.gates.setdefault(W, [Parameter(w, f"{W.name or 'W'}_{g}") for w, g in parts])


def _timed(node: Node) -> list[int]:
    """The positions of the arguments that can be split along time."""
    return [0] if is_activation(node) else list(map(node.op.names.index, node.op.traits.stepwise))


def _sequence_read(node: Node) -> Any:
    return node.parents[min(_timed(node), default=0)]


def _is_stepwise(node: Any) -> bool:
    """Whether this call treats each (batch, time) on its own, so that it can be split."""
    if type(node) is not Node or not (timed := _timed(node)):
        return False
    x = node.args[min(timed)] if _sequence_read(node) is None else _sequence_read(node)
    if is_loss(node):
        return len(x.shape) == 3
    along_channels = argument(node, "axis") in (None, -1, 2)
    return len(node.shape) == 3 and x.shape[:2] == node.shape[:2] and along_channels


def _picks_state(node: Node) -> bool:
    """Whether this is out[0] or out[1] of an LSTM."""
    return picks_one(node) and len(node.shape) == 3


def _picks_steps(node: Node) -> bool:
    """Whether this is x[rows, times] of a single sequence, with times (1, count)."""
    ndims = [getattr(part, "ndim", 0) for part in index_of(node)]
    one_row = node.parents[0].shape[0] == node.shape[0] == 1
    return ndims == [2, 2] and one_row and node.shape[:2] == index_of(node)[1].shape
