"""grad, jacobian, hessian, jvp and hvp, and ops of the user's own."""

import numpy as np
import pytest

import minigrad as mg
from tests.minigrad.helpers import assert_all_close, assert_close, leaf, normal


def test_grad_nests_to_any_order():
    f, found = (lambda x: mg.sin(2 * x)), []
    for _ in range(5):
        f = mg.grad(f)
        found.append(f(np.float64(0.3)))
    assert_all_close(found, [2**n * np.sin(0.6 + n * np.pi / 2) for n in range(1, 6)])


def test_the_derivatives_of_a_polynomial_run_out_at_zero():
    f, found = (lambda x: x**3), []
    for _ in range(5):
        f = mg.grad(f)
        found.append(f(0).item())
    assert found == [0, 0, 6, 0, 0]


def test_an_inner_derivative_treats_the_outer_variable_as_constant():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * y)(x))(3.0).item() == 6
    assert mg.grad(lambda x: x * mg.jvp(lambda y: x * y * y, x, 1.0)[1])(2.0).item() == 24


def test_a_gradient_can_be_differentiated_by_what_the_function_closes_over():
    w = leaf(3)
    slope = mg.grad(lambda x: w * w * x)(1.0)
    assert w.grad is None
    slope.backward()
    assert w.grad.item() == 6


def test_grad_takes_argnums_and_options_and_works_under_no_grad():
    def f(a, b, unused, power):
        return a * b**power

    with mg.no_grad():
        found = mg.grad(f, (1, 0, 2))(2.0, 3.0, [1.0, 1.0], power=2)
    assert_all_close(found, [12, 9, [0, 0]])
    assert not any(g.requires_grad for g in found)


def test_one_tensor_given_twice_counts_as_two_inputs():
    x = leaf(3)
    assert_all_close(mg.grad(lambda a, b: a * a * b, (0, 1))(x, x), [18, 9])


def test_gradients_by_a_result_and_by_what_it_came_from():
    x = leaf(2)
    h = x * x
    assert_all_close(mg.gradients(h * x, [h, x]), [2, 12])
    assert x.grad is None


def test_backward_can_be_recorded_and_differentiated():
    x = leaf([1.0, 2.0])
    (x**3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    (first * first).sum().backward()
    assert_close(x.grad, [36, 288])


def test_the_jacobian_of_softmax():
    x = normal(4)
    p = np.exp(x) / np.exp(x).sum()
    assert_close(mg.jacobian(mg.softmax, x), np.diag(p) - np.outer(p, p))
    assert_close(mg.hessian(mg.logsumexp)(x), np.diag(p) - np.outer(p, p))


def test_jacobians_and_hessians_of_several_inputs():
    A, v = normal(2, 3), normal(3)
    by_A, by_v = mg.jacobian(mg.matmul, (A, v))
    assert_all_close([by_A, by_v], [np.eye(2)[:, :, None] * v, A])
    (uu, uv), (vu, vv) = mg.hessian(lambda u, v: u @ A @ v + v @ v, (normal(2), v))
    assert_all_close([uu, uv, vu, vv], [np.zeros((2, 2)), A, A.T, 2 * np.eye(3)])


def test_functions_that_ignore_their_input_or_are_linear():
    x = normal(2)
    assert_close(mg.jvp(lambda x: mg.ones(3), x, x)[1], np.zeros(3))
    assert_close(mg.jvp(lambda x: x, x, 2 * x)[1], 2 * x)
    assert_close(mg.hvp(mg.sum, x, x)[1], np.zeros(2))
    assert_close(mg.hessian(mg.sum, x), np.zeros((2, 2)))


def test_products_can_be_differentiated_by_their_vectors():
    x = normal(3)
    by_v = mg.jacobian(lambda v: mg.jvp(mg.softmax, x, v)[1], normal(3, seed=1))
    assert_close(by_v, mg.jacobian(mg.softmax, x))
    by_v = mg.jacobian(lambda v: mg.hvp(mg.logsumexp, x, v)[1], normal(3, seed=1))
    assert_close(by_v, mg.hessian(mg.logsumexp, x))


def tied_loss(M):
    """One matrix as the embeddings, both recurrent weights, the first state and the output."""
    h = mg.rnn(mg.embedding(M, [[0, 2, 2]]), M[:1], M, M)
    return mg.affine_cross_entropy([h, mg.layer_norm(h, M[0], M[0])], [M.T, M], M[1], [[2, 2, 1]])


def test_higher_derivatives_of_tied_weights_through_fused_ops():
    M, v, h = normal(3, 3) / 2, normal(3, 3, seed=1), 1e-6

    def curvature(M):
        return mg.hvp(tied_loss, M, v)[1]

    for f, derivative in [
        (tied_loss, (mg.grad(tied_loss)(M) * v).sum()),
        (mg.grad(tied_loss), curvature(M)),
        (mg.grad(tied_loss), (mg.hessian(tied_loss, M) * v).sum(axis=(2, 3))),
        (curvature, mg.jvp(curvature, M, v)[1]),
    ]:
        assert_close(derivative, (f(mg.tensor(M + h * v)) - f(mg.tensor(M - h * v))) / 2 / h, 1e-6)


def test_mistakes_are_named():
    with pytest.raises(mg.GraphError, match=r"shape \(2,\) is not a single number"):
        mg.grad(mg.tanh)([1.0, 2.0])
    with pytest.raises(TypeError, match="must return a tensor"):
        mg.grad(lambda x: x.item())(1.0)
    with pytest.raises(ValueError, match=r"vector of shape \(1,\) for an input of shape \(2,\)"):
        mg.jvp(mg.tanh, [1.0, 2.0], [1.0])


# Ops of the user's own


def make(forward, rule=None):
    made = mg.op(forward)
    if rule:
        made.backward(rule)
    return made


def test_a_users_op_has_every_order_of_derivative():
    cube = make(lambda x: x**3, lambda grad, out, x: 3 * x**2 * grad)
    assert type(cube(np.ones(2))) is np.ndarray
    assert [f(2.0).item() for f in (mg.grad(cube), mg.grad(mg.grad(cube)))] == [12, 12]


def test_a_users_op_takes_options_and_is_unbroadcast():
    @mg.op
    def scaled(a, b, *, by=2):
        return by * a * b

    @scaled.backward
    def _(grad, out, a, b, *, by):
        return by * b * grad, by * a * grad

    a, b = leaf([1.0, 2.0]), leaf(5)
    (scaled(a, b) + scaled(b=b, a=a, by=3)).sum().backward()
    assert_all_close([a.grad, b.grad], [[25, 25], 15])


def test_a_rule_for_one_input_runs_only_if_that_input_needs_it():
    product = mg.op(lambda a, b: a * b)
    product.backward_for("a")(lambda grad, out, a, b: grad * b)
    product.backward_for("b")(lambda *args: pytest.fail("b needs no gradient"))
    assert mg.grad(product)(2.0, mg.tensor(3.0)).item() == 3


def test_a_users_op_that_works_in_place_spoils_nothing():
    @mg.op
    def rectify(x):
        x *= x > 0
        return x

    @rectify.backward
    def _(grad, out, x):
        grad *= x > 0
        return grad

    for create_graph in (False, True):
        x, y = leaf([-1.0, 1.0]), leaf([0.0, 0.0])
        (rectify(x) + y).backward([3, 3], create_graph=create_graph)
        assert_all_close([x, x.grad, y.grad], [[-1, 1], [0, 3], [3, 3]])


@pytest.mark.parametrize(
    "rule, message",
    [
        (None, "has no derivative"),
        (lambda grad, out, a, b: None, "no gradient for a"),
        (lambda grad, out, a, b: grad, "no gradient for b"),
        (lambda grad, out, a, b: (grad, grad, grad), "3 gradients for 2 arguments"),
        (lambda grad, out, a, b: (grad.T, grad), r"shape \(3, 2\) for a, of shape \(2, 3\)"),
        (lambda grad, out, a, b: (grad, grad[0]), r"shape \(3,\) for b, of shape \(2, 3\)"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(rule, message):
    x = leaf(np.ones((2, 3)))
    with pytest.raises(mg.GraphError, match=message):
        make(lambda a, b: a + b, rule)(x, x).sum().backward()


def test_a_tensor_hidden_from_an_op_is_refused():
    w = leaf(2)
    with pytest.raises(TypeError, match="must be one of its arguments"):
        make(lambda x: x * w)(leaf(1))
    with pytest.raises(TypeError, match="by is an option"):
        make(lambda x, *, by: x * by)(leaf(1), by=w)


def test_a_rule_that_leaves_the_graph_has_no_second_derivative():
    root = make(lambda x: np.cbrt(x), lambda grad, out, x: grad / (3 * np.cbrt(x) ** 2))
    x = mg.tensor(1.0, device="cpu")
    assert mg.grad(root)(x).item() == pytest.approx(1 / 3)
    with pytest.raises(TypeError, match="cut this tensor"):
        mg.grad(mg.grad(root))(x)
    sinh = make(lambda x: np.sinh(x), lambda grad, out, x: grad * np.cosh(x))
    assert mg.grad(mg.grad(sinh))(x).item() == pytest.approx(np.sinh(1))


def test_a_users_fused_op_runs_its_kernel_first_and_its_definition_beyond():
    calls = []
    cube = mg.fused(lambda x: x * x * x)

    @cube.kernel
    def _(x):
        calls.append("kernel")
        return x**3, lambda grad: [3 * x**2 * grad]

    assert mg.grad(cube)(2.0).item() == 12 and calls == ["kernel"]
    with mg.unfused():
        assert mg.grad(cube)(2.0).item() == 12 and calls == ["kernel"]
    assert mg.grad(mg.grad(cube))(3.0).item() == 18


def test_an_observer_sees_both_passes_in_order():
    events = []
    with mg.observe(events.append):
        mg.tanh(leaf(1) * 2).backward()
    mg.exp(leaf(1))
    seen = [f"{event.phase} {event.op.name}" for event in events]
    assert seen == ["forward multiply", "forward tanh", "backward tanh", "backward multiply"]
