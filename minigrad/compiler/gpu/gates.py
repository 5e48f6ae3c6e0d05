"""A rewrite that halves a recurrent layer's launches. On the CPU it gains nothing."""

import itertools
import operator
from collections import Counter, defaultdict

import numpy as np

from minigrad.compiler.ir import Value
from minigrad.compiler.simplify import Survey


def join_gates(survey: Survey) -> dict[Value, Value]:
    """A step of a loop makes one product for all its gates, with their weights side by side.

    Forward, h @ U_z and h @ U_r are columns of h @ [U_z U_r]. Backward, the sum of g_z @ U_zᵀ and
    g_r @ U_rᵀ is [g_z g_r] @ [U_z U_r]ᵀ.
    """
    gates = _products_with_weights(survey)
    instead = _side_by_side(survey, gates)
    alone = {each for each in gates if survey.uses[each] == 1 and each not in instead}
    return instead | _summed(survey, alone)


def _products_with_weights(survey: Survey) -> list[Value]:
    """Those whose right operand waits for no product, and so can be joined before the loop."""
    late, found = set[Value](), []
    for value in survey.order:
        if value.op == "matmul" and len(value.shape) == 2 and value.args[1] not in late:
            found.append(value)
        if value.op == "matmul" or not late.isdisjoint(value.args):
            late.add(value)
    return found


def _side_by_side(survey: Survey, gates: list[Value]) -> dict[Value, Value]:
    graph, by_input, instead = survey.graph, defaultdict(list), {}
    for product in gates:
        by_input[product.args[0]].append(product)
    for h, products in _repeated(by_input):
        whole = graph.matmul(h, graph.concatenate([each.args[1] for each in products], 1))
        ends = itertools.accumulate(each.shape[1] for each in products)
        for each, end in zip(products, ends, strict=True):
            columns = np.s_[:, end - each.shape[1] : end]
            instead[each] = graph.rearranged(whole, operator.itemgetter(columns))
    return instead


def _summed(survey: Survey, gates: set[Value]) -> dict[Value, Value]:
    graph, sums, instead = survey.graph, dict(survey.sums()), {}
    by_sum = {
        v: [t for t in terms if t in gates and t.shape == v.shape] for v, terms in sums.items()
    }
    for value, products in _repeated(by_sum):
        g, UT = (graph.concatenate([each.args[i] for each in products], 1 - i) for i in range(2))
        others = [term for term in sums[value] if term not in products]
        instead[value] = survey.total([graph.matmul(g, UT), *others])
    return instead


def _repeated(groups: dict[Value, list[Value]]) -> list[tuple[Value, list[Value]]]:
    """The groups of several products whose right operands come together again and again."""
    groups = {
        key: sorted(group, key=lambda each: each.args[1].order) for key, group in groups.items()
    }
    weights = {key: tuple(each.args[1] for each in group) for key, group in groups.items()}
    counts = Counter(weights.values())
    return [(key, groups[key]) for key, own in weights.items() if len(own) > 1 and counts[own] > 2]
