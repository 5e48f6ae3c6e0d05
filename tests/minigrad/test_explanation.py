"""mg.explain, and the formulas behind it and the player."""

import re

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.graph import GraphError
from minigrad.core.tensors import OPS
from minigrad.viz.formulas import argument_names, declared, formula_for, is_local
from tests.minigrad.pictures import AWKWARD_NAMES, awkward, neuron, numbers_in


def lines_of(text):
    """By their left sides, the other sides of each equation."""
    equations = (line.split(" = ") for line in text.splitlines() if " = " in line)
    return {left.strip(): sides for left, *sides in equations}


def test_the_chain_rule_is_written_out():
    lines = lines_of(mg.explain(neuron()[0]))
    assert lines["h"] == ["tanh(v2)", "tanh(-0.5)", "-0.4621"]
    assert lines["∂L/∂v2"] == ["∂L/∂h · (1 − h²)", "(-0.9242) · 0.7864", "-0.7269"]
    assert lines["∂L/∂h"] == ["2 + (-2.924)", "-0.9242"]


@pytest.mark.parametrize("after", [False, True])
def test_the_numbers_are_the_engines(after):
    x, W = (
        mg.randn(2, 3, requires_grad=True, name="x"),
        mg.randn(3, 2, requires_grad=True, name="W"),
    )
    h = mg.tanh(x @ W + mg.tensor([1.0, 2.0])).named("h")
    loss = mg.cross_entropy(h * h, [0, 1]).named("L")
    expected = mg.gradients(loss, [x, W, h])
    if after:
        loss.backward()
    lines = lines_of(mg.explain(loss))
    for tensor, gradient in zip([x, W, h], expected, strict=True):
        for left, values in [(tensor.name, tensor), (f"∂L/∂{tensor.name}", gradient)]:
            assert numbers_in(lines[left][-1]) == pytest.approx(values.numpy().ravel(), rel=1e-3)


def test_the_arithmetic_on_every_line_is_right():
    a, b = mg.tensor(0.7, True, "a"), mg.tensor(-1.3, True, "b")
    loss = mg.sigmoid(a / b - b) * mg.exp(-a) + mg.log(a) ** 2
    checked = 0
    for *_, working, result in (
        sides for sides in lines_of(mg.explain(loss)).values() if sides[1:]
    ):
        if not re.search(r"[a-zσ∂]", working):
            python = working.replace("·", "*").replace("−", "-").replace("^", "**")
            assert eval(python) == pytest.approx(float(result), rel=3e-3)
            checked += 1
    assert checked > 15


def test_markdown_has_the_same_numbers_in_latex():
    loss = neuron()[0]
    markdown = mg.explain(loss, "markdown")
    assert markdown == mg.explain(loss)._repr_markdown_()
    assert r"\frac{\partial L}{\partial w} &= 1.718" in markdown and markdown.isascii()
    assert markdown.count("$$") == 8 and markdown.count("{") == markdown.count("}")


@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "=1+1", "a_b%#{", "\x1b[31m"])
def test_names_stay_text(name):
    loss = awkward(name)
    assert f"∂L/∂{repr(name)[1:-1] if not name.isprintable() else name} = " in mg.explain(loss)
    markdown = re.sub(r"\\[{}$&#%_]", "", mg.explain(loss, "markdown"))
    assert markdown.count("$") == 16 and markdown.count("{") == markdown.count("}")
    assert not re.search(r"[<>%#\x1b]|&(?!=)|\\N", markdown)


def test_a_users_op_gets_its_local_derivative_from_its_rule():
    cube = mg.op(lambda x: x**3)
    cube.backward(lambda grad, out, x: 3 * x**2 * grad)
    loss = cube(mg.tensor(2.0, True, "x")) * 5
    assert "∂L/∂v1 · ∂v1/∂x = 5 · 12 = 60" in mg.explain(loss)


def test_a_fused_op_opens():
    loss = mg.cross_entropy(mg.tensor([[1.0, 2.0]], True, "z"), [0])
    closed, opened = (lines_of(mg.explain(loss, opened=opened)) for opened in (False, True))
    assert len(opened) > len(closed) and opened["∂L/∂z"] == closed["∂L/∂z"] == [
        "[[-0.7311, 0.7311]]"
    ]


def test_what_cannot_be_explained_is_refused():
    loss, w, *_ = neuron()
    with pytest.raises(ValueError, match='"text" or "markdown"'):
        mg.explain(loss, "latex")
    with pytest.raises(GraphError, match="requires_grad"):
        mg.explain(loss.detach())
    with pytest.raises(ValueError, match="at most 200 ops, and this graph has 300"):
        mg.explain(sum([w] * 300))
    with mg.no_grad():
        w[...] = 0
    with pytest.raises(GraphError, match="Run the forward pass again"):
        mg.explain(loss)


FORMULAS = {name: declared(op) for name, op in OPS.items() if declared(op).forward}


def test_every_op_with_a_derivative_has_a_formula():
    differentiable = {
        name for name, op in OPS.items() if op.joint_vjp or op.vjps or hasattr(op, "kernel")
    }
    sequences = {name for name, op in OPS.items() if op.traits.cell}  # their cells have formulas
    assert set(FORMULAS) == differentiable - sequences


def calls_in(sample):
    events = []
    with mg.observe(events.append):
        sample.function(*(mg.tensor(x, True) for x in sample.inputs()))
    return [event.node for event in events if event.node]


@pytest.mark.parametrize("sample", mg.SAMPLES.values(), ids=mg.SAMPLES)
def test_every_input_has_a_printed_derivative(sample):
    for node in calls_in(sample):
        needed = {
            name
            for name, p in zip(argument_names(node), node.parents, strict=True)
            if p is not None
        }
        op = node.op.traits.cell.op if node.op.traits.cell else node.op
        assert needed <= set(FORMULAS[op.name].backward)


def evaluate(formula, values):
    """A formula of elementwise functions and products, read as NumPy."""
    signs = {"·": "*", "−": "-", "²": "**2", "^": "**", "≤": "<=", "ᵀ": ".T", " = ": " == "}
    calls = {"[": "(1.0 * (", "]": "))", "max(": "maximum(", "min(": "minimum("}
    for written, python in (signs | calls).items():
        formula = formula.replace(written, python)
    return eval(formula, {**vars(np), "σ": lambda x: 1 / (1 + np.exp(-x))}, values)


SPOKEN = ("identity", "astype", "to_device", "broadcast_to")  # their formulas are only words
WORKED = {
    key: sample
    for key, sample in mg.SAMPLES.items()
    if sample.op in FORMULAS
    and sample.op not in SPOKEN
    and (
        sample.op in ("matmul", "affine")
        or all(map(is_local, FORMULAS[sample.op].backward.values()))
    )
    and (sample.op not in ("matmul", "affine") or max(map(len, sample.shapes)) <= 2)
}


@pytest.mark.parametrize("sample", WORKED.values(), ids=WORKED)
def test_the_formulas_give_what_the_engine_gives(sample):
    node = next(node for node in calls_in(sample) if node.op.name == sample.op)
    names, formula = argument_names(node), formula_for(node)
    g = mg.randn(node.shape, dtype=node.dtype)
    values = {
        n: mg.Tensor(a).numpy() if hasattr(a, "shape") else a
        for n, a in zip(names, node.args, strict=True)
    }
    values |= {"y": mg.Tensor(node.out).numpy(), "g": g.numpy()}
    forward, _, where = formula.forward.partition(", where ")
    if where:
        letter, meaning = where.split(" = ")
        values[letter] = evaluate(meaning, values)
    np.testing.assert_allclose(evaluate(forward, values), values["y"], rtol=1e-6)
    for name, grad in zip(names, node.op.vjp(node, g.array), strict=True):
        if grad is not None:
            derivative = formula.backward[name]
            found = np.asarray(
                evaluate(f"g · ({derivative})" if is_local(derivative) else derivative, values)
            )
            padded = (1,) * (found.ndim - grad.ndim) + grad.shape
            found = found.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(grad.shape)
            np.testing.assert_allclose(found, mg.Tensor(grad).numpy(), rtol=1e-5)
