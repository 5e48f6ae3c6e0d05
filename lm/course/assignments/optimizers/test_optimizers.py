"""The tests of optimizers.py. `hw` is that file, and `check` compares its results with answers."""

import numpy as np

import minigrad as mg
from lm.course import part

pytest_plugins = "lm.course.plugin"

EPS = 0.01  # far larger than in practice, so that a misplaced eps shows
BETAS = (0.8, 0.95)


@part("sgd", points=1)
def test_sgd(hw, check, rng):
    """The loss falls in the direction opposite to the gradient."""
    w, g = rng.randn(2, 3)
    as_if = {"the step went uphill": {"g": -g}, "lr were left out": {"lr": 1}}
    check.result(hw.sgd, w, g, 0.1, as_if=as_if)


@part("momentum", points=2)
def test_momentum(hw, check, rng):
    """The velocity is a sum of gradients, with no lr and no 1 - mu in it."""
    w, g, velocity = rng.randn(3, 3)
    as_if = {"g were multiplied by 1 - mu": {"g": 0.2 * g}, "mu were left out": {"mu": 1}}
    check.result(hw.momentum, w, g, velocity, 0.1, 0.8, as_if=as_if)


@part("adagrad", points=2)
def test_adagrad(hw, check, rng):
    """The step uses the new total, and eps is outside the square root."""
    w, g = rng.randn(2, 3)
    check.result(hw.adagrad, w, g, rng.rand(3), 0.1, EPS, as_if={"eps were left out": {"eps": 0}})


@part("adadelta", points=3)
def test_adadelta(hw, check, rng):
    """The step uses the new v and the old u, and eps is inside both square roots."""
    (w, g), (v, u) = rng.randn(2, 3), rng.rand(2, 3)
    as_if = {"rho and 1 - rho were swapped": {"rho": 0.1}, "eps were left out": {"eps": 0}}
    check.result(hw.adadelta, w, g, v, u, 0.9, EPS, as_if=as_if)


@part("adam", points=2)
def test_adam_late_in_training(hw, check, rng):
    """By now the corrections are 1. The step uses the new m and v, with eps outside the root."""
    w, g, m = rng.randn(3, 3)
    as_if = {"the betas were swapped": {"betas": BETAS[::-1]}, "eps were left out": {"eps": 0}}
    check.result(hw.adam, w, g, m, rng.rand(3), 10_000, 0.1, BETAS, EPS, as_if=as_if)


@part("adam", points=2)
def test_adam_early_in_training(hw, check, rng):
    """The corrections affect the step alone: m and v are returned without them."""
    w, g, m = rng.randn(3, 3)
    as_if = {
        "the bias were not corrected": {"t": 10_000},
        "t were one too large": {"t": 4},
        "the corrections had no power of t": {"t": 1},
    }
    check.result(hw.adam, w, g, m, rng.rand(3), 3, 0.1, BETAS, EPS, as_if=as_if)


@part("adamw", points=2)
def test_adamw(hw, check, rng):
    """The decay comes before Adam's step, and never enters m or v."""
    w, g, m = rng.randn(3, 3)
    as_if = {
        "the decay were added to the gradient": {"g": g + 0.5 * w, "wd": 0},
        "the decay were not multiplied by lr": {"wd": 5},
        "there were no decay": {"wd": 0},
    }
    check.result(hw.adamw, w, g, m, rng.rand(3), 3, 0.1, BETAS, EPS, 0.5, as_if=as_if)


@part("clip_by_norm", points=2)
def test_clip_by_norm(hw, check, rng):
    """One factor scales all the arrays. It never enlarges them, and never divides by zero."""
    grads = [3 + rng.rand(2, 2), rng.randn(3)]
    check.result(hw.clip_by_norm, grads, 2.0)
    check.result(hw.clip_by_norm, grads, 100.0)
    check.result(hw.clip_by_norm, [np.zeros(2)], 1.0)


@part("learning_rate", points=2)
def test_learning_rate(hw, check, rng):
    """The two lines meet at t = warmup, and the second reaches 0 at t = steps."""
    steps, warmup = rng.randint(50, 100), rng.randint(5, 20)
    for t in (1, warmup, warmup + 1, 40, steps):
        check.result(hw.learning_rate, t, steps, warmup, 0.5)


@part("train", points=2)
def test_train_on_a_bowl(hw, check, rng):
    """t counts the batches from 1, and each parameter keeps its own m and v from step to step."""

    def gradients(params, centre):
        return [w - centre for w in params]

    params, centres = [rng.randn(2, 2), rng.randn(3)], list(3 * rng.randn(6))
    check.parameters(hw.train(gradients, params, centres, 2, 0.3), "params[0] params[1]")


@part("train", points=2, trains=True)
def test_train_on_real_text(hw, check, rng, text):
    """The model is log-linear: each of the last three characters adds a row of scores."""

    def model(ids, tables):
        return mg.cross_entropy(sum(table[ids[:, j]] for j, table in enumerate(tables)), ids[:, 3])

    def gradients(params, ids):
        tables = [mg.tensor(w, requires_grad=True) for w in params]
        model(ids, tables).backward()
        return [table.grad.numpy() for table in tables]

    def loss(*params):
        return model(text.held_out(4), [mg.tensor(w) for w in params]).item()

    params, batches = list(rng.randn(3, text.V, text.V) / 10), text.batches(400, 128, 4)
    check.learns(loss, params, lambda: hw.train(gradients, params, batches, 20, 0.1))
