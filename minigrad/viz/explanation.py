"""`explain`: a small graph's chain rule, written out step by step with its numbers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from minigrad import backend
from minigrad.core.graph import GraphError, Node
from minigrad.core.tensors import Tensor
from minigrad.viz.formulas import argument_names, formula_for, is_local, split_where
from minigrad.viz.measuring import Measures, Numbers, local_derivatives
from minigrad.viz.notation import Bracketed, Latex, Plain
from minigrad.viz.replay import Replay, nodes_behind, to_open
from minigrad.viz.titles import distinct_names, index_text, leaves_of

MOST_OPS = 200


class Explanation(str):
    """A string that shows itself as it is at a prompt, and as mathematics in a notebook."""

    markdown: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_markdown_(self) -> str:
        return self.markdown


def explain(
    tensor: Tensor, format: str = "text", *, opened: bool | str | Collection[str] = False
) -> Explanation:
    """The forward pass and the chain rule, with the numbers, as "text" or "markdown" with LaTeX.

    `opened` writes fused ops out as their definitions. Nothing in the graph is changed.
    """
    names = to_open("explain", tensor, opened)
    if format not in ("text", "markdown"):
        raise ValueError(f'explain: the format is "text" or "markdown", not {format!r}')
    if not tensor.requires_grad:
        raise GraphError(
            "explain: this tensor depends on none made with requires_grad=True, "
            "or was computed under no_grad()"
        )
    _refuse_if_long(tensor)
    replay = Replay(tensor, names)
    _refuse_if_long(replay.root)
    arrays = any(node.shape for node in nodes_behind(replay.root))
    text, markdown = (_Working(replay, notation).written() for notation in (Plain(), Latex(arrays)))
    explanation = Explanation(text if format == "text" else markdown)
    explanation.markdown = markdown
    return explanation


def _refuse_if_long(tensor: Tensor) -> None:
    if (count := len(nodes_behind(tensor))) > MOST_OPS:
        raise ValueError(
            f"explain writes out at most {MOST_OPS} ops, and this graph has {count:,}. "
            "mg.draw shows a graph of any size"
        )


class _Working:
    """The lines of an explanation. Each is a list of expressions that are equal."""

    def __init__(self, replay: Replay, notation: Plain) -> None:
        self.notation = notation
        self.root = replay.root.node or replay.root
        self.nodes = nodes_behind(replay.root)
        self.leaves = leaves_of(self.nodes, self.root)
        self.measures = Measures(replay, [*self.leaves, *self.nodes])
        if self.measures.missing:
            advice = "" if replay.known else ". Run the forward pass again, and explain that"
            raise GraphError(f"explain: {self.measures.missing}{advice}")
        self.names = {
            v: notation.name(name) for v, name in distinct_names(self.nodes, self.root).items()
        }

    def written(self) -> str:
        show, values = self.notation.numbers, self.measures.values
        gradients = self.measures.gradients
        given = [[self.names[leaf], show(values[leaf])] for leaf in self.leaves]
        forward = [line for node in self.nodes for line in self._forward(node)]
        results = [
            [self._d(leaf), show(gradients[leaf])] for leaf in self.leaves if leaf in gradients
        ]
        summed = ", for the sum of the result" if self.root.shape not in ((), (1,)) else ""
        sections = {
            "Given": given,
            "Forward": forward,
            f"Backward{summed}": list(self._backward()),
            "Gradients": results,
        }
        return "\n\n".join(
            self.notation.section(heading, lines) for heading, lines in sections.items() if lines
        )

    def _d(self, vertex: Any, of: Any = None) -> str:
        """∂of/∂vertex, by default of the result."""
        return self.notation.derivative(
            self.names[self.root if of is None else of], self.names[vertex]
        )

    def _filled(self, formula: str, node: Node, numeric: bool = False) -> str:
        """The formula with this call's names in it, or its numbers."""
        texts = defaultdict(list)
        for i, name in enumerate(argument_names(node)):
            texts[name].append(self._argument(node, i, numeric))
        # Joining a single text would lose its type, which may be Bracketed.
        words = {name: ", ".join(ts) if len(ts) > 1 else ts[0] for name, ts in texts.items()}
        words = {"y": self._vertex(node, numeric), "g": Bracketed(f"({self._d(node)})")} | words
        return self.notation.formula(formula, words)

    def _vertex(self, vertex: Any, numeric: bool) -> str:
        return self._factor(self.measures.values[vertex]) if numeric else self.names[vertex]

    def _factor(self, numbers: Numbers) -> str:
        text = self.notation.numbers(numbers)
        return Bracketed(f"({text})") if text.startswith("-") else text

    def _argument(self, node: Node, i: int, numeric: bool) -> str:
        arg = node.args[i]
        if node.parents[i] is not None:
            return self._vertex(node.parents[i], numeric)
        if backend.is_array(arg) or type(arg) in (int, float):
            return self._factor(Numbers.of(arg))
        is_index = argument_names(node)[i] == "index" and type(arg) is tuple
        return self.notation.words(index_text(arg) if is_index else str(arg))

    def _defining(self, clause: str, node: Node) -> Iterator[list[str]]:
        """The line for a formula's "where" clause, if it has one."""
        if clause:
            yield [self._filled(side, node) for side in clause.split(" = ", 1)]

    def _forward(self, node: Node) -> Iterator[list[str]]:
        formula, where = split_where(formula_for(node).forward)
        yield from self._defining(where, node)
        line = [self.names[node], self._filled(formula, node)]
        if not where and all(not getattr(arg, "shape", ()) for arg in node.args):
            line.append(self._filled(formula, node, numeric=True))
        yield [*line, self.notation.numbers(self.measures.values[node])]

    def _backward(self) -> Iterator[list[str]]:
        """A line for each input gradient. Where a tensor gets several, a line adds them up."""
        show, gradients = self.notation.numbers, self.measures.gradients
        uses = Counter(parent for node in self.nodes for parent in node.parents)
        arrived: dict[Any, list[str]] = defaultdict(list)
        yield [self._d(self.root), show(gradients[self.root])]
        for node in reversed(self.nodes):
            formulas = formula_for(node).backward.values()
            for clause in dict.fromkeys(split_where(formula)[1] for formula in formulas):
                yield from self._defining(clause, node)
            for i, grad in enumerate(self.measures.input_gradients.get(node, [])):
                if grad is None:
                    continue
                parent = node.parents[i]
                left = self._d(parent)
                if uses[parent] > 1:
                    left += self.notation.words(" via ") + self.names[node]
                yield [left, *self._chain_rule(node, i, grad)]
                arrived[parent].append(self._factor(grad))
                if len(arrived[parent]) == uses[parent] > 1:
                    terms = [" + ".join(arrived[parent])] if grad.values is not None else []
                    yield [self._d(parent), *terms, show(gradients[parent])]

    def _chain_rule(self, node: Node, i: int, grad: Numbers) -> list[str]:
        formula = formula_for(node).backward.get(argument_names(node)[i])
        times, result = self.notation.formula(" · ", {}), self.notation.numbers(grad)
        if formula is not None and not is_local(formula):
            return [self._filled(split_where(formula)[0], node), result]
        local = self._d(node.parents[i], node) if formula is None else self._filled(formula, node)
        local = f"({local})" if formula and re.search(r"^−| [−+] ", formula) else local
        symbols = self._d(node) + times + local
        if formula is not None and grad.shape != node.shape:  # it was broadcast
            return [self.notation.formula("Σ ", {}) + symbols, result]
        if (
            formula is None and math.prod(node.shape) > 1
        ):  # a user's op, which may not be elementwise
            return [symbols, result]
        factors = [self.measures.gradients[node], local_derivatives(node)[i]]
        if any(factor is None or factor.values is None for factor in factors):
            return [symbols, result]
        return [symbols, times.join(self._factor(f) for f in factors if f is not None), result]
