"""One step of a GRU, gate by gate.

Every W is the identity, every U is the same matrix, and there is no bias. The step is worked from
the equations, and again by `mg.gru`, which takes vectors as rows and so needs U transposed.
"""

import numpy as np

import minigrad as mg
from lm.demos.report import Demo, vector
from lm.tables import Table


def run() -> Demo:
    x = mg.tensor(np.array([1.0, -1.0]))
    h = mg.tensor(np.array([0.5, -0.5]))
    U = mg.tensor(np.array([[1.0, 2.0], [3.0, 4.0]]))

    Uh = U @ h
    z = mg.sigmoid(x + Uh)
    r = mg.sigmoid(x + Uh)
    candidate = mg.tanh(x + r * Uh)
    new = z * h + (1 - z) * candidate

    fused = mg.gru(x[None, None], h[None], np.stack([np.eye(2)] * 3), mg.stack([U.T] * 3))[0, 0]
    steps = [
        ("Uh", "U h", Uh),
        ("z", "σ(W x + U h)", z),
        ("r", "σ(W x + U h)", r),
        ("candidate", "tanh(W x + r ∘ U h)", candidate),
        ("new h", "z ∘ h + (1 - z) ∘ candidate", new),
        ("mg.gru", "all of the above", fused),
    ]
    rows = [[name, formula, vector(value.tolist(), 6)] for name, formula, value in steps]
    parts = [
        f"x = {vector(x.tolist())}, h = {vector(h.tolist())}, each W = I, each U = {U.tolist()}",
        Table(["", "formula", "value"], rows, left=3),
        "The update gate z says how much of h to keep. The reset gate r says how much of h the\n"
        "candidate may see. They are equal here only because their weights are.",
    ]
    values = {name: value.numpy() for name, _, value in steps}
    return Demo(parts, values)
