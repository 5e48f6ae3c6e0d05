"""The RNN, unrolled over "I love food".

h ← tanh(x W + h U) and y = softmax(h W_o), three times with the same weights. Each step gives one
factor of the chain rule, and a shared weight's gradient is the sum of what each step sends it.
"""

import numpy as np

import minigrad as mg
from lm.demos.report import Demo, vector
from lm.tables import Table

TOKENS = ["<s>", "I", "love", "food"]  # each is read in turn, and the next is predicted


def weights(name: str, *shape: int) -> mg.Tensor:
    return mg.randn(*shape, dtype=np.float64, requires_grad=True, name=name)


def run() -> Demo:
    M, W, U, W_o = weights("M", 4, 2), weights("W", 2, 2), weights("U", 2, 2), weights("W_o", 2, 4)
    h = mg.tensor(np.zeros(2), name="h₀")
    xs, sums, states, losses = [], [], [], []
    for t in range(3):
        xs.append(mg.embedding(M, t).named("x"))
        sums.append(mg.affine(xs[t], W, h @ U))
        h = mg.tanh(sums[t]).named("h")
        states.append(h.numpy())
        losses.append(mg.affine_cross_entropy(h, W_o, None, t + 1))
    loss = mg.stack(losses).sum().named("loss")

    by_W, *by_sums = mg.gradients(loss, [W, *sums])
    shares = [np.outer(x.numpy(), g.numpy()) for x, g in zip(xs, by_sums, strict=True)]
    factors = [np.exp(-each.item()) for each in losses]
    rows = [
        [TOKENS[t], TOKENS[t + 1], vector(states[t], 3), f"{factors[t]:.4f}", f"{share[0, 0]:.4f}"]
        for t, share in enumerate(shares)
    ]
    probability = np.exp(-loss.item())
    headers = ["reads", "predicts", "h", "probability", "∂loss/∂W[0, 0]"]
    total = ["all", "", "", f"{probability:.4f}", f"{by_W[0, 0]:.4f}"]
    parts = [
        "h ← tanh(x W + h U), y = softmax(h W_o), from h = (0, 0), with random weights.",
        Table(headers, rows, left=3, total=total),
        "The probabilities multiply to p(I love food) = exp(-loss). The gradients add up, because\n"
        "all three steps use the one W: this is backpropagation through time.",
    ]
    values = {
        "weights": {w.name: w.numpy() for w in (M, W, U, W_o)},
        "states": states,
        "factors": factors,
        "probability": probability,
        "gradient_by_step": shares,
        "gradient": by_W.numpy(),
    }
    title = 'An RNN unrolled over "I love food"'
    return Demo(parts, values, lambda: mg.draw(loss, tokens=TOKENS[:3], title=title))
