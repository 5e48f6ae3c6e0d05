"""NumPy's functions on tensors have NumPy's values and PyTorch's derivatives, plain and compiled."""

# ruff: noqa: E501

import functools
import re
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.tensors import NUMPY
from minigrad.numpy_api.answers import OF_ONE_ARRAY, OF_TWO_ARRAYS
from tests.minigrad.helpers import assert_all_close, assert_close, leaf, normal

INPUTS = {"x": normal(3, 4), "y": normal(3, 4, seed=1), "v": normal(4), "c": normal(2, 3, 4)}
INPUTS["p"] = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4))
CONSTANTS = {"ids": np.array([[3, 0, 0], [1, 2, 1], [0, 3, 2]]), "A": normal(4, 2), "inf": np.inf}

# Each line is an expression in NumPy's words; and after a bar, in PyTorch's, if they differ.
CASES = {
    "elementwise": """
        add(x, v) * subtract(x, 1) + multiply(2, x) + divide(x, p) + negative(x) + positive(x)
        power(p, x) | pow(p, x)
        square(x) + sqrt(p) + reciprocal(p) + abs(x) + hypot(x, v)
        fabs(x) + conjugate(x) + real(x) + copy(x) + astype(x, float) | x.abs() + 4 * x
        exp(x) + exp2(x) + expm1(x) + log(p) + log2(p) + log10(p) + log1p(p)
        logaddexp(x, v) + logaddexp2(x, y)
        sin(x) + cos(x) + tan(p) + arcsin(p) + 2 * arccos(p) + arctan(x) + arctan2(x, y)
        sinh(x) + cosh(x) + tanh(x) + arcsinh(x) + arccosh(p + 1) + arctanh(p)
        deg2rad(x) + rad2deg(y)
        radians(x) + degrees(y) | deg2rad(x) + rad2deg(y)
        x * (sign(x) + floor(x) + 2 * ceil(x) + 4 * trunc(x) + round(x, decimals=1))
        x * rint(x) | x * round(x)
        x // p + x % p + 2 % p + 2 // p | floor(x / p) + x % p + 2 - (p - 1) * floor(2 / p)
        multiply(*divmod(x, p)) | floor(x / p) * (x % p)
        maximum(x, y) * minimum(x, v) + where(greater(x, y), x, 2.0) + clip(x, -0.5, 0.5)
        x * greater_equal(x, v) + y * less(x, 0) + clip(x, max=0)
        nan_to_num(where(x > 0, x, inf), posinf=3.0)
        x * ones_like(x) + zeros_like(x) + full_like(x, 2.5)
        full_like(x, v[0]) | v[0].expand(3, 4)
        x.masked_fill(v > 0, -2.0)""",
    "reductions": """
        sum(x) + mean(x) + max(x) + 2 * min(x) + prod(x)
        sum(c, axis=(0, 2)) + mean(c, (0, 2)) + amax(c, (0, 2)) * amin(c, (0, 2))
        var(x) + x.std() | var(x, correction=0) + x.std(correction=0)
        c.var(1, ddof=1, keepdims=True) + std(c, 1, ddof=1, keepdims=True) | c.var(1, keepdim=True) + c.std(1, keepdim=True)
        prod(c, (0, 2), keepdims=True) | c.prod(0, True).prod(2, True)
        prod(x * (x > 0), 0) + x.prod(0)
        cumsum(x, 1) + cumprod(x * (y > -1), 1) + x.cumprod(0)
        cumprod(x) | x.ravel().cumprod(0)
        ptp(x, 1) + median(x, 1) | x.amax(1) - x.amin(1) + x.quantile(0.5, 1)
        average(x, 1, v) + average(x, weights=p) | x @ v / v.sum() + (x * p).sum() / p.sum()
        diff(x, 2, 1)
        linalg.norm(c) + linalg.norm(x, "fro") + linalg.norm(x, 1) + linalg.norm(x, -inf)
        linalg.norm(x, 3, 1) + linalg.norm(x, inf, 1) + linalg.norm(x, 1, 1) + linalg.norm(x, axis=1)
        add.reduce(x) + multiply.reduce(x) + logaddexp.reduce(x) | x.sum(0) + x.prod(0) + x.logsumexp(0)
        maximum.reduce(x, 1) * minimum.reduce(x, axis=1) | x.amax(1) * x.amin(1)
        add.accumulate(x) + multiply.accumulate(x) + maximum.accumulate(x) | x.cumsum(0) + x.cumprod(0) + x.cummax(0)[0]""",
    "products": """
        dot(x, A) + matmul(x, A) + x.dot(A) | 3 * x @ A
        dot(A.T, v) * dot(v, v) + dot(2, v[:2]) | A.T @ v * (v @ v) + 2 * v[:2]
        dot(x.T, c) | einsum("ij,ajk->iak", x.T, c)
        inner(c, x) * vdot(v, v)
        outer(v, x) | outer(v, x.ravel())
        tensordot(c, x) + tensordot(c, y.T, ([2, 1], [0, 1]))
        tensordot(v, x, 0)
        kron(x, v)
        trace(x) + x.trace()
        trace(c, 1, 1, 2) | c.diagonal(1, 1, 2).sum(-1)
        einsum("ij,jk", x, A)
        einsum("bij,ij,j->ib", c, x, v)
        einsum("ii", x[:, 1:]) + einsum("ii->i", x[:, 1:]) + einsum("ij->", x)
        einsum("aii,ib->ba", c[..., 1:], x)
        einsum("...j,...j->...", c, x[:1])
        einsum("i...,j...", c, x)
        einsum("ij,kl->li", x, y)
        einsum("ij,ij->j", x[:, :1], y)
        einsum(c, [..., 0, 1], x, [2, 1], [2, ..., 0])""",
    "shapes": """
        reshape(x, (2, -1)) + ravel(y).reshape(2, 6)
        squeeze(x[None, :, None]) + x[None].squeeze(0) + c.flatten(0, 1)[:3]
        expand_dims(x, (0, -1)) + x.unsqueeze(-1) | x[None, ..., None] + x.unsqueeze(-1)
        moveaxis(c, (0, 1), (2, 0))
        transpose(c, (0, 2, 1)) + swapaxes(c, 1, 2) + matrix_transpose(c) | 3 * c.mT
        broadcast_to(v, (3, 4)) + atleast_2d(v) + atleast_1d(v[0]) + atleast_3d(x)[..., 0]
        stack(broadcast_arrays(x, v)) | stack(broadcast_tensors(x, v))
        flip(x, (0,)) + 2 * flipud(x) + fliplr(y)
        rot90(x)
        concatenate([x, A.T]) + vstack([v, A.T, y[1:]])
        hstack([v, v[0], x[0]])
        hstack([x, y]) + column_stack([x, y[:, 0], p[:, 1:]])
        dstack([x, y]) + stack([y, x], -1)
        append(x, [v[0], 2.0]) | cat([x.ravel(), v[:1], v[:1] * 0 + 2])
        split(x, 2, 1)[1] * array_split(x, 3, 1)[0] | x[:, 2:] * x[:, :2]
        pad(x, ((1, 0), (0, 2)), constant_values=2) | nn.functional.pad(x, (0, 2, 1, 0), value=2)
        pad(v, 2, "reflect") | nn.functional.pad(v[None], (2, 2), "reflect")[0]
        take(x, ids) + x.take(ids)
        take(x, ids, axis=1) | x[:, ids]
        take_along_axis(x, ids, 1) | x.gather(1, ids)
        sort(x) + sort(x, 0) | x.sort()[0] + x.sort(0)[0]
        sort(x, None) | x.ravel().sort()[0]
        repeat(x, [2, 0, 1], 0) | x.repeat_interleave(tensor([2, 0, 1]), 0)
        repeat(x, 2) | x.repeat_interleave(2)
        tile(x, (2, 1, 2))
        roll(x, 1) + roll(x, (1, -2), (0, 1))
        delete(x, 1, 0) | x[::2]
        diag(v, 1)
        diag(x, -1) + diagonal(x, 2) + x.diagonal(-1)
        tril(c) + 2 * triu(c, 1) + tril(x, -1)""",
}
LINES = {kind: [line.strip() for line in text.strip().split("\n")] for kind, text in CASES.items()}


def of_inputs(line, library=np, constants=CONSTANTS):
    code = compile(line.split(" | ")[0 if library is np else -1], line, "eval")
    names = {name: getattr(library, name) for name in code.co_names if hasattr(library, name)}
    source = f"lambda {', '.join(INPUTS)}: {line.split(' | ')[0 if library is np else -1]}"
    return eval(source, names | constants)


def derivatives(function, inputs, gradients, sin):
    """The value, the gradients of a curved loss, and the gradients of their squared norm."""
    out = function(*inputs)
    everything = sum((x**3).sum() for x in inputs)  # so that each input has a gradient
    first = gradients(sin(out).sum() + everything, inputs, create_graph=True)
    return [out, *first, *gradients(sum((g * g).sum() for g in first), inputs)]


@pytest.mark.parametrize("line", [line for lines in LINES.values() for line in lines])
def test_against_numpy_and_pytorch(line, device):
    torch = pytest.importorskip("torch")
    ours = derivatives(of_inputs(line), list(map(leaf, INPUTS.values())), mg.gradients, mg.sin)
    twin = of_inputs(
        line, torch, {k: torch.tensor(v) for k, v in CONSTANTS.items()} | {"inf": np.inf}
    )
    inputs = [torch.tensor(x, requires_grad=True) for x in INPUTS.values()]
    assert_all_close(ours, derivatives(twin, inputs, torch.autograd.grad, torch.sin), 1e-9)
    assert ours[0].device == device
    if not re.search("masked_fill|unsqueeze|flatten", line):  # which NumPy lacks
        assert_close(ours[0], of_inputs(line)(*INPUTS.values()))
    if "A" not in line and "astype" not in line:  # those two bring in a float64
        narrow = [mg.tensor(x, dtype=np.float32) for x in INPUTS.values()]
        assert of_inputs(line)(*narrow).dtype == np.float32


@pytest.mark.parametrize("kind", CASES)
def test_compiled(kind, device):
    functions = list(map(of_inputs, LINES[kind]))

    def everything(*inputs):
        outs = [function(*inputs) for function in functions]
        loss = sum((out * out).sum() for out in outs)
        return [*[out.detach() for out in outs], *mg.gradients(loss, inputs)]

    compiled = mg.compile(everything)
    for order in (1, -1):  # the second call sorts and selects differently
        inputs = [leaf(x[::order]) for x in INPUTS.values()]
        assert_all_close(compiled(*inputs), everything(*inputs), 1e-9)
    assert device != "cpu" or compiled.report().plain_calls == 0, compiled.report()


def test_einsum_on_random_subscripts():
    rng, sizes = np.random.default_rng(0), {"a": 2, "B": 3, "c": 1, "d": 2}
    for _ in range(150):
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        arrays = [rng.normal(size=[sizes[letter] for letter in term]) for term in terms]
        output = "".join(letter for letter in sizes if letter in "".join(terms) and rng.integers(2))
        subscripts = ",".join(terms) + ("->" + output[::-1]) * rng.integers(2)
        expected = np.einsum(subscripts, *arrays)
        assert_close(np.einsum(subscripts, *map(mg.tensor, arrays)), expected)


def test_einsum_never_forms_a_needless_outer_product():
    sizes, v = [], mg.ones(50)
    with mg.observe(lambda event: sizes.append(event.results[0].size)):
        np.einsum("i,j,j,i", v, v, v, v)
    assert max(sizes) == 50


@pytest.mark.parametrize(
    "subscripts", ["ij,jk->ik", "ii,ij", "ij", "ij,ij->k", "ij,ij->ii", "i,ij"]
)
def test_einsum_refuses_what_numpy_does(subscripts):
    with pytest.raises(ValueError, match=r"einsum|einstein|operand"):
        np.einsum(subscripts, mg.ones(3, 4), mg.ones(3, 4))


def test_awkward_points():
    for function in (np.linalg.norm, np.std, lambda x: np.hypot(*x), np.prod):
        assert mg.grad(function)([0.0, 0.0]).tolist() == [0, 0]
    impossible = mg.grad(lambda x: np.logaddexp(np.logaddexp(x[0], x[1]), x[2]))
    assert impossible([-np.inf, -np.inf, -3.0]).tolist() == [0, 0, 1]
    tiny = mg.tensor(1e-20, dtype=float)
    for function in (np.sinh, np.arctanh, np.log1p, np.expm1):
        assert function(tiny).item() == pytest.approx(1e-20, rel=1e-12, abs=0)
    assert np.log10(mg.tensor([1000.0, 1e5])).tolist() == [3, 5]
    assert np.prod(mg.zeros(0, 2), 0).tolist() == [1, 1]
    assert np.prod(mg.tensor(np.uint8([200, 200]))).item() == 40000
    assert np.isnan(np.median(mg.tensor([1.0, np.nan, 2.0])))


def test_functions_with_no_gradient_just_answer():
    x, values = leaf([0, 0.5, 2]), np.array([0, 0.5, 2])
    for function in OF_ONE_ARRAY + OF_TWO_ARRAYS + [np.shape, np.ndim, np.size, np.where]:
        more = [values] if function in OF_TWO_ARRAYS else [1] * (function is np.argpartition)
        expected = function(values, *more)
        assert type(function(x, *more)) is type(expected)
        np.testing.assert_equal(function(x, *more), expected)
    assert {2: "last"}[np.argmax(a=x)] == "last" and np.allclose(values, x)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (np.linalg.det, "np.linalg.det"),
        (np.cbrt, "np.cbrt"),
        (np.subtract.reduce, "np.subtract.reduce"),
        (lambda x: np.sum(x, where=[True, False]), "np.sum with where="),
        (lambda x: np.ravel(x, "F"), "np.ravel with 2 positional"),
        (lambda x: np.linalg.norm(x, 2), "np.linalg.norm with ord=2"),
        (lambda x: np.pad(x, 1, "mean"), "np.pad with mode='mean'"),
        (lambda x: np.dot(x, np.array([1j, 2])), "np.dot with operands that are not real"),
        (lambda x: np.add(np.ones(2), x, out=np.ones((2, 2))), "np.add with out="),
    ],
)
def test_what_we_lack_is_named_if_a_gradient_is_needed_and_answers_if_not(call, name):
    values = normal(2, 2)
    with pytest.raises(TypeError, match=f"no derivative for {name}"):
        call(leaf(values))
    np.testing.assert_array_equal(call(mg.tensor(values)), call(values))
    with mg.no_grad():
        np.testing.assert_array_equal(call(leaf(values)), call(values))


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| [A-Z].* \| (`.*`) \|$", page, re.MULTILINE)
    names = re.findall(r"`([\w.]+)`", " ".join(rows))
    listed = {functools.reduce(getattr, name.split("."), np) for name in names}
    assert listed <= set(NUMPY)
    unlisted = {function.__name__ for function in set(NUMPY) - listed - {None}}
    comparisons = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
    aliases = {"amax", "amin", "around", "matrix_transpose"}
    assert unlisted == comparisons | aliases | {"bitwise_and", "bitwise_or", "invert"}


def test_they_can_be_drawn():
    x = mg.randn(3, 4, requires_grad=True, name="x")
    source = mg.draw(np.linalg.norm(np.einsum("ij,kj", np.arcsinh(x), np.sort(x)))).source
    assert "arcsinh" in source
