"""The checker on code as students write it, and as a grader needs it."""

import sys

import numpy as np
import pytest

import minigrad as mg

RNG = np.random.default_rng(0)
X, W, B = (RNG.normal(size=shape) for shape in [(4, 3), (3, 2), (2,)])
Y = np.array([0, 1, 1, 0])


def report_of(*args, **options):
    return mg.check_backward(*args, raise_on_failure=False, **options)


def credit(report):
    return {each.name: each.passed for each in report.inputs}


def affine_forward(x, w, b):
    return x @ w + b, (x, w, b)


def affine_backward(dout, cache):
    x, w, _ = cache
    return dout @ w.T, x.T @ dout, dout.sum(axis=0)


def softmax_loss(W, X, y, reg):
    p = np.exp(X @ W)
    p /= p.sum(axis=1, keepdims=True)
    loss = -np.log(p[np.arange(len(y)), y]).mean() + reg * (W * W).sum()
    p[np.arange(len(y)), y] -= 1
    return loss, X.T @ p / len(y) + 2 * reg * W


def test_a_cache():
    report = mg.check_backward(affine_forward, affine_backward, X, W, B)
    assert credit(report) == {"x": True, "w": True, "b": True}
    assert mg.check_backward(affine_forward, lambda cache, d: affine_backward(d, cache), X, W, B)
    assert mg.check_backward(affine_forward, affine_backward, X, W, B, constants=["x"])
    assert mg.check_backward(
        affine_forward, lambda d, x, w, b: affine_backward(d, (x, w, b)), X, W, B
    )
    forgotten = report_of(lambda x, w, b: x @ w + b, affine_backward, X, W, B)
    assert "must return (out, cache)" in forgotten.failure


@pytest.mark.parametrize(
    "backward", [lambda d, cache: d * (1 - cache**2), lambda d, y: d - d * y**2]
)
def test_a_cache_that_is_one_array_is_told_from_a_second_output(backward):
    assert mg.check_backward(lambda x: (np.tanh(x), np.tanh(x)), backward, X)
    assert not report_of(lambda x: (np.tanh(x), x), backward, X)


def test_two_outputs_before_the_cache():
    def step(h, c):
        return h * c, h + c, (h, c)

    assert mg.check_backward(step, lambda dh, dc, k: (dh * k[1] + dc, dh * k[0] + dc), X, 2 * X)
    report = report_of(step, lambda dh, dc, k: (dh * k[1] + dc, dh * k[0]), X, 2 * X)
    assert credit(report) == {"h": True, "c": False}


def test_a_dict_of_options_is_copied_for_each_call():
    def forward(x, param):
        param["mean"] = param["mean"] + x.mean(axis=0)
        return x * param["p"], param["p"]

    param = {"p": 0.5, "mode": "train", "mean": np.zeros(3)}
    assert mg.check_backward(forward, lambda dout, cache: dout * cache, X, param)
    assert not param["mean"].any()


def test_a_layer_that_keeps_its_own_cache():
    class Tanh:
        def forward(self, x):
            self.y = np.tanh(x)
            return self.y

        def backward(self, dout):
            return dout * (1 - self.y**2)

    layer = Tanh()
    assert mg.check_backward(layer.forward, layer.backward, X).inputs[0].confirmed == 12


def test_a_loss_that_returns_its_gradient():
    for report in [
        report_of(softmax_loss, W, X, Y, 0.1),
        report_of(softmax_loss, None, W, X, Y, 1),
    ]:
        assert credit(report) == {"W": True} and "X: taken as data" in str(report)
    assert mg.check_backward(lambda X, y, W: softmax_loss(W, X, y, 0.1), X, Y, W)
    assert "no gradient for X" in report_of(softmax_loss, W, X, Y, 0.1, constants=[]).failure
    assert report_of(lambda x: ((x * x).sum(), x), X).cause == "off by a factor of 0.5"
    assert "no gradient for x" in report_of(lambda x: (x.sum(), None), X).failure
    assert "one number" in report_of(lambda x: (x * x, 2 * x), X).failure


def test_a_loss_in_plain_python():
    assert mg.check_backward(lambda x: (float(x @ x), list(2 * x)), B)


def test_gradcheck_sends_a_handwritten_loss_to_check_backward():
    assert "check_backward" in str(mg.gradcheck(lambda x: ((x * x).sum(), x), X))
    with pytest.raises(mg.GraphError, match="check_backward"):
        mg.gradcheck(softmax_loss, W, X, Y, 0.1)


def test_a_reference_loss_says_which_gradients_are_due():
    def dot(u, v):
        return u @ v, v, u

    assert credit(report_of(dot, B, 2 * B, reference=dot)) == {"u": True, "v": True}
    report = report_of(lambda u, v: dot(u, v)[:2], B, 2 * B, reference=dot)
    assert credit(report) == {"u": True, "v": False}
    assert credit(report_of(lambda u, v: (u @ v, None, u), B, 2 * B)) == {"u": False, "v": True}


@pytest.mark.parametrize("prefix", ["", "d"])
def test_parameters_and_gradients_in_dicts(prefix):
    def loss(X, params, scale=1):
        y = X @ params["W"] + params["b"]
        return (y * y).sum() / 2, {prefix + "W": X.T @ y, prefix + "b": scale * y.sum(axis=0)}

    assert credit(report_of(loss, X, {"W": W, "b": B}, 2)) == {
        "params['W']": True,
        "params['b']": False,
    }
    assert len(mg.check_backward(lambda b, W: loss(X, {"W": W, "b": b}), B, W).inputs) == 2


def test_gradients_in_float32_raise_no_alarm():
    def backward(dout, x, scale=1):
        x, dout = x.astype(np.float32), dout.astype(np.float32)
        return scale * (2 * x * dout - 2 * x * dout.mean())

    x = RNG.normal(size=400)
    assert mg.check_backward(lambda x: x * x - (x * x).mean(), backward, x)
    assert not report_of(lambda x: x * x - (x * x).mean(), lambda d, x: backward(d, x, 1.001), x)


def test_a_list_of_weights():
    def backward(dout, x, Ws):
        return dout @ (Ws[0] @ Ws[1]).T, [x.T @ dout @ Ws[1].T, (x @ Ws[0]).T @ dout]

    report = mg.check_backward(lambda x, Ws: x @ Ws[0] @ Ws[1], backward, X, [W, W.T])
    assert list(credit(report)) == ["x", "Ws[0]", "Ws[1]"]


@pytest.mark.parametrize("reference", [affine_forward, lambda x, w, b: x @ w + b])
def test_a_reference_with_or_without_a_cache(reference):
    assert mg.check_backward(affine_forward, affine_backward, X, W, B, reference=reference)
    unbiased = lambda x, w, b: affine_forward(x, w, 0 * b)  # noqa: E731
    report = report_of(unbiased, affine_backward, X, W, B, reference=reference)
    assert "the reference gives" in report.failure
    assert credit(report) == {"x": False, "w": False, "b": False}


@pytest.mark.parametrize(
    "spoilt", [[None], [W.T], ["to do"], [np.full(W.shape, np.nan)], [[W, B]], [W], []]
)
def test_one_bad_gradient_leaves_the_others_their_credit(spoilt):
    def backward(dout, cache):
        dx, _, db = affine_backward(dout, cache)
        return dx, *spoilt, db

    report = report_of(affine_forward, backward, X, W, B)
    assert credit(report) == {"x": True, "w": False, "b": True} and report.argument == "w"
    assert [each["passed"] for each in report.to_dict()["inputs"]] == [True, False, True]


def test_each_wrong_gradient_has_a_cause_of_its_own():
    def backward(dout, cache):
        dx, dw, db = affine_backward(dout, cache)
        return -dx, dw, 2 * db

    report = report_of(affine_forward, backward, X, W, B)
    causes = ["the sign is flipped", None, "off by a factor of 2"]
    assert [each.cause for each in report.inputs] == causes and causes[2] in str(report)


def test_gradcheck_judges_each_argument_on_its_own():
    product = mg.op(lambda a, b: a @ b)
    product.backward(lambda grad, out, a, b: (grad @ b.T, grad.T @ a))
    report = mg.gradcheck(product, X, W, raise_on_failure=False)
    assert credit(report) == {"a": True, "b": False} and "transposed" in report.cause


def in_numpy(x):
    out = np.empty(x.shape)
    for i, row in enumerate(x.tolist()):
        out[i] = np.tanh(row)
    return out.view(type(x))


@pytest.mark.parametrize("reference", [mg.tanh, np.tanh, in_numpy])
def test_gradcheck_with_a_reference(reference):
    assert mg.gradcheck(lambda x: 2 * mg.sigmoid(2 * x) - 1, X, reference=reference)
    with pytest.raises(mg.GradcheckError, match="the reference gives"):
        mg.gradcheck(lambda x: 0 * x, X, reference=reference)
    with pytest.raises(mg.GradcheckError, match="NoneType"):
        mg.gradcheck(lambda x: None, X, reference=reference)


def test_an_error_in_the_reference_is_not_the_students():
    for check in mg.gradcheck, lambda f, x, **options: report_of(f, f, x, **options):
        with pytest.raises(ZeroDivisionError):
            check(np.tanh, X, reference=lambda x: 1 / 0)


@pytest.mark.parametrize("after", [0, 1, 2, 3, 5, 12])
def test_an_exit_at_any_call_is_the_students_failure(after):
    def leaving(f):
        calls = iter(range(after))

        def call(*args):
            if next(calls, None) is None:
                sys.exit(3)
            return f(*args)

        return call

    double = mg.op(lambda x: 2 * x)
    double.backward(lambda grad, out, x: sys.exit(3))
    for report in [
        report_of(leaving(affine_forward), affine_backward, X, W, B),
        report_of(affine_forward, lambda dout, cache: sys.exit(3), X, W, B),
        report_of(leaving(softmax_loss), W, X, Y, 0.1),
        mg.gradcheck(leaving(mg.tanh), X, raise_on_failure=False),
        mg.gradcheck(double, X, raise_on_failure=False),
    ]:
        assert "sys.exit(3)" in report.failure and report.source.startswith(__file__)
    with pytest.raises(mg.GradcheckError, match="SystemExit"):
        mg.gradcheck(leaving(mg.tanh), X)


def test_a_crash_names_the_line_that_raised():
    def backward(dout, cache):
        x, w, _ = cache
        return np.dot(dout, w), x.T @ dout, dout.sum(axis=0)

    report = report_of(affine_forward, backward, X, W, B)
    assert report.source == f"{__file__}:{backward.__code__.co_firstlineno + 2}"
