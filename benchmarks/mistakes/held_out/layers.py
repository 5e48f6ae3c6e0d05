"""More correct layers, on which the diagnosis was not developed. See ../tuning/layers.py."""

import numpy as np

from benchmarks.mistakes.tuning.layers import logistic, normalized_exp

WORDS = np.array([[3, 1, 3, 0], [2, 5, 1, 6], [4, 4, 7, 3]])
ARGUMENTS = {
    "bilinear": [(3, 4), (4, 4), (3, 4)],
    "highway": [(3, 4), (4, 4), (4,), (4, 4), (4,)],
    "elu": [(3, 6)],
    "prelu": [(5, 4), (4,)],
    "rmsnorm": [(3, 5), (5,)],
    "spatial_batchnorm": [(2, 3, 2, 3), (3,), (3,)],
    "causal_conv": [(8, 2), (3, 2, 4)],
    "strided_conv": [(7, 7), (3, 3), 2],
    "im2col_conv": [(2, 2, 6), (3, 2, 3), (3,)],
    "overlapping_max_pool": [(3, 9), 3, 2],
    "global_average": [(2, 3, 4, 5)],
    "upsample": [(3, 4)],
    "text_cnn": [(8, 2), (4, 3), WORDS],
    "cbow": [(8, 3), (3, 8), WORDS, np.array([2, 0, 5])],
    "char_rnn": [(3, 5), (3, 3), (5, 3), (3,), (3,), np.array([1, 4, 1, 0, 2, 3])],
    "lstm": [(4, 2, 2), (2, 3), (5, 12), (12,)],
    "gru_cell": [(2,), (4,), (4, 2), (4, 4), (4, 2), (4, 4), (4, 2), (4, 4)],
    "attention_pool": [(2, 5, 3), (3,)],
    "two_layer_loss": [(4, 5), (5,), (5, 3), (3,), (6, 4), np.array([0, 2, 1, 1, 0, 2]), 0.05],
    "huber_loss": [(4, 5), (4, 5)],
}


def bilinear(a, M, b):
    return np.einsum("ni,ij,nj->n", a, M, b)


def bilinear_backward(grad, a, M, b):
    g = grad[:, None]
    return g * (b @ M.T), (g * a).T @ b, g * (a @ M)


def highway(x, Wh, bh, Wt, bt):
    h, t = np.tanh(x @ Wh + bh), logistic(x @ Wt + bt)
    return t * h + (1 - t) * x, dict(x=x, h=h, t=t, Wh=Wh, Wt=Wt)


def highway_backward(dout, cache):
    x, h, t, Wh, Wt = cache.values()
    dh = dout * t * (1 - h * h)
    dt = dout * (h - x) * t * (1 - t)
    dx = dout * (1 - t) + dh @ Wh.T + dt @ Wt.T
    return dx, x.T @ dh, dh.sum(0), x.T @ dt, dt.sum(0)


def elu(x):
    y = np.where(x > 0, x, np.exp(x) - 1)
    return y, (x, y)


def elu_backward(dout, cache):
    x, y = cache
    return dout * np.where(x > 0, 1, y + 1)


def prelu(x, slope):
    return np.where(x > 0, x, slope * x)


def prelu_backward(grad, x, slope):
    return grad * np.where(x > 0, 1, slope), (grad * np.minimum(x, 0)).sum(0)


def rmsnorm(x, gain):
    rms = np.sqrt((x * x).mean(-1, keepdims=True))
    return gain * x / rms, (x / rms, rms, gain)


def rmsnorm_backward(dout, cache):
    n, rms, gain = cache
    dn = dout * gain
    return (dn - n * (dn * n).mean(-1, keepdims=True)) / rms, (dout * n).sum(0)


def spatial_batchnorm(x, gamma, beta):
    N, C, H, W = x.shape
    flat = x.transpose(0, 2, 3, 1).reshape(-1, C)
    std = np.sqrt(flat.var(0) + 1e-5)
    xhat = (flat - flat.mean(0)) / std
    return (gamma * xhat + beta).reshape(N, H, W, C).transpose(0, 3, 1, 2), (xhat, std, gamma)


def spatial_batchnorm_backward(dout, cache):
    (xhat, std, gamma), (N, C, H, W) = cache, dout.shape
    d = dout.transpose(0, 2, 3, 1).reshape(-1, C)
    dgamma, dbeta = (d * xhat).sum(0), d.sum(0)
    dflat = gamma / std * (d - (dbeta + xhat * dgamma) / len(d))
    return dflat.reshape(N, H, W, C).transpose(0, 3, 1, 2), dgamma, dbeta


def causal_conv(x, w):
    padded = np.pad(x, [(len(w) - 1, 0), (0, 0)])
    y = np.tanh(sum(padded[k : k + len(x)] @ w[k] for k in range(len(w))))
    return y, (padded, w, y)


def causal_conv_backward(dout, cache):
    padded, w, y = cache
    T, K, da = len(y), len(w), dout * (1 - y**2)
    dpadded, dw = np.zeros_like(padded), np.zeros_like(w)
    for k in range(K):
        dpadded[k : k + T] += da @ w[k].T
        dw[k] = padded[k : k + T].T @ da
    return dpadded[K - 1 :], dw


def strided_conv(x, w, stride):
    return (np.lib.stride_tricks.sliding_window_view(x, w.shape)[::stride, ::stride] * w).sum(
        (2, 3)
    )


def strided_conv_backward(grad, x, w, stride):
    dx, dw = np.zeros_like(x), np.zeros_like(w)
    for i, j in np.ndindex(grad.shape):
        top, left = i * stride, j * stride
        dx[top : top + 3, left : left + 3] += grad[i, j] * w
        dw += grad[i, j] * x[top : top + 3, left : left + 3]
    return dx, dw


def im2col_conv(x, w, b):
    where = np.arange(x.shape[2] - 2)[:, None] + np.arange(3)
    return np.einsum("nctk,fck->nft", x[:, :, where], w) + b[:, None], (x, w, where)


def im2col_conv_backward(dout, cache):
    x, w, where = cache
    dcols, dx = np.einsum("nft,fck->nctk", dout, w), np.zeros_like(x)
    np.add.at(dx, (..., where), dcols)
    return dx, np.einsum("nft,nctk->fck", dout, x[:, :, where]), dout.sum((0, 2))


def overlapping_max_pool(x, size, stride):
    windows = np.lib.stride_tricks.sliding_window_view(x, size, 1)[:, ::stride]
    return windows.max(2), (x.shape, windows.argmax(2), size, stride)


def overlapping_max_pool_backward(dout, cache):
    shape, best, size, stride = cache
    dx = np.zeros(shape)
    for n, t in np.ndindex(dout.shape):
        dx[n, t * stride + best[n, t] % size] += dout[n, t]
    return dx


def global_average(x):
    return x.mean((2, 3)), x.shape


def global_average_backward(dout, cache):
    return np.ones(cache) * dout[:, :, None, None] / (cache[2] * cache[3])


def upsample(x):
    return x.repeat(2, 1)


def upsample_backward(grad, x):
    return grad.reshape(len(x), -1, 2).sum(2)


def text_cnn(E, W, words):
    pairs = np.concatenate([E[words[:, :-1]], E[words[:, 1:]]], axis=2)
    h = np.tanh(pairs @ W)
    return h.max(1), (E, W, words, pairs, h)


def text_cnn_backward(dout, cache):
    E, W, words, pairs, h = cache
    dh = dout[:, None] * (h == h.max(1, keepdims=True))
    da = dh * (1 - h**2)
    dE, (dleft, dright) = np.zeros_like(E), np.split(da @ W.T, 2, axis=2)
    np.add.at(dE, words[:, :-1], dleft)
    np.add.at(dE, words[:, 1:], dright)
    return dE, np.tensordot(pairs, da, [(0, 1), (0, 1)])


def cbow(E, U, contexts, targets):
    h = E[contexts].mean(1)
    p = normalized_exp(h @ U)
    loss = -np.log(p[range(len(p)), targets]).sum()
    p[range(len(p)), targets] -= 1
    each = (p @ U.T)[:, None] / contexts.shape[1]
    dE = np.zeros_like(E)
    np.add.at(dE, contexts, each)
    return loss, dE, h.T @ p


def char_rnn(Wxh, Whh, Why, bh, h0, text):
    hs, ps, loss = {-1: h0}, {}, 0
    for t in range(len(text) - 1):
        hs[t] = np.tanh(Wxh[:, text[t]] + Whh @ hs[t - 1] + bh)
        ps[t] = normalized_exp(Why @ hs[t])
        loss -= np.log(ps[t][text[t + 1]])
    dWxh, dWhh, dWhy, dbh, carry = map(np.zeros_like, (Wxh, Whh, Why, bh, h0))
    for t in reversed(ps):
        dy = ps[t] - np.eye(len(Why))[text[t + 1]]
        dWhy += np.outer(dy, hs[t])
        draw = (Why.T @ dy + carry) * (1 - hs[t] ** 2)
        dWxh[:, text[t]] += draw
        dWhh += np.outer(draw, hs[t - 1])
        dbh += draw
        carry = Whh.T @ draw
    return loss, dWxh, dWhh, dWhy, dbh, carry


def lstm(x, h0, W, b):
    h, c, steps, hs = h0, np.zeros_like(h0), [], []
    for x_t in x:
        joined = np.hstack([x_t, h])
        i, f, o, g = np.split(joined @ W + b, 4, 1)
        i, f, o, g, old = logistic(i), logistic(f), logistic(o), np.tanh(g), c
        c = f * old + i * g
        hs.append(h := o * np.tanh(c))
        steps.append((joined, i, f, o, g, old, np.tanh(c)))
    return np.stack(hs), (x, W, steps)


def lstm_backward(dout, cache):
    x, W, steps = cache
    dx, dW, db, dh, dc = np.zeros_like(x), 0, 0, 0, 0
    for t in reversed(range(len(x))):
        joined, i, f, o, g, old, squashed = steps[t]
        dh = dh + dout[t]
        dc = dc + dh * o * (1 - squashed**2)
        di, df = dc * g * i * (1 - i), dc * old * f * (1 - f)
        da = np.hstack([di, df, dh * squashed * o * (1 - o), dc * i * (1 - g**2)])
        dW = dW + joined.T @ da
        db = db + da.sum(0)
        dx[t], dh = np.split(da @ W.T, [x.shape[2]], 1)
        dc = dc * f
    return dx, dh, dW, db


def gru_cell(x, h, Wz, Uz, Wr, Ur, W, U):
    z, r = logistic(Wz @ x + Uz @ h), logistic(Wr @ x + Ur @ h)
    new = np.tanh(W @ x + r * (U @ h))
    return z * h + (1 - z) * new, (x, h, Wz, Uz, Wr, Ur, W, U, z, r, new)


def gru_cell_backward(dout, cache):
    x, h, Wz, Uz, Wr, Ur, W, U, z, r, new = cache
    dnew = dout * (1 - z) * (1 - new**2)
    dz, dr = dout * (h - new) * z * (1 - z), dnew * (U @ h) * r * (1 - r)
    dh = dout * z
    dh += Uz.T @ dz
    dh += Ur.T @ dr
    dh += U.T @ (dnew * r)
    dx = Wz.T @ dz + Wr.T @ dr + W.T @ dnew
    pairs = [(dz, x), (dz, h), (dr, x), (dr, h), (dnew, x), (dnew * r, h)]
    return dx, dh, *(np.outer(*pair) for pair in pairs)


def attention_pool(x, query):
    a = normalized_exp(x @ query)
    return (a[:, :, None] * x).sum(1), (x, query, a)


def attention_pool_backward(dout, cache):
    x, query, a = cache
    da = (x * dout[:, None]).sum(2)
    ds = a * (da - (a * da).sum(1, keepdims=True))
    dx = a[:, :, None] * dout[:, None] + ds[:, :, None] * query
    return dx, (ds[:, :, None] * x).sum((0, 1))


def two_layer_loss(W1, b1, W2, b2, X, y, reg):
    h = np.maximum(0, X @ W1 + b1)
    p = normalized_exp(h @ W2 + b2)
    loss = -np.log(p[range(len(y)), y]).mean() + reg / 2 * ((W1**2).sum() + (W2**2).sum())
    dscores = (p - np.eye(len(b2))[y]) / len(y)
    dh = dscores @ W2.T
    dh[h <= 0] = 0
    grads = {"W1": X.T @ dh + reg * W1, "b1": dh.sum(0)}
    return loss, grads | {"W2": h.T @ dscores + reg * W2, "b2": dscores.sum(0)}


def huber_loss(prediction, target):
    error = prediction - target
    loss = np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5).mean()
    return loss, np.where(abs(error) < 1, error, np.sign(error)) / error.size
