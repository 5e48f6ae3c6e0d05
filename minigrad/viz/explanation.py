"""`explain`: a small graph's chain rule, written out step by step with its numbers."""

from collections.abc import Collection, Iterator

from minigrad.core.graph import GraphError
from minigrad.core.tensors import Tensor
from minigrad.viz.formulas import formula_for, split_where
from minigrad.viz.measuring import Measures
from minigrad.viz.naming import distinct_names, parameter_paths
from minigrad.viz.notation import Latex, Plain
from minigrad.viz.replay import Replay, nodes_behind, to_open
from minigrad.viz.working import Working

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
    measures = Measures(replay)
    if measures.missing:
        advice = "" if replay.known else ". Run the forward pass again, and explain that"
        raise GraphError(f"explain: {measures.missing}{advice}")
    notations = Plain(), Latex(arrays=any(node.shape for node in replay.nodes))
    text, markdown = (_written(replay, measures, notation) for notation in notations)
    explanation = Explanation(text if format == "text" else markdown)
    explanation.markdown = markdown
    return explanation


def _refuse_if_long(tensor: Tensor) -> None:
    if (count := len(nodes_behind(tensor))) > MOST_OPS:
        raise ValueError(
            f"explain writes out at most {MOST_OPS} ops, and this graph has {count:,}. "
            "mg.draw shows a graph of any size"
        )


def _written(replay: Replay, measures: Measures, notation: Plain) -> str:
    rows = [[vertex] for vertex in [*replay.leaves, *replay.nodes]]
    given = distinct_names(rows, replay.end, parameter_paths(replay.nodes))
    names = {vertex: notation.name(name) for vertex, name in given.items()}
    working, show = Working(replay.end, names, measures, notation), notation.numbers
    learnt = [leaf for leaf in replay.leaves if leaf in measures.gradients]
    summed = ", for the sum of the result" if replay.root.shape not in ((), (1,)) else ""
    sections = {
        "Given": [[names[leaf], show(measures.values[leaf])] for leaf in replay.leaves],
        "Forward": list(_forward(replay, working)),
        f"Backward{summed}": list(_backward(replay, working)),
        "Gradients": [[working.d(leaf), show(measures.gradients[leaf])] for leaf in learnt],
    }
    return "\n\n".join(notation.section(*section) for section in sections.items() if section[1])


def _forward(replay: Replay, working: Working) -> Iterator[list[str]]:
    for node in replay.nodes:
        yield from working.definitions([formula_for(node).forward], node)
        formula, where = split_where(formula_for(node).forward)
        line = [working.names[node], working.filled(formula, node)]
        if not where and all(not getattr(arg, "shape", ()) for arg in node.args):
            line.append(working.filled(formula, node, numeric=True))
        yield [*line, working.notation.numbers(working.measures.values[node])]


def _backward(replay: Replay, working: Working) -> Iterator[list[str]]:
    """A line for each input gradient. Where a tensor gets several, a line adds them up."""
    show, measures = working.notation.numbers, working.measures
    yield [working.d(replay.end), show(measures.gradients[replay.end])]
    for node in reversed(replay.nodes):
        yield from working.definitions(formula_for(node).backward.values(), node)
        for sent in measures.sent[node]:
            parent = node.parents[sent.position]
            terms, total = measures.received[parent], measures.gradients[parent]
            via = working.notation.words(" via ") + working.names[node] if terms[1:] else ""
            result = [show(sent.gradient)] if sent.gradient else []
            yield [working.d(parent) + via, *working.chain_rule(node, sent.position), *result]
            if via and sent is terms[-1]:
                added = " + ".join(working.factor(t.gradient) for t in terms if t.gradient)
                yield [working.d(parent), *([] if total.values is None else [added]), show(total)]
