"""The tests of backprop.py. `hw` is that file, and `check` compares its results with answers."""

from unittest.mock import Mock

import numpy as np

from lm.course import part

pytest_plugins = "lm.course.plugin"


@part("affine_forward", points=1)
def test_affine_forward(hw, check, rng):
    """Each row of x is multiplied by W, and gets b added."""
    x, W, b = rng.randn(4, 3), rng.randn(3, 2), rng.randn(2)
    check.forward(hw.affine_forward, x, W, b, as_if={"b were left out": {"b": 0 * b}})


@part("affine_backward", points=3)
def test_affine_backward(hw, check, rng):
    """Every example of the batch uses the same W and b, so each adds to their gradients."""
    x, W, b = rng.randn(4, 3), rng.randn(3, 2), rng.randn(2)
    check.backward(hw.affine_forward, hw.affine_backward, x, W, b)


@part("tanh_forward", points=1)
def test_tanh_forward(hw, check, rng):
    """tanh runs from -1 to 1, however large x is."""
    check.forward(hw.tanh_forward, rng.randn(2, 3))
    check.forward(hw.tanh_forward, np.array([-1000.0, 0.0, 1000.0]))


@part("tanh_backward", points=2)
def test_tanh_backward(hw, check, rng):
    """dx is dout times the derivative. The cache holds tanh(x), and not x."""
    check.backward(hw.tanh_forward, hw.tanh_backward, rng.randn(2, 3))


@part("sigmoid_forward", points=1)
def test_sigmoid_forward(hw, check, rng):
    """The sigmoid rises from 0 to 1, however large x is."""
    x = rng.randn(2, 3)
    check.forward(hw.sigmoid_forward, x, as_if={"the sign of x were flipped": {"x": -x}})
    check.forward(hw.sigmoid_forward, np.array([-1000.0, 0.0, 1000.0]))


@part("sigmoid_backward", points=2)
def test_sigmoid_backward(hw, check, rng):
    """dx is dout times the derivative. The cache holds sigmoid(x), and not x."""
    check.backward(hw.sigmoid_forward, hw.sigmoid_backward, rng.randn(2, 3))


@part("softmax_forward", points=1)
def test_softmax_forward(hw, check, rng):
    """Each row sums to 1 by itself."""
    check.forward(hw.softmax_forward, rng.randn(3, 4))


@part("softmax_forward", points=1)
def test_softmax_forward_of_large_scores(hw, check, rng):
    """Adding a number to a row leaves its softmax as it was. Each row may need its own number."""
    check.forward(hw.softmax_forward, rng.randn(2, 4) + np.array([[1000], [-1000]]))


@part("softmax_backward", points=3)
def test_softmax_backward(hw, check, rng):
    """x[i, j] is in the numerator of out[i, j], and in the denominator of all of row i."""
    check.backward(hw.softmax_forward, hw.softmax_backward, rng.randn(3, 4))


@part("cross_entropy", points=3)
def test_cross_entropy(hw, check, rng):
    """The loss is a mean over the batch, in nats, and the gradient is that of the mean."""
    check.loss(hw.cross_entropy, rng.randn(5, 4), rng.randint(4, size=5))


@part("cross_entropy", points=1)
def test_cross_entropy_of_large_scores(hw, check, rng):
    """log(softmax) is log(0) here. Simplify the logarithm on paper before you compute it."""
    scores = rng.randn(2, 3) + np.array([[1000, 0, 0], [0, 0, 1000]])
    check.forward(hw.cross_entropy, scores, np.array([1, 2]))


def assert_sorted(order, nodes):
    """`nodes` gives the name of each node of the graph."""
    assert isinstance(order, list), f"The result must be a list, not {type(order).__name__}."
    places = {node: place for place, node in enumerate(order)}
    for node, name in nodes.items():
        assert node in places, f"{name} is missing from the order."
    assert len(order) == len(nodes), f"{len(nodes)} nodes are listed {len(order)} times in all."
    for node, name in nodes.items():
        for each in node.inputs:
            assert places[each] < places[node], f"{name} comes before its input {nodes[each]}."


@part("topological_order", points=2)
def test_topological_order(hw, rng):
    """In y = f(x, h) with h = g(x), x is reached twice. It is listed once, before both h and y."""
    x = hw.Node(0.0)
    h = hw.Node(0.0, (x,))
    for y in hw.Node(0.0, (x, h)), hw.Node(0.0, (h, x)):
        assert_sorted(hw.topological_order(y), {x: "x", h: "h", y: "y"})
    nodes = [hw.Node(0.0)]
    for _ in range(30):
        inputs = [nodes[-1], nodes[rng.randint(len(nodes))], hw.Node(0.0)]
        nodes += [inputs[2], hw.Node(0.0, tuple(inputs[i] for i in rng.permutation(3)))]
    assert_sorted(hw.topological_order(nodes[-1]), {n: f"Node {i}" for i, n in enumerate(nodes)})


@part("topological_order", points=1)
def test_topological_order_of_a_long_chain(hw):
    """Python stops a recursion at 1,000 calls. Keep a stack of your own, in a list."""
    nodes = [hw.Node(0.0)]
    for _ in range(5000):
        nodes.append(hw.Node(0.0, (nodes[-1],)))
    assert_sorted(hw.topological_order(nodes[-1]), {n: f"Node {i}" for i, n in enumerate(nodes)})


def add(hw, a, b):
    return hw.Node(a.value + b.value, (a, b), lambda dout: (dout, dout))


def multiply(hw, a, b):
    return hw.Node(a.value * b.value, (a, b), lambda dout: (dout * b.value, dout * a.value))


@part("backpropagate", points=2)
def test_backpropagate(hw, check, rng):
    """The graph is y = (a + b) * c. The root's gradient is dout, and it flows from there."""
    a, b, c = (hw.Node(rng.randn(2)) for _ in range(3))
    y = multiply(hw, add(hw, a, b), c)
    hw.backpropagate(y, rng.randn(2))
    for name, node in {"y": y, "c": c, "b": b, "a": a}.items():
        check.equal(node.grad, f"{name}.grad")


@part("backpropagate", points=2)
def test_backpropagate_through_shared_nodes(hw, check, rng):
    """The graph is s = x * x, y = s * x + s. A node's gradient is the sum over all its uses."""
    x = hw.Node(rng.randn(2))
    s = multiply(hw, x, x)
    s.backward = Mock(wraps=s.backward)  # which counts its calls
    hw.backpropagate(add(hw, multiply(hw, s, x), s), rng.randn(2))
    calls = s.backward.call_count
    assert calls == 1, (
        f"s.backward was called {calls} times. Call it once, when s.grad is complete."
    )
    check.equal(s.grad, "s.grad")
    check.equal(x.grad, "x.grad")


@part("train", points=2)
def test_train_for_three_steps(hw, check, rng):
    """Each step starts from the last one's parameters, and from gradients of zero."""
    params = [rng.randn(3, 2), rng.randn(2), rng.randn(2, 3), rng.randn(3)]
    batches = [(np.eye(3)[rng.randint(3, size=4)], rng.randint(3, size=4)) for _ in range(3)]
    check.parameters(hw.train(params, batches, 0.1), "W1 b1 W2 b2")


@part("train", points=2, trains=True)
def test_train_on_real_text(hw, check, rng, text):
    """The network must learn which character follows which."""
    V, H, one_hot, valid = text.V, 32, np.eye(text.V), text.held_out(2)

    def loss(W1, b1, W2, b2):
        h, _ = hw.tanh_forward(hw.affine_forward(one_hot[valid[:, 0]], W1, b1)[0])
        return hw.cross_entropy(hw.affine_forward(h, W2, b2)[0], valid[:, 1])[0]

    params = [rng.randn(V, H) / 2, np.zeros(H), rng.randn(H, V) / 10, np.zeros(V)]
    batches = [(one_hot[ids[:, 0]], ids[:, 1]) for ids in text.batches(1000, 64, 2)]
    check.learns(loss, params, lambda: hw.train(params, batches, 0.5))
