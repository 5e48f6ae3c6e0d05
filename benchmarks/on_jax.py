"""The same models in JAX, with the whole step under `jit`, from our weights."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import relu, sigmoid

from benchmarks.workloads import BETAS, LR

_latest = []


def synchronize():
    jax.block_until_ready(_latest)


def rnn(state, Wx, Uh):
    return (jnp.tanh(Wx[0] + Uh[0]),)


def gru(state, Wx, Uh):
    z, r = sigmoid(Wx[0] + Uh[0]), sigmoid(Wx[1] + Uh[1])
    return (z * state[0] + (1 - z) * jnp.tanh(Wx[2] + r * Uh[2]),)


def lstm(state, Wx, Uh):
    i, f, o, candidate = (a + b for a, b in zip(Wx, Uh, strict=True))
    c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(candidate)
    return sigmoid(o) * jnp.tanh(c), c


CELLS = {"rnn": (rnn, 1), "gru": (gru, 3), "lstm": (lstm, 4)}


def recur(w, p, x):
    """x is (time, batch, d). The inputs are projected ahead of the loop, as ours are."""
    cell, gates = CELLS[w.family]

    def joined(weights):
        return weights.reshape(gates, -1, w.hidden).swapaxes(0, 1).reshape(-1, gates * w.hidden)

    for i in range(w.layers):
        W, U, b = (joined(p[f"rnn.layers.{i}.{name}"]) for name in "WUb")

        def step(state, Wx, U=U):
            state = cell(state, jnp.split(Wx, gates, 1), jnp.split(state[0] @ U, gates, 1))
            return state, state[0]

        first = (jnp.zeros((w.batch, w.hidden)),) * (2 if cell is lstm else 1)
        _, x = lax.scan(step, first, x @ W + b)
    return x


def convolve(w, p, x):
    for i in range(w.layers):
        layout = ("NWC", "WIO", "NWC")
        x = lax.conv_general_dilated(x, p[f"layers.{i}.0.W"], (1,), [(2, 0)], None, None, layout)
        x = relu(x + p[f"layers.{i}.0.b"])
    return lax.cummax(x, axis=1)


def transform(w, p, x):
    def norm(x, name):
        return jax.nn.standardize(x, epsilon=1e-5) * p[name + ".gain"] + p[name + ".b"]

    t = np.arange(w.length)
    slopes = 256.0 ** (-np.arange(4) / 4)[:, None, None]
    bias = jnp.asarray(slopes * (t - t[:, None]), jnp.float32)[None]
    for i in range(w.layers):
        at = f"layers.{i}."
        h = norm(x, at + "norms.0")
        heads = [(h @ p[at + f"attend.W_{k}"]).reshape(w.batch, w.length, 4, -1) for k in "qkv"]
        h = jax.nn.dot_product_attention(*heads, bias=bias, is_causal=True)
        x = x + h.reshape(x.shape) @ p[at + "attend.W_a"]
        h = relu(norm(x, at + "norms.1") @ p[at + "up.W"] + p[at + "up.b"])
        x = x + h @ p[at + "down.W"] + p[at + "down.b"]
    return norm(x, "norm")


def mean_loss(w, p, ids, targets):
    if w.window:
        x = p["M"][ids].reshape(w.batch, -1)
        T, u = ("T", "u") if w.family == "bengio" else ("layers.0.0.W", "layers.0.0.b")
        h = jnp.tanh(x @ p[T] + p[u])
        logits = h @ p["W" if w.family == "bengio" else "W_o"] + (x @ p["A"] if w.direct else 0)
    elif w.family in CELLS:
        logits, targets = recur(w, p, p["M"][ids.T]) @ p["W_o"], targets.T
    else:
        logits = (convolve if w.family == "cnn" else transform)(w, p, p["M"][ids]) @ p["W_o"]
    logits = logits + p["b"]
    picked = jnp.take_along_axis(logits, targets[..., None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - picked).mean()


def loss_and_gradients(workload, weights, device):
    both = jax.jit(jax.value_and_grad(functools.partial(mean_loss, workload)))
    loss, gradients = both(weights, *workload.batches(1)[0])
    return float(loss), {name: np.asarray(grad) for name, grad in gradients.items()}


def steps(workload, weights, device, compile):
    β1, β2 = BETAS

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, ids, targets):
        p, m, v, t = state
        grads = jax.grad(mean_loss, 1)(workload, p, ids, targets)
        m = {k: β1 * m[k] + (1 - β1) * grads[k] for k in p}
        v = {k: β2 * v[k] + (1 - β2) * grads[k] ** 2 for k in p}
        rate, unbias = LR / (1 - β1**t), 1 / (1 - β2**t)
        p = {k: p[k] - rate * m[k] / (jnp.sqrt(v[k] * unbias) + 1e-8) for k in p}
        return p, m, v, t + 1

    p, m, v = ({k: jnp.array(a * keep) for k, a in weights.items()} for keep in (1, 0, 0))
    _latest[:] = [(p, m, v, jnp.ones(()))]

    def step(ids, targets):
        _latest[0] = update(_latest[0], ids, targets)

    yield "jit", step
