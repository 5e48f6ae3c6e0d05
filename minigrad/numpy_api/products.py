"""NumPy's sums of products. Each is a matrix product, once the axes have been put in order."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.core.tensors import Tensor
from minigrad.numpy_api.shapes import diagonal
from minigrad.numpy_api.table import as_tensors, implements
from minigrad.ops.shapes import transpose


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Sum over these axes of a and those of b. A number n means a's last n, and b's first n."""
    a, b = as_tensors(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"axes {of_a} of {a.shape} and {of_b} of {b.shape} differ in size")
    rest_a = [i for i in range(a.ndim) if i not in of_a]
    rest_b = [i for i in range(b.ndim) if i not in of_b]
    product = _grouped(a, rest_a, of_a) @ _grouped(b, of_b, rest_b)
    return product.reshape([a.shape[i] for i in rest_a] + [b.shape[i] for i in rest_b])


def _grouped(x: Tensor, *groups: Any) -> Tensor:
    """x with each group of its axes made into one."""
    sizes = [math.prod(x.shape[i] for i in group) for group in groups]
    return transpose(x, tuple(itertools.chain(*groups))).reshape(sizes)


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    a, b = as_tensors(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any) -> Tensor:
    return tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    a, b = as_tensors(a, b)
    return a.reshape(-1, 1) * b.reshape(-1)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Tensor:
    a, b = as_tensors(a, b)
    return a.reshape(-1) @ b.reshape(-1)


@implements(np.kron)
def kron(a: Any, b: Any) -> Tensor:
    """A copy of b for each element of a, and multiplied by it."""
    a, b = as_tensors(a, b)
    m, n = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    blocks = a.reshape([k for i in m for k in (i, 1)]) * b.reshape([k for j in n for k in (1, j)])
    return blocks.reshape([i * j for i, j in zip(m, n, strict=True)])


@implements(np.trace)
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1)


class Term(NamedTuple):
    """An operand of `einsum`, with a label for each axis."""

    x: Tensor
    labels: list

    def axes(self, labels: list) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def sizes(self) -> dict[Any, int]:
        return dict(zip(self.labels, self.x.shape, strict=True))


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Tensor:
    """Two terms at a time become one, and always the two whose product is smallest."""
    terms, output = _parsed(*(operands if isinstance(operands[0], str) else _spelt(operands)))
    terms = list(map(_without_repeats, terms))
    sizes = _sizes(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]

    def needed_after(pair: tuple[int, ...]) -> set:
        """Of the labels in these terms, those that the output or another term has too."""
        others = [term.labels for i, term in enumerate(terms) if i not in pair]
        return {label for i in pair for label in terms[i].labels} & set(output).union(*others)

    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(sizes[k] for k in needed_after(pair)))
        terms[i] = _product(terms[i], terms[j], needed_after((i, j)))
        del terms[j]
    last = _summed(terms[0], set(output))
    return transpose(last.x, tuple(last.axes(output)))


def _spelt(operands: tuple) -> tuple:
    """einsum(a, [0, 1], b, [1], [0]) is einsum("AB,B->A", a, b)."""

    def letters(numbers: Any) -> str:
        return "".join("..." if n is ... else chr(65 + n if n < 26 else 71 + n) for n in numbers)

    output = "->" + letters(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(letters, operands[1::2])) + output, *operands[:-1:2]


def _parsed(subscripts: str, *operands: Any) -> tuple[list[Term], list]:
    """The terms, and the output's labels. The axes of an ellipsis are labelled ..., -2, -1."""
    tensors = as_tensors(*operands)
    # NumPy checks the subscripts, on arrays of one element.
    np.einsum(subscripts, *[np.ones((1,) * x.ndim) for x in tensors])
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = [letter for letter, n in Counter(inputs).items() if n == 1 and letter.isalpha()]
        output = "..." + "".join(sorted(once))
    pairs = list(zip(tensors, inputs.split(","), strict=True))
    hidden = [x.ndim - len(letters.replace("...", "")) for x, letters in pairs]
    terms = [Term(x, _labels(letters, n)) for (x, letters), n in zip(pairs, hidden, strict=True)]
    return terms, _labels(output, max(hidden))


def _labels(letters: str, hidden: int) -> list:
    before, _, after = letters.partition("...")
    return [*before, *range(-hidden, 0), *after]


def _without_repeats(term: Term) -> Term:
    """A label that comes twice means the diagonal."""
    for label in term.labels:
        if len(axes := [i for i, each in enumerate(term.labels) if each == label][:2]) == 2:
            if term.x.shape[axes[0]] != term.x.shape[axes[1]]:
                raise ValueError(f"einsum: the axes {label!r} of {term.x.shape} differ in size")
            rest = [each for i, each in enumerate(term.labels) if i not in axes]
            return _without_repeats(Term(diagonal(term.x, 0, *axes), [*rest, label]))
    return term


def _sizes(terms: list[Term]) -> dict[Any, int]:
    sizes: dict[Any, int] = {}
    for term in terms:
        for label, n in term.sizes().items():
            if sizes.get(label, 1) == 1:
                sizes[label] = n
            elif n not in (1, sizes[label]):
                name = repr(label) if isinstance(label, str) else "in the ellipsis"
                raise ValueError(f"einsum: the axis {name} has sizes {sizes[label]} and {n}")
    return sizes


def _without_broadcast_axes(term: Term, sizes: dict[Any, int]) -> Term:
    labels = [label for label, n in term.sizes().items() if n == sizes[label]]
    return Term(term.x.reshape([sizes[label] for label in labels]), labels)


def _summed(term: Term, keep: set) -> Term:
    axes = tuple(i for i, label in enumerate(term.labels) if label not in keep)
    x = term.x.sum(axes) if axes else term.x
    return Term(x, [label for label in term.labels if label in keep])


def _product(a: Term, b: Term, keep: set) -> Term:
    """(batch, rows, inner) @ (batch, inner, columns), where each stands for a group of labels."""
    a, b = _summed(a, keep | set(b.labels)), _summed(b, keep | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in keep]
    inner = [label for label in a.labels if label not in keep]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left = _grouped(a.x, *map(a.axes, [batch, rows, inner]))
    right = _grouped(b.x, *map(b.axes, [batch, inner, columns]))
    labels, sizes = batch + rows + columns, a.sizes() | b.sizes()
    return Term((left @ right).reshape([sizes[label] for label in labels]), labels)
