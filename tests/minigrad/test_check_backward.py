"""`check_backward` on plain NumPy functions, and the causes that it names."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg

RNG = np.random.default_rng(0)
X, W, B, SQUARE = (RNG.normal(size=shape) for shape in [(4, 3), (3, 2), (2,), (3, 3)])
IDS = np.array([0, 2, 0, 0, 3])


def affine(x, W, b):
    return x @ W + b


def affine_backward(grad, x, W, b):
    return grad @ W.T, x.T @ grad, grad.sum(axis=0)


def lookup(table, ids):
    return table[ids]


def overwriting(grad, table, ids):
    d_table = np.zeros_like(table)
    d_table[ids] += grad
    return d_table


def report_of(*args, **options):
    return mg.check_backward(*args, raise_on_failure=False, **options)


def test_a_right_backward_pass_passes():
    report = mg.check_backward(affine, affine_backward, X.astype(np.float32), W, B)
    assert [(each.name, each.confirmed) for each in report.inputs] == [
        ("x", 12),
        ("W", 6),
        ("b", 2),
    ]


@pytest.mark.parametrize(
    ("d_W", "d_b", "argument", "cause"),
    [
        (lambda g, x: -x.T @ g, None, "W", "the sign is flipped"),
        (lambda g, x: 2 * x.T @ g, None, "W", "off by a factor of 2"),
        (lambda g, x: g.T @ x, None, "W", "the gradient is transposed"),
        (lambda g, x: (g.T @ x).reshape(3, 2), None, "W", "the gradient is transposed"),
        (lambda g, x: x.T @ np.ones_like(g), None, "W", "the upstream gradient is ignored"),
        (None, lambda g: g, "b", "a broadcast is not summed"),
        (None, lambda g: g[0], "b", "a broadcast is not summed"),
        (None, lambda g: g.mean(axis=0), "b", "averaged and not summed"),
    ],
)
def test_the_causes_of_a_wrong_affine_layer(d_W, d_b, argument, cause):
    def backward(grad, x, W, b):
        right = affine_backward(grad, x, W, b)
        return right[0], d_W(grad, x) if d_W else right[1], d_b(grad) if d_b else right[2]

    report = report_of(affine, backward, X, W, B)
    assert (report.op, report.argument) == ("affine", argument) and cause in report.cause
    assert report.source == f"{__file__}:{backward.__code__.co_firstlineno}"


@pytest.mark.parametrize(
    ("forward", "backward", "arrays", "cause"),
    [
        (np.mean, lambda g, x: g * np.ones_like(x), [X], "1/N were missing (N = 12)"),
        (lambda x: x.mean(0), lambda g, x: g + 0 * x, [X], "1/N were missing (N = 4)"),
        (lambda x: (x * x).sum(), lambda g, x: 2 * x, [X], "upstream gradient is ignored"),
        (lookup, overwriting, [X, IDS], "repeated indices are overwritten"),
        (lambda x: x @ SQUARE, lambda g, x: g @ SQUARE, [X], "a transpose is missing"),
        (lambda W: X @ W, lambda g, W: g.T @ X, [SQUARE], "transposed"),
    ],
)
def test_other_causes(forward, backward, arrays, cause):
    assert cause in report_of(forward, backward, *arrays).cause


@pytest.mark.parametrize(
    ("forward", "backward", "x"),
    [
        (np.square, lambda g, x: g * (2 * x + 1), 2.0),  # at one point, this looks like a factor
        (np.exp, lambda g, x: g * (2 + x), 0.0),
        (np.sin, lambda g, x: g * np.sin(x), X),
        (np.tanh, lambda g, x: g * (1 - np.tanh(x)), X),
        (np.tanh, lambda g, x: np.abs(g) * (1 - np.tanh(x) ** 2), X),
        (np.tanh, lambda g, x: np.ones((3, 4)), X),
        (np.abs, lambda g, x: g, X),
    ],
)
def test_no_cause_is_guessed(forward, backward, x):
    report = report_of(forward, backward, x)
    assert not report and report.cause is None


def test_a_stub_of_zeros_fails_against_a_reference():
    stub = (lambda x: np.zeros_like(x), lambda grad, x: np.zeros_like(x))
    assert "reference=" in str(mg.check_backward(*stub, X))
    with pytest.raises(mg.GradcheckError, match="the reference gives") as caught:
        mg.check_backward(*stub, X, reference=np.tanh)
    assert caught.value.report.output_index == np.unravel_index(np.abs(X).argmax(), X.shape)
    assert "shape" in report_of(np.sum, None, X, reference=np.tanh).failure
    assert mg.check_backward(affine, affine_backward, X, W, B, reference=lambda x, W, b: b + x @ W)


def test_unfinished_work_is_a_failure_and_not_a_crash():
    def unwritten(*args):
        raise NotImplementedError("to do")

    assert "forward pass raised NotImplementedError" in report_of(unwritten, None, X).failure
    assert "backward pass raised NotImplementedError" in report_of(np.sin, unwritten, X).failure
    assert "NoneType" in report_of(lambda x: None, None, X).failure
    assert "no gradient for x" in report_of(lambda x: x, lambda grad, x: None, X).failure
    report = report_of(affine, lambda *args: affine_backward(*args)[:2], X, W, B)
    assert "no gradient for b" in report.failure


def test_constants_options_and_integers_need_no_gradient():
    def loss(scale, y, target):
        return scale * ((y - target) ** 2).sum()

    def d_y(grad, scale, y, target):
        return grad * scale * 2 * (y - target)

    assert mg.check_backward(loss, d_y, 0.5, X, X[::-1], constants=["target"])
    assert mg.check_backward(loss, lambda *args: (None, d_y(*args), None), 0.5, X, IDS[:3])
    assert mg.check_backward(np.square, lambda grad, x: 2 * x * grad, [1, 2, 3])
    with pytest.raises(ValueError, match="no argument 'targets'"):
        mg.check_backward(loss, d_y, 0.5, X, X, constants=["targets"])


def test_a_gradient_that_is_given_for_a_plain_number_is_checked():
    def product(a, b):
        return a * b

    assert len(mg.check_backward(product, lambda g, a, b: (g * b, g * a), 2.0, 3.0).inputs) == 2
    assert report_of(product, lambda g, a, b: (g * b, 0.0), X, 3.0).argument == "b"
    assert report_of(product, lambda g, a, b: (g * b, g * b), [1, 2], [3, 4]).argument == "b"


class Foreign:
    """All that NumPy knows of another library's array."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


def as_torch(x):
    return pytest.importorskip("torch").tensor(x, requires_grad=True)


def as_jax(x):
    return pytest.importorskip("jax.numpy").asarray(x)


def as_integers(x):
    return (10 * x).astype(int)


@pytest.mark.parametrize("kind", [np.array, Foreign, as_torch, as_jax, as_integers, tuple])
def test_no_kind_of_array_escapes_the_check(kind):
    def product(a, b):
        return a * b

    a, b = kind(X[0]), kind(X[1])
    assert report_of(product, lambda g, a, b: (g * b, 0 * g), a, b).argument == "b"
    assert len(mg.check_backward(product, lambda g, a, b: (g * b, g * a), a, b).inputs) == 2


@pytest.mark.parametrize("kind", [Foreign, as_torch, as_jax])
def test_other_libraries_arrays_need_a_gradient_as_numpys_do(kind):
    a, b = kind(X[0]), kind(X[1])
    assert "no gradient for b" in report_of(lambda a, b: a * b, lambda g, a, b: g * b, a, b).failure
    assert len(mg.gradcheck(lambda a, b: a * b, a, b).inputs) == 2


@pytest.mark.parametrize("scale", [3, np.float32(3), np.int64(3)])
def test_a_gradient_of_zero_for_a_number_is_a_claim(scale):
    assert report_of(lambda x, k: x * k, lambda g, x, k: (g * k, 0), X, scale).argument == "k"


def test_zeros_may_stand_for_none_where_there_is_no_derivative():
    assert mg.check_backward(lookup, lambda *a: (overwriting(*a), 0 * a[2]), X, np.array([1, 2]))
    assert mg.check_backward(np.multiply, lambda g, x, mask: (g * mask, 0 * g), X, X > 0)
    assert mg.check_backward(np.flip, lambda g, x, axis: (np.flip(g, axis), 0), X, 1)


def test_a_gradient_that_cannot_be_checked_is_no_pass():
    pair = lambda x, p: x * p.w, lambda g, x, p: (g * p.w, 0 * g)
    assert "p, a SimpleNamespace, can't be" in report_of(*pair, B, SimpleNamespace(w=B)).failure
    assert mg.check_backward(*pair, B, SimpleNamespace(w=B), constants=["p"])


@pytest.mark.parametrize("draw", [np.random.rand, random.random, lambda: mg.rand().item()])
@pytest.mark.parametrize("size", [1, 12])
def test_a_dropout_whose_backward_pass_draws_a_new_mask_fails(draw, size):
    def drop(x):
        return x * [draw() < 0.7 for _ in x]

    for seed in range(5):
        np.random.seed(seed), random.seed(seed), mg.seed(seed)
        report = report_of(drop, lambda grad, x: drop(grad), X.ravel()[:size])
        assert "draws new random numbers" in report.cause


def test_a_backward_pass_may_draw_the_same_mask_from_a_seed():
    def drop(x):
        np.random.seed(123)
        return x * (np.random.rand(*x.shape) < 0.7)

    assert mg.check_backward(drop, lambda grad, x: drop(grad), X)
    rng = np.random.default_rng(0)
    report = report_of(drop, lambda grad, x: grad * (rng.random(x.shape) < 0.7), X)
    assert "different gradients" in report.failure


def test_one_wrong_element_of_a_sparse_gradient_is_no_factor():
    def backward(grad, table, ids):
        d_table = overwriting(grad, table, ids)
        d_table[7, 0] *= 2
        return d_table

    report = report_of(lookup, backward, RNG.normal(size=(500, 2)), np.array([7, 9]))
    assert report.index == (7, 0) and report.cause is None


def test_several_outputs():
    def backward(grads, x):
        return grads[0] * np.cos(x) + grads[1]

    assert mg.check_backward(lambda x: (np.sin(x), x.sum()), backward, X)
    assert not report_of(lambda x: (np.sin(x), x.mean()), backward, X)


def test_a_layer_that_works_in_place_and_keeps_a_random_mask():
    class Dropout:
        def forward(self, x):
            self.mask = np.random.rand(*x.shape) < 0.5
            x *= self.mask
            return x

        def backward(self, grad, x):
            grad *= self.mask
            return grad

    layer, x = Dropout(), X.copy()
    assert mg.check_backward(layer.forward, layer.backward, x).inputs[0].confirmed == 12
    assert (x == X).all()


@pytest.mark.parametrize(
    ("forward", "right", "x"),
    [
        (np.abs, lambda grad, x: grad * np.sign(x), np.zeros(3)),
        (np.max, lambda grad, x: grad * (np.arange(3) == x.argmax()), np.ones(3)),
        (np.tanh, lambda grad, x: grad * (1 - np.tanh(x) ** 2), np.array([18.0, 19.0])),
    ],
)
def test_kinks_and_noise_everywhere_hide_no_stub(forward, right, x):
    assert mg.check_backward(forward, right, x).passed
    report = mg.check_backward(forward, lambda grad, x: 0 * x, x, raise_on_failure=False)
    assert report.cause == "the gradient is all zeros" and "another point" in str(report)


def test_one_confirmed_input_does_not_excuse_another():
    with pytest.raises(mg.GradcheckError, match="factor of 5"):
        mg.check_backward(lambda x, y: abs(x) + y, lambda g, x, y: (5 * g, g), np.zeros(2), B)


def test_a_check_that_confirms_nothing_earns_no_mark():
    with pytest.raises(mg.GradcheckError, match="INCONCLUSIVE"):
        mg.check_backward(lambda x: x + 1e20, lambda grad, x: -grad, B)
    assert report_of(lambda x: x + 1e20, lambda grad, x: 0 * grad, B).inconclusive


def test_an_exception_at_a_later_call_is_a_failed_report():
    def hard_coded(x):
        return {tuple(B): B}[tuple(x)]

    report = mg.check_backward(hard_coded, lambda grad, x: grad, B, raise_on_failure=False)
    assert not report and "KeyError" in report.failure
