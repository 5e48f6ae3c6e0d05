"""The tests of rnn.py. `hw` is that file, and `check` compares its results with the answers."""

import numpy as np

from lm.course import part

pytest_plugins = "lm.course.plugin"

NAMES = "M W U b W_out b_out"


def cell(rng, gates=(), time=()):
    """x, h, W, U and b."""
    shapes = [(2, *time, 4), (2, 3), (*gates, 4, 3), (*gates, 3, 3), (*gates, 3)]
    return [rng.randn(*shape) / 2 for shape in shapes]


def parameters(rng, V=5, n=2, H=3, scale=0.5):
    """M, W, U, b, W_out and b_out."""
    shapes = [(V, n), (3, n, H), (3, H, H), (3, H), (H, V), (V,)]
    return [scale * rng.randn(*shape) for shape in shapes]


@part("rnn_cell_forward", points=1)
def test_rnn_cell_forward(hw, check, rng):
    """All three terms are inside the tanh."""
    x, h, W, U, b = cell(rng)
    as_if = {"U were transposed": {"U": U.T}, "b were left out": {"b": 0 * b}}
    check.forward(hw.rnn_cell_forward, x, h, W, U, b, as_if=as_if)


@part("rnn_cell_backward", points=2.5)
def test_rnn_cell_backward(hw, check, rng):
    """Go back through the tanh first. U is square, so a missing transpose raises no error."""
    check.backward(hw.rnn_cell_forward, hw.rnn_cell_backward, *cell(rng))


@part("gru_cell_forward", points=2)
def test_gru_cell_forward(hw, check, rng):
    """r multiplies the product h U[2], and z is the share of the old state that is kept."""
    x, h, W, U, b = cell(rng, gates=[3])
    weights = {"W": W, "U": U, "b": b}
    as_if = {
        "z and r were swapped": {name: w[[1, 0, 2]] for name, w in weights.items()},
        "z and 1 - z were swapped": {
            name: np.stack([-w[0], *w[1:]]) for name, w in weights.items()
        },
        "r were left out": {"b": b + np.array([[0], [100], [0]])},
        "b were left out": {"b": 0 * b},
    }
    check.forward(hw.gru_cell_forward, x, h, W, U, b, as_if=as_if)


@part("gru_cell_backward", points=5)
def test_gru_cell_backward(hw, check, rng):
    """x reaches the output along three paths, and h along four. z is in both of its terms."""
    check.backward(hw.gru_cell_forward, hw.gru_cell_backward, *cell(rng, gates=[3]))


@part("gru_forward", points=2)
def test_gru_forward(hw, check, rng):
    """Time is axis 1. The first step reads h0, and each other one the state before it."""
    xs, h0, W, U, b = cell(rng, gates=[3], time=[5])
    check.forward(hw.gru_forward, xs, h0, W, U, b, as_if={"h0 were ignored": {"h0": 0 * h0}})


@part("gru_backward", points=5)
def test_gru_backward(hw, check, rng):
    """Go from the last step to the first. Every step adds to the gradients of W, U and b."""
    check.backward(hw.gru_forward, hw.gru_backward, *cell(rng, gates=[3], time=[5]))


@part("model_loss", points=3)
def test_model_loss(hw, check, rng):
    """The targets are one step ahead of the inputs, and a token may occur several times."""
    check.loss(hw.model_loss, *parameters(rng), np.array([[0, 3, 1, 3, 2], [2, 0, 0, 4, 1]]))


@part("train", points=1)
def test_train_for_three_steps(hw, check, rng):
    """A gradient whose norm is below max_norm is left as it is."""
    batches = list(rng.randint(5, size=(3, 2, 4)))
    check.parameters(hw.train(parameters(rng), batches, 0.1, 100.0), NAMES)


@part("train", points=1.5)
def test_train_with_clipping(hw, check, rng):
    """There is one norm, and one factor, for all six gradients."""
    batches = list(rng.randint(5, size=(3, 2, 4)))
    check.parameters(hw.train(parameters(rng), batches, 2.0, 0.05), NAMES)


@part("train", points=2, trains=True)
def test_train_on_real_text(hw, check, rng, text):
    """The GRU must learn to predict the next character."""
    params, batches = parameters(rng, text.V, n=16, H=48, scale=0.2), text.batches(400, 16, 17)

    def loss(*params):
        return hw.model_loss(*params, text.held_out(17))[0]

    check.learns(loss, params, lambda: hw.train(params, batches, 2.0, 0.5))
