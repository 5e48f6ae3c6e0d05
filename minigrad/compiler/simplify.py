"""Rewrites of the whole graph. Each holds for any program, and changes results only by rounding."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad.compiler import layouts, lookups
from minigrad.compiler.ir import Graph, Value, ancestors, substitute


def simplify(graph: Graph, roots: Sequence[Value], last: Callable) -> dict[Value, Value]:
    """The simplified form of the roots, and of every other value that is still computed.

    The last rewrite is the back end's own.
    """
    new = {value: value for value in ancestors(roots)}
    survey = None
    for rewrite in (_batch_loops, _add_wholes, _restack, _multiply_tables, last):
        now = [new[root] for root in roots]
        survey = survey or Survey(graph, now)
        if instead := rewrite(survey):
            changed, survey = substitute(graph, now, instead, {}), None
            new = {old: changed[value] for old, value in new.items() if value in changed}
    return new


class Survey:
    """A graph's values in order, and how they are used."""

    def __init__(self, graph: Graph, roots: Sequence[Value]) -> None:
        self.graph, self.order = graph, ancestors(roots)
        self.uses = Counter([*roots, *(arg for value in self.order for arg in value.args)])
        self.stacked: dict[frozenset, list[Value]] = {}

    def sums(self) -> Iterator[tuple[Value, list[Value]]]:
        """Each whole sum, with its terms: a + b + c, unless a + b is needed by itself too."""
        inner: set[Value] = set()
        for value in reversed(self.order):
            if value.op == "add" and value.dtype.kind == "f" and value not in inner:
                terms, waiting = [], list(value.args)
                while waiting:
                    term = waiting.pop()
                    if term.op == "add" and self.uses[term] == 1 and term.shape == value.shape:
                        inner.add(term)
                        waiting += term.args
                    else:
                        terms.append(term)
                yield value, terms[::-1]

    def total(self, terms: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self.graph.map, "add", terms[0].dtype), terms)

    def in_order(self, parts: Sequence[Value]) -> list[Value]:
        """The order in which these are stacked. If it is always the same, so is the stack."""
        return self.stacked.setdefault(frozenset(Counter(parts).items()), list(parts))

    def rows(self, parts: Sequence[Value]) -> Value:
        """All the rows of the parts, as one matrix."""
        stack = self.graph.stack(parts, 0)
        return self.graph.reshape(stack, (math.prod(stack.shape[:-1]), stack.shape[-1]))


def _batch_loops(survey: Survey) -> dict[Value, Value]:
    """A loop over time makes many small products. Those that needn't wait become one large one."""
    instead = {}
    for value, terms in survey.sums():
        if len(terms) > 2:
            merged = _merge_bias_gradients(survey, _merge_weight_gradients(survey, terms))
            if len(merged) < len(terms):
                instead[value] = survey.graph.broadcast(survey.total(merged), value.shape)
    return instead | _hoist_products(survey)


def _merge_weight_gradients(survey: Survey, terms: list[Value]) -> list[Value]:
    """Σ_t a_tᵀ g_t = Aᵀ G, where A and G stack the steps' rows."""
    graph, groups = survey.graph, defaultdict(list)
    for term in terms:
        is_product = term.op == "matmul" and len(term.shape) == 2 and survey.uses[term] == 1
        is_turned = is_product and term.args[0].layout.strides[0] <= 1  # 0 for a first state
        groups[(term.args[0].shape, term.args[1].shape) if is_turned else None].append(term)
    merged = groups.pop(None, [])
    for group in groups.values():
        if len(group) < 3:
            merged += group
            continue
        group.sort(key=lambda term: -term.order)  # the backward pass met the last step first
        a = survey.rows(_noted(survey, [graph.rearranged(t.args[0], np.transpose) for t in group]))
        g = survey.rows(_noted(survey, [term.args[1] for term in group]))
        merged.append(graph.matmul(graph.rearranged(a, np.transpose), g))
    return merged


def _noted(survey: Survey, parts: list[Value]) -> list[Value]:
    survey.in_order(parts)
    return parts


def _merge_bias_gradients(survey: Survey, terms: list[Value]) -> list[Value]:
    """Σ_t Σ_rows g_t is one sum over the rows of G."""
    graph = survey.graph
    groups: dict[Any, list] = defaultdict(list)
    for term in terms:
        g = _summed_rows(term) if survey.uses[term] == 1 else None
        groups[g and (g.shape, term.shape)].append((term, g))
    merged = [term for term, _ in groups.pop(None, [])]
    for group in groups.values():
        term = group[0][0]
        if len(group) < 3:
            merged += [each for each, _ in group]
            continue
        rows = survey.rows(survey.in_order(sorted([g for _, g in group], key=lambda g: -g.order)))
        total = graph.reduce("add", graph.cast(rows, np.dtype(np.float64)), (0,))
        merged.append(graph.reshape(graph.cast(total, term.dtype), term.shape))
    return merged


def _summed_rows(term: Value) -> Value | None:
    """g, if the term is the sum of all its rows, perhaps taken in float64."""
    total = term.base.args[0] if term.base.op == "cast" else term.base
    if total.op != "reduce" or total.attr[0] != "add" or not term.layout.is_dense:
        return None
    g = total.args[0].args[0] if total.args[0].op == "cast" else total.args[0]
    is_whole = term.size == total.size == g.shape[-1] == total.shape[-1]
    return g if is_whole and g.dtype == term.dtype else None


def _hoist_products(survey: Survey) -> dict[Value, Value]:
    """x_t @ W for every t is X @ W, provided that no x_t depends on one of those products."""
    families = defaultdict(list)
    for value in survey.order:
        if value.op == "matmul" and len(value.args[1].shape) == 2:
            families[value.args[1], value.args[0].shape].append(value)
    groups = [group for group in families.values() if len(group) > 2]
    bit = {value: 1 << i for i, group in enumerate(groups) for value in group}
    behind: dict[Value, int] = {}  # the groups that a value depends on, as bits
    for value in survey.order if groups else ():
        behind[value] = 0
        for arg in value.args:
            behind[value] |= behind[arg] | bit.get(arg, 0)
    needs = [functools.reduce(int.__or__, [behind[value] for value in group]) for group in groups]
    for i in range(len(groups)):  # the transitive closure, by Warshall's method
        needs = [mask | needs[i] if mask >> i & 1 else mask for mask in needs]
    instead = {}
    for i, group in enumerate(groups):
        if not needs[i] >> i & 1:
            products = {value.args[0]: value for value in group}
            parts = survey.in_order(list(products))
            whole = survey.graph.matmul(survey.rows(parts), group[0].args[1])
            for t, part in enumerate(parts):
                piece = products[part]
                instead[piece] = survey.graph.view(whole, piece.layout.moved(t * piece.size))
    return instead


def _add_wholes(survey: Survey) -> dict[Value, Value]:
    """A[t] + B[t] for every t is (A + B)[t]."""
    families = defaultdict(list)
    for value, terms in survey.sums():
        slices = [t for t in terms if t.op == "view" and t.base.op == "matmul"]
        if len(slices) == len(terms) and len({(t.layout, t.base.shape) for t in terms}) == 1:
            families[tuple(term.base for term in terms)].append((value, terms[0].layout))
    return {
        value: survey.graph.view(survey.total(wholes), layout)
        for wholes, sums in families.items()
        if sum(value.size for value, _ in sums) == wholes[0].size
        for value, layout in sums
    }


def _restack(survey: Survey) -> dict[Value, Value]:
    """The stack of A[t] for every t is a view of A."""
    instead: dict[Value, Value] = {}
    for join in survey.order:
        if join.op == "join" and not join.attr[0] and len({x.base for x in join.args}) == 1:
            pieces = sorted(zip(join.attr[1], join.args, strict=True), key=lambda p: p[0].offset)
            places, parts = zip(*pieces, strict=True)
            for axis in [axis for axis, n in enumerate(join.shape) if n == len(parts) > 1]:
                if list(places) == layouts.slices(join.shape, axis):
                    stack = survey.graph.stack(parts, axis)
                    instead |= {join: stack} if stack.base is parts[0].base else {}
    return instead


def _multiply_tables(survey: Survey) -> dict[Value, Value]:
    return lookups.multiply_tables(survey.graph, survey.order, survey.uses)
