"""Mistakes, as edits to the backward passes in layers.py. A model wrote and labelled them.

Each is (the right code, the wrong code, its causes, its places). The causes are the kinds in
__main__.CAUSES that would be true to say of it; "" means that none is. A place is narrower than
an argument:

    x:1         part of x along axis 1, such as some time steps or one gate
    output:1    the same for the output; "outputs" is one output of several
    border      the elements at an edge
    sign        the elements of one sign
    via U       the path through another argument
"""

EDITS = {
    "affine": [
        ("dout @ w.T", "dout @ w", "transposed", ""),
        ("(dout @ w.T).reshape(x.shape)", "dout @ w.T", "shape", ""),
        ("x.reshape(len(x), -1).T @ dout", "dout.T @ x.reshape(len(x), -1)", "transposed", ""),
        ("dout.sum(axis=0)", "dout.mean(axis=0)", "factor", ""),
        ("dout.sum(axis=0)", "dout.sum(axis=0, keepdims=True)", "shape", ""),
        ("dout.sum(axis=0)", "dout.sum(axis=1)", "axis", ""),
        ("dout.sum(axis=0)", "dout", "unsummed", ""),
        (".T @ dout", ".T @ dout / len(x)", "factor", ""),
        ("dx, dw, db", "dw, dx, db", "order", ""),
    ],
    "dense_tanh": [
        ("dout * (1 - y**2)", "dout", "activation", ""),
        ("1 - y**2", "1 - np.tanh(y) ** 2", "activation", ""),
        ("1 - y**2", "1 - y", "activation", ""),
        ("dout * (1 - y**2)", "1 - y**2", "upstream", ""),
        ("da.sum(axis=0)", "dout.sum(axis=0)", "activation", ""),
        ("1 - y**2", "y**2 - 1", "sign", ""),
    ],
    "mlp": [
        ("dh * (a > 0)", "dh", "activation, mask", ""),
        ("(a > 0)", "(dh > 0)", "activation, mask, upstream", ""),
        ("(a > 0)", "(h >= 0)", "activation, mask", ""),
        ("h.T @ dout", "a.T @ dout", "mask", ""),
        ("dout @ W2.T", "dout @ W2", "transposed", "via W2"),
        ("db1, dW2, db2", "db2, dW2, db1", "order", ""),
    ],
    "residual": [
        ("grad + da @ W.T", "da @ W.T", "path", ""),
        ("grad + da @ W.T", "grad", "path, cross terms", "via W"),
        ("grad + da @ W.T", "1 + da @ W.T", "path, upstream", ""),
        ("da @ W.T", "da @ W", "transposed", "via W"),
    ],
    "leaky_relu": [
        ("0.1 * dout", "0", "mask, activation", "sign"),
        ("0.1 * dout", "0.1", "upstream", "sign"),
        ("0.1 * dout", "-0.1 * dout", "sign, activation", "sign"),
        ("cache > 0", "dout > 0", "upstream", ""),
    ],
    "sigmoid": [
        ("s * (1 - s)", "logistic(s) * (1 - logistic(s))", "activation", ""),
        ("dout * s", "s", "upstream", ""),
        ("(1 - s)", "(s - 1)", "sign", ""),
    ],
    "swish": [
        ("(s + x * s * (1 - s))", "s", "path, activation", ""),
        ("s + x * s", "x * s", "path, activation", ""),
    ],
    "softmax": [
        ("(dout - (dout * p).sum(axis=1, keepdims=True))", "(1 - p) * dout", "cross terms", ""),
        ("axis=1", "axis=0", "axis", ""),
        ("(dout * p).sum", "dout.sum", "", ""),
        ("dout - (", "dout + (", "sign", ""),
    ],
    "log_softmax": [
        ("grad.sum(axis=1, keepdims=True)", "grad", "cross terms", ""),
        (", keepdims=True", "", "axis", ""),
        ("normalized_exp(x)", "log_softmax(x)", "", ""),
    ],
    "dropout": [
        ("mask / keep", "mask", "factor", ""),
        ("dout * mask", "dout", "mask", ""),
        ("* mask", "* (np.random.rand(*dout.shape) < keep)", "random", ""),
        ("/ keep", "/ (1 - keep)", "factor", ""),
        ("* mask", "* ~mask", "mask, position", ""),
    ],
    "batchnorm": [
        (" - through_mean - through_var", "", "cross terms, path", ""),
        (" - through_var", "", "path", ""),
        (" - through_mean", "", "path", ""),
        ("dout * gamma", "dout", "omitted", "via gamma"),
        ("(dout * xhat)", "(dout * x)", "", ""),
        ("dgamma, dbeta", "dbeta, dgamma", "order", ""),
    ],
    "layernorm": [
        ("g.mean(axis=1", "g.mean(axis=0", "axis", ""),
        ("dx / np.sqrt(var)", "dx / var", "scale", ""),
        ("dout.sum(axis=0)", "dout.sum(axis=1)", "axis, transposed", ""),
        ("(g * xhat).mean", "(g * xhat).sum", "factor", ""),
    ],
    "conv1d": [
        ("dout[:, t], w)", "dout[:, t], w[::-1])", "flipped", ""),
        ("K] += np", "K] = np", "overwritten", "x:1"),
        ("dw += np", "dw = np", "overwritten", "output:1"),
        ("range(dout.shape[1])", "range(dout.shape[1] - 1)", "skipped", "x:1, output:1"),
        ("dx, dw, dout", "dx, dw[::-1], dout", "flipped", ""),
        ("dout.sum(axis=(0, 1))", "dout.sum(axis=0).mean(axis=0)", "factor", ""),
        ("dout.sum(axis=(0, 1))", "dout.sum(axis=0)", "unsummed", ""),
    ],
    "conv2d": [
        ("(d, w, 1)", "(d, w[:, :, ::-1, ::-1], 1)", "flipped", ""),
        ("(d, w, 1)", "(d, w.swapaxes(2, 3), 1)", "transposed", ""),
        ("3] += np", "3] = np", "overwritten", ""),
        ("1:-1, 1:-1]", ":-2, :-2]", "shifted", ""),
        ("dpadded[:, :, 1:-1, 1:-1]", "dpadded", "shape", ""),
        ("range(dout.shape[3])", "range(dout.shape[3] - 2)", "skipped", "x:3, output:3, border"),
        ("dw += np", "dw = np", "overwritten", "output:2"),
        ("dout[:, :, i, j]", "dout[:, :, j, i]", "transposed", ""),
    ],
    "max_pool": [
        ("mask * dout", "dout", "position, mask", ""),
        ("mask * dout", "0.25 * dout", "position, mask", ""),
        ("window.max()", "window.min()", "position", ""),
        ("window.max()", "x[n, c].max()", "mask, position, skipped", ""),
        ("+= mask", "+= mask.T", "position", ""),
        ("mask * dout[n, c, i, j]", "mask", "upstream", ""),
        ("mask * dout", "mask * window * dout", "scale", ""),
    ],
    "max_over_time": [
        ("best[n, c], c]", ":, c]", "position, mask", ""),
        ("best[n, c], c]", "-1, c]", "position", ""),
        ("best[n, c]", "best[0, c]", "position", "x:0"),
        ("x.argmax", "np.abs(x).argmax", "position", ""),
    ],
    "avg_pool": [
        (" / size", "", "factor", ""),
        ("/ size", "/ stride", "factor", ""),
        ("+= grad", "= grad", "overwritten", "x:1"),
        ("t * stride", "t", "position, shifted", "output:1"),
        ("start + size]", "start + size - 1]", "skipped", "x:1"),
    ],
    "masked_mean": [
        ("grad / mask.sum(axis=1, keepdims=True)", "grad", "factor, scale", ""),
        ("mask.sum(axis=1, keepdims=True)", "x.shape[1]", "scale", ""),
        ("* mask[:, :, None]", "* np.ones_like(x)", "mask", "x:1"),
    ],
    "embedding": [
        ("np.add.at(dW, ids, dout)", "dW[ids] += dout", "overwritten", ""),
        ("np.add.at(dW, ids, dout)", "dW[ids] = dout", "overwritten", ""),
        ("(dW, ids, dout)", "(dW, ids, 1)", "upstream", ""),
        ("(dW, ids, dout)", "(dW, ids[0], dout[0])", "skipped", "output:0"),
    ],
    "bengio": [
        ("np.add.at(dC, contexts, de)", "dC[contexts] += de", "overwritten", "C:0"),
        ("[targets]) / N", "[targets])", "factor", ""),
        (" * (1 - h**2)", "", "activation", ""),
        ("(N, -1, C.shape[1])", "(N, C.shape[1], -1).swapaxes(1, 2)", "transposed, position", ""),
        ("(dC, contexts, de)", "(dC, contexts[:, -1], de[:, -1])", "skipped", "C:0"),
    ],
    "rnn": [
        ("dWx += x", "dWx = x", "overwritten", "output:1"),
        ("dWh += hs", "dWh = hs", "overwritten", "output:1"),
        ("db += da", "db = da", "overwritten", "output:1"),
        ("(dh[:, t] + dnext)", "dh[:, t]", "recurrence, path", "x:1, output:1"),
        ("hs[t].T @ da", "hs[t + 1].T @ da", "shifted", ""),
        ("hs[t + 1] ** 2", "hs[t] ** 2", "shifted, activation", ""),
        ("reversed(range(x.shape[1]))", "range(x.shape[1])", "recurrence, flipped", ""),
        ("reversed(range(x.shape[1]))", "range(x.shape[1] - 1, 0, -1)", "skipped", "x:1"),
        ("da @ Wh.T", "da @ Wh", "transposed", "x:1, via Wh"),
        ("dnext = da @ Wh.T", "dnext += da @ Wh.T", "recurrence", "x:1, output:1"),
    ],
    "gru_step": [
        (" + dz @ Uz.T", "", "path", "via Uz"),
        (" + dr @ Ur.T", "", "path", "via Ur"),
        ("dout * (1 - z) + ", "", "path", ""),
        (" + dn @ Un.T * r", "", "path", "via Un"),
        (" + dr @ Wr.T", "", "path", "via Wr"),
        ("dn @ Un.T * r\n", "dn @ Un.T\n", "", "via Un"),
        ("(n - h)", "(h - n)", "sign", "via Wz"),
        ("(n - h)", "n", "path", "via Wz"),
        ("(r * h).T @ dn", "h.T @ dn", "", ""),
        ("h * r * (1 - r)", "h", "activation", "via Wr"),
    ],
    "gru": [
        ("dh * z + from_h", "from_h", "path", "x:1, output:1"),
        ("dh = dh + dout[:, t]", "dh = dout[:, t]", "recurrence, path", "x:1, output:1"),
        ("dr, dn * r]", "dr, dn]", "", "x:1, via U"),
        ("[dz, dr, dn * r]", "[dz, 0 * dr, dn * r]", "path, skipped", "U:1, via U"),
        ("dU += h.T", "dU = h.T", "overwritten", "output:1"),
        ("dh * z + from_h", "dh * (1 - z) + from_h", "", "x:1, output:1"),
    ],
    "lstm_step": [
        ("dnext_c + dnext_h", "dnext_h", "path, upstream, skipped", "outputs"),
        ("dnext_c + dnext_h * o * (1 - np.tanh(c) ** 2)", "dnext_c", "path, skipped", "outputs"),
        ("dc * prev_c * f", "dc * c * f", "", "b:0, Wx:1"),
        ("(1 - g**2)", "g * (1 - g)", "activation", "b:0, Wx:1"),
        ("[di, df, do, dg]", "[di, df, dg, do]", "position, order", "b:0, Wx:1"),
        ("dprev_h, dprev_c, x.T", "dprev_c, dprev_h, x.T", "order", ""),
        ("1 - np.tanh(c) ** 2", "1 - c**2", "activation", "outputs"),
    ],
    "attention": [
        ("dS / np.sqrt(Q.shape[1])", "dS", "factor", ""),
        ("dS.T @ Q", "dS @ Q", "transposed", ""),
        ("A.T @ dout", "A @ dout", "transposed", ""),
        ("A * (dA - (dA * A).sum(axis=1, keepdims=True))", "dA * A * (1 - A)", "cross terms", ""),
        ("dS @ K, dS.T @ Q", "dS.T @ Q, dS @ K", "order", ""),
    ],
    "cosine": [
        (" - c * a / na**2", "", "path", ""),
        ("c * b / nb**2", "c * b / nb", "", ""),
    ],
    "softmax_loss": [
        (" + 2 * reg * W", "", "penalty, path", ""),
        ("2 * reg * W", "reg * W", "penalty", ""),
        ("X.T @ p / N", "X.T @ p", "factor", ""),
        ("X.T @ p / N + 2 * reg * W", "(X.T @ p + 2 * reg * W) / N", "penalty", ""),
        ("p[np.arange(N), y] -= 1", "p[:, y] -= 1", "", ""),
    ],
    "svm_loss": [
        ("dx / N", "dx", "factor", ""),
        ("-= dx.sum(axis=1)", "-= 1", "", ""),
        ("(margins > 0)", "(margins >= 0)", "mask", ""),
    ],
    "sequence_loss": [
        ("(p - hot) * mask[:, :, None]", "(p - hot)", "mask", "scores:1"),
        ("hot) * mask[:, :, None] / mask.sum()", "hot) * mask[:, :, None] / y.size", "factor", ""),
        ("(p - hot)", "(hot - p)", "sign", ""),
    ],
    "logistic_loss": [
        ("(p - y) /", "(y - p) /", "sign", ""),
        ("(p - y) /", "(p - y) * p * (1 - p) /", "activation", ""),
        ("dz.sum(keepdims=True)", "dz", "unsummed", ""),
    ],
    "negative_sampling": [
        (
            "np.add.at(doutside, negatives, np",
            "doutside[negatives] += (np",
            "overwritten",
            "outside:0",
        ),
        ("+ (1 - bad) @", "- (1 - bad) @", "sign", "via outside"),
        ("doutside[target] = (good - 1) * center", "pass", "skipped, path", "outside:0"),
    ],
}
