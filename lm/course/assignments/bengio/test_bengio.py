"""The tests of bengio.py. `hw` is that file, and `check` compares its results with the answers."""

import numpy as np

from lm.course import part

pytest_plugins = "lm.course.plugin"

HISTORIES = np.array([[0, 0], [0, 3], [3, 1]])


def parameters(rng, V=5, d=2, H=3, n=3, scale=0.5):
    """M, T, u, W, b and A."""
    shapes = [(V, d), ((n - 1) * d, H), (H,), (H, V), (V,), ((n - 1) * d, V)]
    return [scale * rng.randn(*shape) for shape in shapes]


@part("count_parameters", points=2)
def test_count_parameters(hw, check, rng):
    """Add up the sizes in the README's table. An n-gram's history has n - 1 tokens."""
    V, d, H = rng.randint(10, 100, size=3).tolist()
    for direct in (False, True):
        as_if = {
            "the history had n tokens": {"n": 5},
            "direct were ignored": {"direct": not direct},
        }
        check.result(hw.count_parameters, V, d, H, 4, direct, as_if=as_if)


@part("windows", points=2)
def test_windows(hw, check, rng):
    """Every token is predicted, and then the end. BOUNDARY fills the places before the start."""
    for length, n in (3, 3), (4, 2), (1, 4):
        check.result(hw.windows, rng.randint(1, 10, size=length).tolist(), n)


@part("embed_forward", points=2)
def test_embed_forward(hw, check, rng):
    """A row of x holds all d numbers of the oldest token, then all of the next, and so on."""
    as_if = {"the newest token came first": {"histories": HISTORIES[:, ::-1]}}
    check.forward(hw.embed_forward, rng.randn(5, 3), HISTORIES, as_if=as_if)


@part("embed_backward", points=1)
def test_embed_backward(hw, check, rng):
    """Each piece of dout goes back to the row of M that it came from. Other rows get zeros."""
    histories = rng.permutation(7)[:6].reshape(3, 2)
    check.backward(hw.embed_forward, hw.embed_backward, rng.randn(7, 4), histories)


@part("embed_backward", points=2)
def test_embed_backward_with_repeated_tokens(hw, check, rng):
    """A row of M that was used several times gets the sum of its gradients."""
    check.backward(hw.embed_forward, hw.embed_backward, rng.randn(5, 4), HISTORIES)


@part("scores_forward", points=2)
def test_scores_forward(hw, check, rng):
    """The scores are the sum of three terms, with no softmax yet."""
    _, T, u, W, b, A = parameters(rng)
    as_if = {f"{name} were left out": {name: 0 * w} for name, w in dict(u=u, b=b, A=A).items()}
    check.forward(hw.scores_forward, rng.randn(2, 4), T, u, W, b, A, as_if=as_if)


@part("scores_backward", points=6)
def test_scores_backward(hw, check, rng):
    """x reaches the scores along two paths: through A, and through the hidden layer."""
    check.backward(hw.scores_forward, hw.scores_backward, rng.randn(2, 4), *parameters(rng)[1:])


@part("model_loss", points=3)
def test_model_loss(hw, check, rng):
    """Run the layers forwards and keep their caches, then run them backwards in reverse order."""
    check.loss(hw.model_loss, *parameters(rng), HISTORIES, np.array([3, 1, 0]))


@part("neighbours", points=2)
def test_neighbours(hw, check, rng):
    """The cosine ignores the vectors' lengths, and a token is not its own neighbour."""
    M = rng.randn(12, 3) * np.exp(rng.randn(12, 1))
    for token in (0, 4, 11):
        check.result(hw.neighbours, M, token, 5)


@part("train", points=1)
def test_train_for_three_steps(hw, check, rng):
    """Each step starts from the last one's parameters, and moves all six.

    In a loop over params, `w = w - lr * dw` makes a new array, and leaves the list as it was.
    """
    batches = [(rng.randint(5, size=(4, 2)), rng.randint(5, size=4)) for _ in range(3)]
    check.parameters(hw.train(parameters(rng), batches, 0.1), "M T u W b A")


@part("train", points=2, trains=True)
def test_train_on_real_text(hw, check, rng, text):
    """The model must learn to predict a character from the four before it."""
    params, valid = parameters(rng, text.V, d=12, H=64, n=5, scale=0.1), text.held_out(5)
    batches = [(ids[:, :-1], ids[:, -1]) for ids in text.batches(2000, 64, 5)]

    def loss(*params):
        return hw.model_loss(*params, valid[:, :-1], valid[:, -1])[0]

    check.learns(loss, params, lambda: hw.train(params, batches, 0.5))
