"""The tests of cnn.py. `hw` is that file, and `check` compares its results with the answers."""

import numpy as np

from lm.course import part

pytest_plugins = "lm.course.plugin"


def convolution(rng):
    """x, W and b."""
    return rng.randn(2, 7, 2), rng.randn(3, 2, 4), rng.randn(4)


def parameters(rng, V=5, d=2, filters=3, time=4, scale=0.5):
    """M, C, c, W and b."""
    shapes = [(V, d), (3, d, filters), (filters,), (time // 2 * filters, V), (V,)]
    return [scale * rng.randn(*shape) for shape in shapes]


@part("conv1d_forward", points=2)
def test_conv1d_forward(hw, check, rng):
    """W[0] meets the earliest step of each window, and b is added once."""
    x, W, b = convolution(rng)
    as_if = {
        "the filter were flipped": {"W": W[::-1]},
        "b were left out": {"b": 0 * b},
        "b were added once for each k": {"b": 3 * b},
    }
    check.forward(hw.conv1d_forward, x, W, b, 0, as_if=as_if)


@part("conv1d_forward", points=1)
def test_conv1d_forward_with_padding(hw, check, rng):
    """The zeros go before the sequence only. After it, they would let the model see the future."""
    for padding in (2, 1):
        check.forward(hw.conv1d_forward, *convolution(rng), padding)


@part("conv1d_backward", points=3)
def test_conv1d_backward(hw, check, rng):
    """Each step of x is in several windows, and every window uses the same W and b."""
    check.backward(hw.conv1d_forward, hw.conv1d_backward, *convolution(rng), 0)


@part("conv1d_backward", points=3)
def test_conv1d_backward_with_padding(hw, check, rng):
    """The padding shifts the windows along x, and gets no gradient itself."""
    check.backward(hw.conv1d_forward, hw.conv1d_backward, *convolution(rng), 2)


@part("max_pool_forward", points=2)
def test_max_pool_forward(hw, check, rng):
    """The maximum is over time, and may be negative. The last window may end at the last step."""
    for width, stride in (2, 2), (3, 2), (7, 1):
        check.forward(hw.max_pool_forward, rng.randn(2, 7, 4) - 1, width, stride)


@part("max_pool_backward", points=1)
def test_max_pool_backward(hw, check, rng):
    """Only the step that held a window's maximum affects its output."""
    check.backward(hw.max_pool_forward, hw.max_pool_backward, rng.randn(2, 7, 4), 2, 2)


@part("max_pool_backward", points=1)
def test_max_pool_backward_with_overlapping_windows(hw, check, rng):
    """One step can hold the maximum of several windows."""
    check.backward(hw.max_pool_forward, hw.max_pool_backward, rng.randn(2, 7, 4), 3, 1)


@part("max_pool_backward", points=1)
def test_max_pool_backward_with_ties(hw, check, rng):
    """x is 1, 5, 5, 2, 2, 2, in two windows of 3. The first of the equal steps gets everything."""
    _, cache = hw.max_pool_forward(np.array([1.0, 5, 5, 2, 2, 2]).reshape(1, 6, 1), 3, 3)
    check.equal(hw.max_pool_backward(rng.randn(1, 2, 1), cache), "dx")


@part("avg_pool_forward", points=1)
def test_avg_pool_forward(hw, check, rng):
    """The mean is over the `width` steps of a window, for each example and channel."""
    for width, stride in (2, 2), (3, 2), (7, 1):
        check.forward(hw.avg_pool_forward, rng.randn(2, 7, 4), width, stride)


@part("avg_pool_backward", points=2)
def test_avg_pool_backward(hw, check, rng):
    """Each step of a window has an equal share in its mean, and may be in two windows."""
    check.backward(hw.avg_pool_forward, hw.avg_pool_backward, rng.randn(2, 8, 4), 3, 2)


@part("model_loss", points=5)
def test_model_loss(hw, check, rng):
    """Go back through every step of the forward pass. A token may occur several times."""
    histories = np.array([[0, 3, 1, 3], [2, 0, 0, 4]])
    check.loss(hw.model_loss, *parameters(rng), histories, np.array([1, 3]))


@part("train", points=1)
def test_train_for_three_steps(hw, check, rng):
    """Each step starts from the last one's parameters, and moves all five.

    In a loop over params, `w = w - lr * dw` makes a new array, and leaves the list as it was.
    """
    batches = [(rng.permutation(5)[None, :4], rng.randint(5, size=1)) for _ in range(3)]
    check.parameters(hw.train(parameters(rng), batches, 0.1), "M C c W b")


@part("train", points=2, trains=True)
def test_train_on_real_text(hw, check, rng, text):
    """The model must learn to predict a character from the six before it."""
    params, valid = parameters(rng, text.V, d=12, filters=32, time=6, scale=0.2), text.held_out(7)
    batches = [(ids[:, :-1], ids[:, -1]) for ids in text.batches(1500, 48, 7)]

    def loss(*params):
        return hw.model_loss(*params, valid[:, :-1], valid[:, -1])[0]

    check.learns(loss, params, lambda: hw.train(params, batches, 0.3))
