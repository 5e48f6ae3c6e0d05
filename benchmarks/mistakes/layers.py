"""Correct layers and losses, as students write them. The mistakes are edits to them.

NAME has a NAME_backward, unless it is a loss that returns its own gradients.
"""

import numpy as np

# Each layer's arguments. A tuple is the shape of an array of normal random numbers.
LABELS, IDS = np.array([1, 0, 3, 1, 2]), np.array([[0, 2, 0], [4, 2, 5]])
MASK = np.array([[True, True, True, False], [True, True, False, False]])
GRU_WEIGHTS = [(2, 3), (3, 3), (3,)] * 3
WORDS = np.array([[3, 1, 3, 0], [2, 5, 1, 6], [4, 4, 7, 3]])
ARGUMENTS = {
    "affine": [(4, 2, 3), (6, 6), (6,)],
    "dense_tanh": [(4, 3), (3, 5), (5,)],
    "mlp": [(5, 3), (3, 4), (4,), (4, 4), (4,)],
    "residual": [(3, 4), (4, 4)],
    "leaky_relu": [(4, 5)],
    "sigmoid": [(3, 4)],
    "swish": [(3, 4)],
    "softmax": [(3, 4)],
    "log_softmax": [(4, 4)],
    "dropout": [(4, 5), 0.6],
    "batchnorm": [(5, 3), (3,), (3,)],
    "layernorm": [(4, 4), (4,), (4,)],
    "conv1d": [(2, 7, 2), (3, 2, 3), (3,)],
    "conv2d": [(1, 2, 5, 5), (2, 2, 3, 3), (2,)],
    "max_pool": [(2, 2, 4, 4)],
    "max_over_time": [(2, 5, 3)],
    "avg_pool": [(2, 7, 2), 3, 2],
    "masked_mean": [(2, 4, 3), MASK],
    "embedding": [IDS, (7, 3)],
    "bengio": [(7, 2), (6, 4), (4, 7), IDS, LABELS[:2]],
    "rnn": [(2, 4, 2), (2, 3), (2, 3), (3, 3), (3,)],
    "gru_step": [(2, 2), (2, 3), *GRU_WEIGHTS],
    "gru": [(2, 4, 2), (2, 3), (2, 9), (3, 9)],
    "lstm_step": [(2, 2), (2, 3), (2, 3), (2, 12), (3, 12), (12,)],
    "attention": [(4, 3), (4, 3), (4, 3)],
    "cosine": [(3, 4), (3, 4)],
    "softmax_loss": [(3, 4), (5, 3), LABELS, 0.1],
    "svm_loss": [(5, 4), LABELS],
    "sequence_loss": [(2, 4, 3), np.array([[0, 2, 1, 0], [1, 1, 0, 0]]), MASK],
    "logistic_loss": [(3,), (1,), (5, 3), LABELS % 2],
    "negative_sampling": [(3,), (6, 3), 1, np.array([4, 2, 4, 0])],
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


def logistic(x):
    return 1 / (1 + np.exp(-x))


def normalized_exp(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def affine(x, w, b):
    return x.reshape(len(x), -1) @ w + b, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    dx = (dout @ w.T).reshape(x.shape)
    dw = x.reshape(len(x), -1).T @ dout
    db = dout.sum(axis=0)
    return dx, dw, db


def dense_tanh(x, W, b):
    y = np.tanh(x @ W + b)
    return y, (x, W, y)


def dense_tanh_backward(dout, cache):
    x, W, y = cache
    da = dout * (1 - y**2)
    return da @ W.T, x.T @ da, da.sum(axis=0)


def mlp(x, W1, b1, W2, b2):
    a = x @ W1 + b1
    h = np.maximum(a, 0)
    return h @ W2 + b2, (x, W1, W2, a, h)


def mlp_backward(dout, cache):
    x, W1, W2, a, h = cache
    dW2, db2 = h.T @ dout, dout.sum(axis=0)
    dh = dout @ W2.T
    da = dh * (a > 0)
    dW1, db1 = x.T @ da, da.sum(axis=0)
    return da @ W1.T, dW1, db1, dW2, db2


def residual(x, W):
    return x + np.tanh(x @ W)


def residual_backward(grad, x, W):
    da = grad * (1 - np.tanh(x @ W) ** 2)
    dx = grad + da @ W.T
    return dx, x.T @ da


def leaky_relu(x):
    return np.where(x > 0, x, 0.1 * x), x


def leaky_relu_backward(dout, cache):
    return np.where(cache > 0, dout, 0.1 * dout)


def sigmoid(x):
    s = logistic(x)
    return s, s


def sigmoid_backward(dout, s):
    return dout * s * (1 - s)


def swish(x):
    return x * logistic(x)


def swish_backward(grad, x):
    s = logistic(x)
    return grad * (s + x * s * (1 - s))


def softmax(x):
    p = normalized_exp(x)
    return p, p


def softmax_backward(dout, cache):
    p = cache
    return p * (dout - (dout * p).sum(axis=1, keepdims=True))


def log_softmax(x):
    return np.log(normalized_exp(x))


def log_softmax_backward(grad, x):
    return grad - normalized_exp(x) * grad.sum(axis=1, keepdims=True)


def dropout(x, keep):
    mask = np.random.rand(*x.shape) < keep
    return x * mask / keep, (mask, keep)


def dropout_backward(dout, cache):
    mask, keep = cache
    return dout * mask / keep


def batchnorm(x, gamma, beta):
    std = np.sqrt(x.var(axis=0) + 1e-5)
    xhat = (x - x.mean(axis=0)) / std
    return gamma * xhat + beta, (x, xhat, std, gamma)


def batchnorm_backward(dout, cache):
    x, xhat, std, gamma = cache
    dgamma = (dout * xhat).sum(axis=0)
    dbeta = dout.sum(axis=0)
    dxhat = dout * gamma
    through_mean = dxhat.sum(axis=0) / len(x)
    through_var = xhat * (dxhat * xhat).sum(axis=0) / len(x)
    dx = (dxhat - through_mean - through_var) / std
    return dx, dgamma, dbeta


def layernorm(x, gamma, beta):
    var = x.var(axis=1, keepdims=True) + 1e-5
    xhat = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(var)
    return gamma * xhat + beta, (xhat, var, gamma)


def layernorm_backward(dout, cache):
    xhat, var, gamma = cache
    g = dout * gamma
    dx = g - g.mean(axis=1, keepdims=True) - xhat * (g * xhat).mean(axis=1, keepdims=True)
    return dx / np.sqrt(var), (dout * xhat).sum(axis=0), dout.sum(axis=0)


def conv1d(x, w, b):
    K = len(w)
    windows = [x[:, t : t + K] for t in range(x.shape[1] - K + 1)]
    return np.stack([np.tensordot(window, w, 2) + b for window in windows], axis=1), (x, w)


def conv1d_backward(dout, cache):
    x, w = cache
    dx, dw, K = np.zeros_like(x), np.zeros_like(w), len(w)
    for t in range(dout.shape[1]):
        dx[:, t : t + K] += np.einsum("no,kio->nki", dout[:, t], w)
        dw += np.einsum("nki,no->kio", x[:, t : t + K], dout[:, t])
    return dx, dw, dout.sum(axis=(0, 1))


def conv2d(x, w, b):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncijkl,fckl->nfij", windows, w) + b[:, None, None], (padded, w)


def conv2d_backward(dout, cache):
    padded, w = cache
    dpadded, dw = np.zeros_like(padded), np.zeros_like(w)
    for i in range(dout.shape[2]):
        for j in range(dout.shape[3]):
            d = dout[:, :, i, j]
            dpadded[:, :, i : i + 3, j : j + 3] += np.tensordot(d, w, 1)
            dw += np.tensordot(d.T, padded[:, :, i : i + 3, j : j + 3], 1)
    dx = dpadded[:, :, 1:-1, 1:-1]
    return dx, dw, dout.sum(axis=(0, 2, 3))


def max_pool(x):
    N, C, H, W = x.shape
    return x.reshape(N, C, H // 2, 2, W // 2, 2).max(axis=(3, 5)), x


def max_pool_backward(dout, cache):
    x, dx = cache, np.zeros_like(cache)
    for n, c, i, j in np.ndindex(dout.shape):
        window = x[n, c, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2]
        mask = window == window.max()
        dx[n, c, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2] += mask * dout[n, c, i, j]
    return dx


def max_over_time(x):
    return x.max(axis=1)


def max_over_time_backward(grad, x):
    dx, best = np.zeros_like(x), x.argmax(axis=1)
    for n, c in np.ndindex(grad.shape):
        dx[n, best[n, c], c] = grad[n, c]
    return dx


def avg_pool(x, size, stride):
    starts = range(0, x.shape[1] - size + 1, stride)
    return np.stack([x[:, t : t + size].mean(axis=1) for t in starts], axis=1)


def avg_pool_backward(grad, x, size, stride):
    dx = np.zeros_like(x)
    for t in range(grad.shape[1]):
        start = t * stride
        dx[:, start : start + size] += grad[:, t, None] / size
    return dx


def masked_mean(x, mask):
    return (x * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)


def masked_mean_backward(grad, x, mask):
    each = grad / mask.sum(axis=1, keepdims=True)
    return each[:, None, :] * mask[:, :, None]


def embedding(ids, W):
    return W[ids], (ids, W)


def embedding_backward(dout, cache):
    ids, W = cache
    dW = np.zeros_like(W)
    np.add.at(dW, ids, dout)
    return dW


def bengio(C, H, U, contexts, targets):
    N = len(targets)
    e = C[contexts].reshape(N, -1)
    h = np.tanh(e @ H)
    p = normalized_exp(h @ U)
    loss = -np.log(p[np.arange(N), targets]).mean()
    dlogits = (p - np.eye(len(C))[targets]) / N
    da = dlogits @ U.T * (1 - h**2)
    de = (da @ H.T).reshape(N, -1, C.shape[1])
    dC = np.zeros_like(C)
    np.add.at(dC, contexts, de)
    return loss, dC, e.T @ da, h.T @ dlogits


def rnn(x, h0, Wx, Wh, b):
    hs = [h0]
    for t in range(x.shape[1]):
        hs.append(np.tanh(x[:, t] @ Wx + hs[-1] @ Wh + b))
    return np.stack(hs[1:], axis=1), (x, hs, Wx, Wh)


def rnn_backward(dh, cache):
    x, hs, Wx, Wh = cache
    dx, dWx, dWh, db = np.zeros_like(x), np.zeros_like(Wx), np.zeros_like(Wh), np.zeros(len(Wh))
    dnext = np.zeros_like(hs[0])
    for t in reversed(range(x.shape[1])):
        da = (dh[:, t] + dnext) * (1 - hs[t + 1] ** 2)
        dx[:, t] = da @ Wx.T
        dWx += x[:, t].T @ da
        dWh += hs[t].T @ da
        db += da.sum(axis=0)
        dnext = da @ Wh.T
    return dx, dnext, dWx, dWh, db


def gru_step(x, h, Wz, Uz, bz, Wr, Ur, br, Wn, Un, bn):
    z = logistic(x @ Wz + h @ Uz + bz)
    r = logistic(x @ Wr + h @ Ur + br)
    n = np.tanh(x @ Wn + (r * h) @ Un + bn)
    return (1 - z) * h + z * n, (x, h, z, r, n, Wz, Uz, Wr, Ur, Wn, Un)


def gru_step_backward(dout, cache):
    x, h, z, r, n, Wz, Uz, Wr, Ur, Wn, Un = cache
    dn = dout * z * (1 - n**2)
    dz = dout * (n - h) * z * (1 - z)
    dr = dn @ Un.T * h * r * (1 - r)
    dx = dz @ Wz.T + dr @ Wr.T + dn @ Wn.T
    dh = dout * (1 - z) + dz @ Uz.T + dr @ Ur.T + dn @ Un.T * r
    update = x.T @ dz, h.T @ dz, dz.sum(axis=0)
    reset = x.T @ dr, h.T @ dr, dr.sum(axis=0)
    candidate = x.T @ dn, (r * h).T @ dn, dn.sum(axis=0)
    return dx, dh, *update, *reset, *candidate


def gru(x, h0, W, U):
    h, steps, outputs = h0, [], []
    for t in range(x.shape[1]):
        (xz, xr, xn), (hz, hr, hn) = np.split(x[:, t] @ W, 3, 1), np.split(h @ U, 3, 1)
        z, r = logistic(xz + hz), logistic(xr + hr)
        n = np.tanh(xn + r * hn)
        steps.append((h, z, r, n, hn))
        outputs.append(h := z * h + (1 - z) * n)
    return np.stack(outputs, axis=1), (x, W, U, steps)


def gru_backward(dout, cache):
    x, W, U, steps = cache
    dx, dW, dU, dh = np.zeros_like(x), np.zeros_like(W), np.zeros_like(U), 0
    for t in reversed(range(len(steps))):
        h, z, r, n, hn = steps[t]
        dh = dh + dout[:, t]
        dn = dh * (1 - z) * (1 - n**2)
        dz = dh * (h - n) * z * (1 - z)
        dr = dn * hn * r * (1 - r)
        from_x, from_h = np.hstack([dz, dr, dn]), np.hstack([dz, dr, dn * r])
        dx[:, t] = from_x @ W.T
        dW += x[:, t].T @ from_x
        dU += h.T @ from_h
        dh = dh * z + from_h @ U.T
    return dx, dh, dW, dU


def lstm_step(x, prev_h, prev_c, Wx, Wh, b):
    ai, af, ao, ag = np.split(x @ Wx + prev_h @ Wh + b, 4, axis=1)
    i, f, o, g = logistic(ai), logistic(af), logistic(ao), np.tanh(ag)
    c = f * prev_c + i * g
    return o * np.tanh(c), c, (x, prev_h, prev_c, Wx, Wh, i, f, o, g, c)


def lstm_step_backward(dnext_h, dnext_c, cache):
    x, prev_h, prev_c, Wx, Wh, i, f, o, g, c = cache
    dc = dnext_c + dnext_h * o * (1 - np.tanh(c) ** 2)
    di, df = dc * g * i * (1 - i), dc * prev_c * f * (1 - f)
    do, dg = dnext_h * np.tanh(c) * o * (1 - o), dc * i * (1 - g**2)
    da = np.hstack([di, df, do, dg])
    dprev_h, dprev_c = da @ Wh.T, dc * f
    return da @ Wx.T, dprev_h, dprev_c, x.T @ da, prev_h.T @ da, da.sum(axis=0)


def attention(Q, K, V):
    A = normalized_exp(Q @ K.T / np.sqrt(Q.shape[1]))
    return A @ V, (Q, K, V, A)


def attention_backward(dout, cache):
    Q, K, V, A = cache
    dA = dout @ V.T
    dS = A * (dA - (dA * A).sum(axis=1, keepdims=True))
    dS = dS / np.sqrt(Q.shape[1])
    return dS @ K, dS.T @ Q, A.T @ dout


def cosine(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def cosine_backward(grad, a, b):
    na, nb = (np.linalg.norm(v, axis=1, keepdims=True) for v in (a, b))
    c = cosine(a, b)[:, None]
    da = b / (na * nb) - c * a / na**2
    db = a / (na * nb) - c * b / nb**2
    return grad[:, None] * da, grad[:, None] * db


def softmax_loss(W, X, y, reg):
    N, p = len(y), normalized_exp(X @ W)
    loss = -np.log(p[np.arange(N), y]).mean() + reg * (W * W).sum()
    p[np.arange(N), y] -= 1
    dW = X.T @ p / N + 2 * reg * W
    return loss, dW


def svm_loss(x, y):
    N = len(y)
    margins = np.maximum(0, x - x[np.arange(N), y, None] + 1)
    margins[np.arange(N), y] = 0
    dx = (margins > 0) * 1.0
    dx[np.arange(N), y] -= dx.sum(axis=1)
    return margins.sum() / N, dx / N


def sequence_loss(scores, y, mask):
    p, hot = normalized_exp(scores), np.eye(scores.shape[2])[y]
    loss = -(np.log(p) * hot * mask[:, :, None]).sum() / mask.sum()
    dscores = (p - hot) * mask[:, :, None] / mask.sum()
    return loss, dscores


def logistic_loss(w, b, X, y):
    p = logistic(X @ w + b)
    loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))
    dz = (p - y) / len(y)
    return loss, {"dw": X.T @ dz, "db": dz.sum(keepdims=True)}


def negative_sampling(center, outside, target, negatives):
    good, bad = logistic(outside[target] @ center), logistic(-outside[negatives] @ center)
    loss = -np.log(good) - np.log(bad).sum()
    dcenter = (good - 1) * outside[target] + (1 - bad) @ outside[negatives]
    doutside = np.zeros_like(outside)
    doutside[target] = (good - 1) * center
    np.add.at(doutside, negatives, np.outer(1 - bad, center))
    return loss, dcenter, doutside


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
