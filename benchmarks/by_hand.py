"""Layers as a student writes them, to take the place of the zoo's. Nothing in them is for speed."""

import numpy as np

import minigrad as mg


def parameters(arrays):
    return [mg.nn.Parameter(array.copy()) for array in arrays]


class OwnGRU(mg.nn.Module):
    """A matrix for each gate, and a Python loop over time."""

    def __init__(self, layer):
        self.W, self.U, self.b = (parameters(p.numpy()) for p in (layer.W, layer.U, layer.b))

    def cell(self, x, h):
        (W_z, W_r, W_h), (U_z, U_r, U_h), (b_z, b_r, b_h) = self.W, self.U, self.b
        z = mg.sigmoid(x @ W_z + h @ U_z + b_z)
        r = mg.sigmoid(x @ W_r + h @ U_r + b_r)
        candidate = mg.tanh(x @ W_h + r * (h @ U_h) + b_h)
        return z * h + (1 - z) * candidate

    def over_time(self, x, state):
        h, outputs = mg.zeros(len(x), len(self.U[0])), []
        for t in range(x.shape[1]):
            h = self.cell(x[:, t], h)
            outputs.append(h)
        return (mg.stack(outputs, axis=1),)

    def gradients(self):
        return {name: np.stack([p.grad.numpy() for p in getattr(self, name)]) for name in "WUb"}


class OwnAttention(mg.nn.Module):
    """One head at a time, with the softmax spelt out. It keeps no cache of earlier text."""

    def __init__(self, layer):
        self.W_q, self.W_k, self.W_v = (
            parameters(np.hsplit(W.numpy(), layer.heads)) for W in (layer.W_q, layer.W_k, layer.W_v)
        )
        self.W_a = layer.W_a

    def forward(self, x, B, cache):
        heads = []
        for i, (W_q, W_k, W_v) in enumerate(zip(self.W_q, self.W_k, self.W_v, strict=True)):
            Q, K, V = x @ W_q, x @ W_k, x @ W_v
            scores = Q @ K.swapaxes(1, 2) / Q.shape[-1] ** 0.5 + B[..., i, :, -x.shape[1] :]
            weights = mg.exp(scores - scores.max(-1, keepdims=True))
            heads.append(weights / weights.sum(-1, keepdims=True) @ V)
        return mg.concatenate(heads, axis=-1) @ self.W_a, cache

    def gradients(self):
        names = ("W_q", "W_k", "W_v")
        return {name: np.hstack([p.grad.numpy() for p in getattr(self, name)]) for name in names}


def rewrite(model):
    """Put these layers into a GRU or a transformer. Returns them, by their parameters' prefix."""
    if model.name == "gru":
        model.rnn.layers = [OwnGRU(layer) for layer in model.rnn.layers]
        return {f"rnn.layers.{i}.": layer for i, layer in enumerate(model.rnn.layers)}
    for block in model.layers:
        block.attend = OwnAttention(block.attend)
    return {f"layers.{i}.attend.": block.attend for i, block in enumerate(model.layers)}
