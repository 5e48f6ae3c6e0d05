"""`gradcheck` on tensors: what passes, what fails, and what the report says."""

import doctest
import inspect
import json
import pickle
import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.backend import xp
from minigrad.check import central_difference


def leaf(values, dtype=np.float64):
    return mg.tensor(values, requires_grad=True, dtype=dtype)


def normal(*shape):
    return leaf(np.random.default_rng(shape).normal(size=shape))


def with_rule(forward, rule):
    op = mg.op(forward)
    op.backward(rule)
    return op


def failure(f, *inputs, **options):
    with pytest.raises(mg.GradcheckError) as caught:
        mg.gradcheck(f, *inputs, **options)
    return caught.value.report


@mg.op
def square(x):
    return x * x


@square.backward
def square_rule(grad, out, x):
    return 3 * x * grad


class Net(mg.nn.Module):
    def __init__(self, activation=mg.tanh, width=4):
        self.hidden, self.out = mg.nn.Linear(width, width), mg.nn.Linear(width, 2)
        self.activation = activation

    def forward(self, x):
        return self.out(mg.dropout(self.activation(self.hidden(x)), 0.3, self.training))


def test_the_plain_check_that_students_read_first():
    failed, attempted = doctest.testmod(central_difference)
    assert attempted and not failed


# Faults reported by users of other checkers


def test_float32_is_checked_in_float64_and_left_as_it_was():
    x = leaf([100.0], np.float32)
    x.grad = grad = mg.ones(1)
    array = x.array
    assert mg.gradcheck(lambda x: 3 * x, x).worst_error < 1e-9
    assert x.array is array and x.dtype == np.float32 and x.item() == 100
    assert x.grad is grad and grad.item() == 1


def test_relu_beside_zero_is_a_kink():
    report = mg.gradcheck(mg.relu, leaf([1.0, 1e-7, -2.0]))
    assert report.kinks == [("x", (1,))] and "kink" in str(report)


def test_a_tie_in_max_pooling_is_a_kink():
    report = mg.gradcheck(lambda x: mg.max_pool1d(x, 2), leaf([[[3.0], [3.0], [1.0], [2.0]]]))
    assert sorted(index for _, index in report.kinks) == [(0, 0, 0), (0, 1, 0)]
    assert report.inputs[0].confirmed == 2


def test_a_square_whose_rule_gives_3x():
    report = failure(square, leaf(2.0))
    assert (report.op, report.argument, report.index) == ("square", "x", ())
    assert (report.analytic, report.numeric) == pytest.approx((6, 4))
    assert report.cause == "off by a factor of 1.5"


def test_a_softmax_whose_rule_gives_zeros():
    softmax = with_rule(mg.softmax.forward, lambda grad, out, x, axis: 0 * grad)
    assert failure(softmax, normal(2, 3)).cause == "the gradient is all zeros"


@pytest.mark.parametrize("size", [1e-8, 1e-14, 1e-100, 1e100])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_no_absolute_floor_hides_a_fault(size, scale):
    wrong = with_rule(lambda x: size * x * x, lambda grad, out, x: size * 2.02 * x * grad)
    assert failure(wrong, normal(3) * scale).cause == "off by a factor of 1.01"


def test_sqrt_of_a_negative_number_is_not_finite():
    report = failure(lambda x: 2 * mg.sqrt(x), leaf([4.0, -1.0]))
    assert "Not finite here" in str(report) and (report.op, report.index) == ("sqrt", (1,))


def test_dropout_keeps_its_mask_and_the_generators_are_left_alone():
    def f(x):
        return mg.dropout(x, 0.5) * np.random.rand(20) * random.random()

    def states():
        return mg.get_rng_state(), np.random.get_state()[2], random.getstate()

    before = states()
    assert mg.gradcheck(f, normal(20)).inputs[0].confirmed == 20
    assert states() == before


# No false alarms


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (mg.log, [1e-12, 1e-7, 1.0, 1e12]),
        (mg.sqrt, [1e-20, 1e20]),
        (mg.exp, [-300.0, 0.0, 300.0]),
        (lambda x: 1 / x, [1e-7, -1e-9]),
        (mg.sin, [1e3, 1e6]),
        (lambda x: mg.sin(1e4 * x), [0.3, 1.1]),
        (lambda x: mg.tanh(1e7 * x), [0.0, 1e-7]),
        (lambda x: x**3, [0.0]),
        (lambda x: (x + 1e8) - 1e8, [0.3, 1.7]),
        (lambda x: (x + 1e12) - 1e12, [0.3, 1.7]),
        (lambda x: x.astype(np.float32) * 3, [0.3, 1.7]),
        (lambda x: x + mg.tanh(x.astype(np.float32)), [0.3, 1.7]),
        (lambda x: mg.softmax(x).sum(), [0.3, 1.7, -1.0]),
        (lambda x: mg.cross_entropy(x, np.array(0)), [50.0, 0.0, 22.0]),
        (mg.gelu, [-6.0, -7.0, -7.2, -8.0]),
        (lambda x: x / (abs(x) + 1e-12), [0.0]),
        (mg.step, [0.0, 1.0]),
        (lambda x: ((x + 1e3) ** 2).mean() - (x + 1e3).mean() ** 2, [1e-7, 3e-7, -2e-7]),
        (lambda x: 1e-10 / x + 1e15, [1e-8]),
        (lambda x: x.max(), [2.0, 2.0, 2.0]),
        (lambda x: mg.softmax(x + np.array([0, -np.inf, 0])), [0.3, 1.7, -1.0]),
    ],
)
def test_hard_but_right(f, values):
    for seed in range(3):
        assert mg.gradcheck(f, leaf(values), seed=seed, raise_on_failure=False).failure is None


def test_rounding_in_a_rule_is_no_fault():
    softplus = with_rule(
        lambda x: xp(x).log1p(xp(x).exp(x)), lambda g, y, x: g * (1 - mg.sigmoid(-x))
    )
    assert mg.gradcheck(softplus, leaf([-45.0, -50.0])).inputs[0].unresolved == 2


def test_a_report_says_when_noise_hid_everything():
    report = failure(lambda x: 1e-20 * x + 1e5, normal(3))
    assert report.inputs[0].unresolved == 3 and "no derivative by x was confirmed" in str(report)
    assert report.inconclusive and not report and report.to_dict()["passed"] is False


# No false passes


@pytest.mark.parametrize(
    "f",
    [
        lambda x: square(x) + 1e10,
        lambda x: (square(x) + 1e8) - 1e8,
        lambda x: 1e-20 * square(x) + 1e5,
        lambda x: square(x).astype(np.float32),
        lambda x: mg.relu(x - x) + square(x),
        lambda x: mg.softmax(square(x) + np.array([0, -np.inf, 0])),
    ],
)
def test_noise_kinks_and_masks_hide_no_fault(f):
    assert failure(f, normal(3)).op == "square"


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: (x.detach() * x).sum() + y.sum() + 1e15,
        lambda x, y: (x.detach() * x).sum() + 1e15,  # y's zeros are right, but excuse nothing
        lambda x, y: (x.detach() * x + 1e15, 2 * y),
        lambda x, y: (x.detach() + 1e20, 2 * y),  # it looks constant
    ],
)
def test_an_input_that_noise_hid_is_no_pass(f):
    assert failure(f, normal(3), normal(2)).inconclusive


def test_a_gradient_that_is_zero_but_for_rounding_is_no_obstacle():
    assert mg.gradcheck(lambda x, shift: mg.softmax(x + shift), normal(3), leaf(0.3))


@pytest.mark.parametrize("size", [1, 20])
def test_a_vjp_that_draws_a_new_mask_fails(size):
    def mask(x):
        return xp(x).asarray(np.random.rand(*x.shape) < 0.7)

    drop = with_rule(lambda x: x * mask(x), lambda grad, out, x: grad * mask(x))
    for seed in range(5):
        np.random.seed(seed)
        report = failure(lambda x: mg.tanh(drop(x)), normal(size))
        assert "new random numbers" in report.cause and report.op == "<lambda>"


@pytest.mark.parametrize("x", [-4.0, 0.0])
def test_a_nan_from_the_untaken_branch_of_where_comes_with_its_remedy(x):
    def f(x):
        return mg.where(x > 0, 2 * mg.sqrt(x) + 1, 0)

    report = failure(f, leaf([x, 9.0]))
    assert report.op == "sqrt" and "The fault is in" not in report.failure
    line = inspect.getsourcelines(f)[1] + 1
    assert f"untaken branch of the where at {__file__}:{line}" in str(report)
    assert "where(x > 0, sqrt(where(x > 0, x, 1)), 0)" in str(report)
    assert mg.gradcheck(lambda x: mg.where(x > 0, mg.sqrt(mg.where(x > 0, x, 1)), 0), [x, 9.0])


def test_where_is_blamed_only_for_its_untaken_branch():
    assert "discarded later" in str(failure(lambda x: mg.sqrt(x)[1], leaf([-4.0, 9.0])))
    assert "untaken" not in str(failure(lambda x: mg.where(x < 1, mg.sqrt(x), 0), leaf([0.0, 9])))


def test_a_small_fault_shows_through_hidden_float32():
    def forward(x):
        return mg.tanh(x.astype(np.float32)).astype(np.float64)

    wrong = with_rule(forward, lambda grad, out, x: 1.01 * grad * (1 - out * out))
    report = failure(wrong, normal(3))
    assert report.analytic / report.numeric == pytest.approx(1.01, abs=1e-3)


def test_a_gradient_too_small_for_any_one_element_shows_along_a_direction():
    wrong = with_rule(lambda x: (1e-4 * x).sum() + 1e10, lambda grad, out, x: 0 * x)
    assert failure(wrong, normal(300, 300)).index is None


def test_the_elements_beside_a_kink_are_still_checked():
    leaky = with_rule(mg.relu.forward, lambda grad, out, x: grad * (x > 0) + 0.01 * grad * (x < 0))
    assert failure(leaky, leaf([0.0, 1.0, -1e-7])).index == (2,)


def test_a_small_wrong_element_beside_a_huge_output():
    wrong = with_rule(mg.exp.forward, lambda grad, out, x: grad * out * (1 + (x < 0)))
    assert failure(wrong, leaf([-3.0, 40.0])).index == (0,)


@pytest.mark.parametrize(
    ("f", "value"),
    [(mg.sqrt, 0.0), (mg.log, 0.0), (mg.exp, 1e3), (mg.tanh, np.inf), (mg.step, np.nan)],
)
def test_what_is_not_finite_never_passes(f, value):
    assert failure(f, leaf([1.0, value])).cause == "not finite here"


def test_a_function_that_changes_between_calls_fails():
    rng = np.random.default_rng(0)
    assert "different results" in failure(lambda x: x * rng.normal(), normal(2)).failure


# Blame


def test_blame_names_the_op_and_its_lines_within_a_network():
    def activation(h):
        return square(mg.tanh(h))

    report = failure(Net(activation), normal(3, 4))
    assert (report.op, report.argument, report.cause) == ("square", "x", "off by a factor of 1.5")
    assert report.source == f"{__file__}:{inspect.getsourcelines(square_rule)[1]}"
    assert report.called_at == f"{__file__}:{inspect.getsourcelines(activation)[1] + 1}"
    assert [each.name for each in report.inputs if each.wrong] == ["x", "hidden.W", "hidden.b"]


def test_blame_names_the_argument_and_the_worst_element():
    def rule(grad, out, a, b):
        return grad * b, grad * (a + xp(a).asarray([[0, 0.1], [2, 0]]))

    report = failure(with_rule(lambda a, b: a * b, rule), normal(2, 2), leaf([[1.0, 2], [3, 4]]))
    assert (report.argument, report.index, report.output_index) == ("b", (1, 0), (1, 0))
    assert report.analytic - report.numeric == pytest.approx(2) and report.cause is None


def test_a_gradient_of_the_wrong_shape_is_blamed():
    wrong = with_rule(lambda x: 2 * x, lambda grad, out, x: 2 * grad.T)
    report = failure(lambda x: mg.tanh(wrong(x)), normal(2, 3))
    assert report.cause == "the gradient is transposed" and "(3, 2)" in report.failure


def test_a_missing_or_crashing_rule_is_blamed():
    assert "no derivative" in failure(mg.op(square.forward), normal(2)).failure
    report = failure(with_rule(square.forward, lambda grad, out, x: 1 / 0), normal(2))
    assert report.op == "square" and "ZeroDivisionError" in report.failure


def test_an_op_that_draws_random_numbers_is_not_blamed_for_them():
    noisy = with_rule(lambda x: x + np.random.rand(), lambda grad, out, x: grad)
    assert failure(lambda x: square(noisy(x)), normal(3)).op == "square"


def test_no_op_is_blamed_for_a_detached_tensor():
    report = failure(lambda x: x * x.detach(), normal(3))
    assert report.op is None and "detach" in str(report)


# Modules, several inputs and outputs, second order, large inputs


def test_a_module_is_checked_by_its_parameters_and_left_as_it_was():
    net, x = Net(), mg.randn(3, 4)
    before = net.state_dict()
    for f, inputs in (net, [x]), (net.forward, [x]), (lambda: net(x).sum(), []):
        names = {each.name for each in mg.gradcheck(f, *inputs).inputs}
        assert len(names - {"x"}) == 4
    for name, parameter in net.named_parameters():
        assert parameter.grad is None and parameter.dtype == np.float32
        assert (parameter.numpy() == before[name]).all()


def test_a_parameter_cut_from_the_graph_fails():
    class Cut(mg.nn.Linear):
        def forward(self, x):
            return x @ self.W + self.b.detach()

    assert failure(Cut(2, 2), normal(3, 2)).argument == "b"


def without_graph(layer, x):
    with mg.no_grad():
        return layer(x)


@pytest.mark.parametrize(
    "cut",
    [
        lambda a, x: a(x).detach(),
        lambda a, x: mg.tensor(a(x).numpy()),
        lambda a, x: x @ a.W.detach() + a.b.detach(),
        without_graph,
    ],
)
def test_parameters_that_a_closure_cuts_from_the_graph_are_named(cut):
    a, b, x = mg.nn.Linear(3, 2), mg.nn.Linear(2, 2), mg.randn(4, 3)
    report = failure(lambda: b(cut(a, x)).sum())
    assert {each.name: each.wrong for each in report.inputs} == {
        **{"a.W": True, "a.b": True},
        **{"b.W": False, "b.b": False},
    }
    a.W.requires_grad = a.b.requires_grad = False  # the way to freeze a layer
    assert mg.gradcheck(lambda: b(cut(a, x)).sum())


def test_a_cut_leaf_is_found_wherever_it_is_kept():
    class Holder(SimpleNamespace):
        def loss(self, x):
            return x * self.w.detach()

    def loss(x, w):
        return x * w.detach()

    w, x = normal(2), leaf([1.0, 2.0])
    holder, nested = Holder(w=w, unused=normal(3)), {"layers": [w]}
    for f, inputs, name in [
        (holder.loss, [x], "w"),
        (lambda x: holder.loss(x), [x], "holder.w"),
        (lambda x, scale=w: loss(x, scale), [x], "scale"),
        (partial(loss, w=w), [x], "w"),
        (lambda x: loss(x, nested["layers"][0]), [x], "nested['layers'][0]"),
        (lambda pair: loss(*pair), [[x, w]], "pair[1]"),
        (lambda p: loss(**p), [{"x": mg.ones(2), "w": np.ones(2)}], "p['w']"),
    ]:
        report = failure(f, *inputs)
        assert report.argument == name and len(report.inputs) == 2


def test_a_leaf_made_at_each_call_is_not_checked():
    assert len(mg.gradcheck(lambda x: x * leaf(2.0), normal(2)).inputs) == 1


def test_running_statistics_are_left_as_they_were():
    class Counting(mg.nn.Module):
        def __init__(self):
            self.calls, self.total = 0, mg.zeros(2)

        def forward(self, x):
            self.calls += 1
            self.total += x.detach()
            return 2 * x

    module = Counting()
    assert mg.gradcheck(module, normal(2)) and mg.gradcheck(lambda x: module(x), normal(2))
    assert module.calls == 0 and module.total.tolist() == [0, 0]


def test_inputs_of_every_kind():
    def names(f, *inputs):
        return [each.name for each in mg.gradcheck(f, *inputs).inputs]

    x = normal(2, 3)
    assert names(mg.tanh, np.ones(3)) == names(mg.tanh, [1, 2]) == names(mg.tanh, 0.5) == ["x"]
    assert names(mg.cross_entropy, x, np.array([0, 2])) == ["logits"]
    assert names(lambda a, b: a * b, x, mg.ones(3)) == ["a"]
    assert len(names(lambda a, b: a * b, x, x)) == 1
    assert len(names(mg.concatenate, [x, normal(1, 3)])) == 2
    assert len(names(mg.nn.LSTM(3, 2), normal(1, 2, 3))) == 4  # its result is nested
    earlier = x * 2
    assert names(lambda y: y * earlier + x, normal(3)) == ["y"]
    with mg.no_grad():
        assert names(mg.tanh, earlier) == ["x"]


@pytest.mark.parametrize(
    ("f", "inputs", "message"),
    [
        (lambda x: x.numpy(), [[1.0]], "check_backward"),
        (mg.argmax, [[1.0]], "tensors of floats"),
        (lambda: mg.ones(1), [], "nothing to differentiate"),
        (mg.tanh, [np.ones(0)], "nothing to check"),
    ],
)
def test_what_cannot_be_checked_is_refused(f, inputs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.gradcheck(f, *inputs)


def test_second_order():
    assert mg.gradcheck(Net(), normal(3, 4), order=2).order == 2
    frozen = with_rule(square.forward, lambda g, out, x: 2 * g * getattr(x, "array", x))
    assert mg.gradcheck(frozen, normal(3))
    report = failure(lambda x: mg.tanh(frozen(x)), normal(3), order=2)
    assert (report.op, report.argument, report.order) == ("square", "x", 2)


def test_second_order_finds_a_kernel_that_differs_from_its_definition():
    double = mg.fused(lambda x: 2 * x)
    double.kernel(lambda x: (3 * x, lambda grad: [3 * grad]))
    assert mg.gradcheck(double, normal(3))
    assert "when it is recorded" in failure(double, normal(3), order=2).failure


def test_second_order_blames_an_op_that_only_a_rule_uses():
    cube = with_rule(lambda x: x**3, lambda grad, out, x: 3 * grad * square(x))
    assert mg.gradcheck(cube, normal(3))
    assert failure(cube, normal(3), order=2).op == "square"


@pytest.mark.parametrize("activation", [mg.tanh, mg.relu])
def test_a_large_input_takes_few_evaluations_and_is_narrowed_to_the_element(activation):
    calls = []

    def rule(grad, out, x):
        grad = grad.copy()
        grad[123, 45] *= 1.01
        return grad

    def f(x, last):
        calls.append(None)
        return activation(last(x))

    x = np.random.default_rng(0).normal(size=(200, 200))
    x[::2], x[123, 45] = 0, 0.7  # for relu, half the elements sit on the kink
    assert mg.gradcheck(f, x, lambda x: x).inputs[0].method == "directions"
    assert len(calls) < 500
    assert failure(f, x, with_rule(lambda x: 1 * x, rule)).index == (123, 45)


# The report


def test_the_report_as_text_html_and_json():
    x = leaf([1.0, 2.0]).named("<b>\x1b[31m")
    report = mg.gradcheck(square, x, raise_on_failure=False)
    assert not report and not report.passed
    assert "\x1b" not in str(report) and "d output[1] / d x[1]" in str(report)
    assert "<b>" not in report._repr_html_() and "&lt;b&gt;" in report._repr_html_()
    data = json.loads(report.to_json())
    assert data["index"] == [1] and data["analytic"] == 6 and data["passed"] is False
    assert json.loads(failure(mg.sqrt, leaf(0.0)).to_json())["analytic"] in ("inf", "-inf")


def test_the_error_is_an_assertion_that_shows_the_report_and_crosses_processes():
    with pytest.raises(AssertionError, match=r"factor of 1\.5") as caught:
        mg.gradcheck(square, 2.0)
    assert pickle.loads(pickle.dumps(caught.value)).report == caught.value.report
