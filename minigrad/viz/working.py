"""The forward pass and the chain rule for one op, as lines of expressions that are equal."""

import re
from collections.abc import Iterator
from typing import Any

from minigrad.core.graph import Node
from minigrad.viz.expressions import index_text, listed
from minigrad.viz.formulas import argument_names, formula_for, is_local, split_where
from minigrad.viz.measuring import Measures, Numbers
from minigrad.viz.naming import Names
from minigrad.viz.notation import Bracketed, Plain


class Working:
    """`names` are in the notation already. A constant is written in, unless (node, i) has one."""

    def __init__(self, root: Any, names: Names, measures: Measures, notation: Plain) -> None:
        self.root, self.names, self.measures, self.notation = root, names, measures, notation

    def d(self, vertex: Any, of: Any = None) -> str:
        """∂of/∂vertex, by default of the result."""
        of = self.root if of is None else of
        return self.notation.derivative(self.names[of], self.names[vertex])

    def filled(self, formula: str, node: Node, numeric: bool = False) -> str:
        """The formula with this call's names in it, or its numbers."""
        names, needed = argument_names(node), set(re.findall(r"\w+", formula))
        words = {name: self._argument(node, i, numeric) for i, name in enumerate(node.op.names)}
        # The formula's own letters give way to the names of tensors, and W_z is a part of W.
        own = {word: word + "'" for word in needed & set(words.values()) if word.isalpha()}
        own |= {w: words[w[0]] + w[1:] for w in needed if w[1:-1] == "_" and w[0] in words}
        if node.op.rest in needed:
            rest = range(len(node.op.names), len(names))
            words[names[-1]] = listed([self._argument(node, i, numeric) for i in rest])
        own |= {"y": self._vertex(node, numeric), "g": Bracketed(f"({self.d(node)})")}
        return self.notation.formula(formula, own | words)

    def factor(self, numbers: Numbers) -> str:
        text = self.notation.numbers(numbers)
        return Bracketed(f"({text})") if text.startswith("-") else text

    def _vertex(self, key: Any, numeric: bool) -> str:
        named = key in self.names and not numeric
        return self.names[key] if named else self.factor(self.measures.values[key])

    def _argument(self, node: Node, i: int, numeric: bool) -> str:
        key, arg = (node, i) if node.parents[i] is None else node.parents[i], node.args[i]
        if key in self.names or key in self.measures.values:
            return self._vertex(key, numeric)
        is_index = argument_names(node)[i] == "index" and type(arg) is tuple
        return self.notation.words(index_text(arg) if is_index else str(arg))

    def definitions(self, formulas: Any, node: Node) -> Iterator[list[str]]:
        """A line for each different "where" clause of these formulas."""
        for clause in filter(None, dict.fromkeys(split_where(each)[1] for each in formulas)):
            yield [self.filled(side, node) for side in clause.split(" = ", 1)]

    def chain_rule(self, node: Node, i: int) -> list[str]:
        """One input's gradient in symbols and, if it is a plain product, in numbers."""
        formula = formula_for(node).backward.get(argument_names(node)[i])
        times = self.notation.formula(" · ", {})
        if formula is not None and not is_local(formula):
            return [self.filled(split_where(formula)[0], node)]
        local = self.d(node.parents[i], node) if formula is None else self.filled(formula, node)
        local = f"({local})" if formula and re.search(r"^−| [−+] ", formula) else local
        symbols = self.d(node) + times + local
        if formula is not None and node.parents[i].shape != node.shape:  # it was broadcast
            return [self.notation.formula("Σ ", {}) + symbols]
        derivative = self.measures.local.get((node, i))
        if derivative is None or derivative.values is None:
            return [symbols]
        return [symbols, times.join(map(self.factor, [self.measures.gradients[node], derivative]))]
