"""Mistakes on which the diagnosis was not developed. See tuning.py for the notation.

Once it has been changed to suit any of these, they no longer measure it: write new ones.
"""

EDITS = {
    "affine": [
        (".reshape(x.shape)", ".reshape(x.shape, order='F')", "transposed, position", ""),
        ("dout.sum(axis=0)", "dout[-1]", "unsummed, overwritten", "output:0"),
    ],
    "dense_tanh": [
        ("1 - y**2", "y * (1 - y)", "activation", ""),
        ("x.T @ da", "x.T @ dout", "activation", ""),
    ],
    "mlp": [
        ("dh * (a > 0)", "dh * h", "activation", ""),
        ("dh * (a > 0)", "(dout * (a > 0)) @ W2.T", "mask, activation", ""),
        ("da.sum(axis=0)", "dh.sum(axis=0)", "mask, activation", ""),
    ],
    "residual": [("grad + da", "da + da", "path", "")],
    "sigmoid": [("s * (1 - s)", "(1 - s**2)", "activation", "")],
    "log_softmax": [
        ("grad - normalized", "grad + normalized", "sign, cross terms", ""),
        (" * grad.sum(axis=1, keepdims=True)", "", "upstream", ""),
    ],
    "dropout": [("mask / keep", "mask * keep", "factor", "")],
    "batchnorm": [
        ("xhat).sum(axis=0) / len(x)", "xhat).sum(axis=0) / (len(x) - 1)", "factor, path", ""),
        ("through_var) / std", "through_var)", "scale, omitted", ""),
    ],
    "layernorm": [
        ("(dout * xhat).sum(axis=0)", "(dout * xhat).mean(axis=0)", "factor", ""),
        ("g - g.mean", "g + g.mean", "sign, path", ""),
    ],
    "conv1d": [
        ("x[:, t : t + K], dout", "x[:, :K], dout", "position", "output:1"),
        ("range(dout.shape[1])", "range(1, dout.shape[1])", "skipped", "x:1, output:1"),
        ("range(dout.shape[1])", "range(0, dout.shape[1], K)", "skipped", "x:1, output:1"),
    ],
    "conv2d": [
        ("(d, w, 1)", "(d, w[..., ::-1], 1)", "flipped", ""),
        ("(d, w, 1)", "(d, w.swapaxes(0, 1), 1)", "transposed", ""),
        ("1:-1, 1:-1]", "2:, 1:-1]", "shifted", ""),
        ("dout.sum(axis=(0, 2, 3))", "d.sum(axis=0)", "overwritten, unsummed", ""),
    ],
    "max_pool": [
        ("window == window.max()", "window > 0", "position, mask", ""),
        ("window == window.max()", "window != window.max()", "position, mask", ""),
        ("dout[n, c, i, j]", "dout[n, c, j, i]", "transposed", ""),
        ("dout[n, c, i, j]", "dout[n, c, i, j] / 4", "factor", ""),
    ],
    "max_over_time": [
        ("x.argmax(axis=1)", "x.argmax(axis=1) - 1", "position, shifted", ""),
        ("= grad[n, c]", "= grad[n].sum()", "axis", ""),
    ],
    "avg_pool": [
        ("/ size", "/ x.shape[1]", "factor", ""),
        ("/ size", "/ size**2", "factor", ""),
        ("start + size]", "start + stride]", "skipped", "x:1"),
    ],
    "masked_mean": [
        ("mask.sum(axis=1, keepdims=True)", "mask.sum()", "scale", ""),
        ("* mask[:, :, None]", "* ~mask[:, :, None]", "mask", ""),
    ],
    "embedding": [
        ("(dW, ids, dout)", "(dW, ids - 1, dout)", "shifted, position", ""),
        ("np.add.at", "np.subtract.at", "sign", ""),
    ],
    "bengio": [
        ("np.add.at(dC, contexts, de)", "dC[contexts] = de", "overwritten", "C:0"),
        ("(1 - h**2)", "(1 - np.tanh(h) ** 2)", "activation", ""),
    ],
    "rnn": [
        ("dx[:, t] = da", "dx[:, t - 1] = da", "shifted", ""),
        ("dnext = da @ Wh.T", "dnext = da", "omitted, recurrence", "x:1, output:1"),
        ("dh[:, t] + dnext", "dh[:, t] * (t == 3) + dnext", "skipped", "output:1"),
        ("return dx, dnext", "return dx, da", "omitted", ""),
    ],
    "gru_step": [
        (" + dn @ Wn.T", "", "path", "via Wn"),
        ("dz @ Uz.T", "dz @ Uz", "transposed", "via Uz"),
        ("dout * (1 - z) + ", "dout + ", "path", ""),
        ("*update, *reset", "*reset, *update", "order", ""),
    ],
    "gru": [
        ("[dz, dr, dn * r]", "[0 * dz, dr, dn * r]", "path, skipped", "U:1, via U"),
        ("dW += x", "dW = x", "overwritten", "output:1"),
        ("dh * z + from_h @ U.T", "dh * z", "path, recurrence, cross terms", "x:1, via U"),
        ("(h - n)", "(n - h)", "sign", "W:1, U:1"),
    ],
    "lstm_step": [
        ("dc * f\n", "dnext_c * f\n", "path, skipped", "outputs"),
        ("dc * g * i * (1 - i)", "dc * g", "activation", "b:0, Wx:1"),
    ],
    "attention": [
        ("dS / np.sqrt(Q.shape[1])", "dS / Q.shape[1]", "factor", ""),
        ("sum(axis=1", "sum(axis=0", "axis", ""),
    ],
    "softmax_loss": [("+ 2 * reg * W", "+ 2 * reg * W.sum()", "penalty", "")],
    "svm_loss": [("-= dx.sum", "+= dx.sum", "sign", "")],
    "negative_sampling": [("(good - 1) * outside[target] + ", "", "path", "via outside")],
    "highway": [("dout * (1 - t) + dh", "dout * t + dh", "path", "")],
    "prelu": [("np.minimum(x, 0)", "(x < 0)", "omitted, scale", "")],
    "causal_conv": [
        ("dw[k] = padded[k : k + T].T", "dw[k] = padded[:T].T", "position, shifted", "w:0"),
        ("dout * (1 - y**2)", "dout", "activation", ""),
        ("dpadded[K - 1 :]", "dpadded", "shape", ""),
    ],
    "strided_conv": [("grad[i, j] * w", "grad[i, j] * w.T", "transposed", "")],
    "im2col_conv": [("dout, w)", "dout, w[..., ::-1])", "flipped", "")],
    "global_average": [("(cache[2] * cache[3])", "np.prod(cache)", "factor", "")],
    "text_cnn": [
        ("np.add.at(dE, words[:, 1:], dright)", "pass", "skipped, path", "via W"),
        ("h.max(1, keepdims=True)", "h.max(2, keepdims=True)", "position, axis", ""),
    ],
    "cbow": [("(dE, contexts, each)", "(dE, targets, each[:, 0])", "position", "")],
    "char_rnn": [
        ("dWhh += np", "dWhh = np", "overwritten", ""),
        ("dbh += draw", "dbh = draw", "overwritten", ""),
        ("(Why.T @ dy + carry) * (1 - hs[t] ** 2)", "Why.T @ dy + carry", "activation", ""),
    ],
    "lstm": [
        ("dh = dh + dout[t]", "dh = dout[t]", "recurrence, path", "x:0, output:0"),
        ("dc * old * f", "dc * squashed * f", "", "b:0, W:1"),
    ],
    "gru_cell": [
        ("U.T @ (dnew * r)", "U.T @ dnew * r", "", "via U"),
        ("(h - new) * z * (1 - z)", "(h - new)", "activation", "via Uz"),
    ],
    "two_layer_loss": [("dscores.sum(0)", "dscores.mean(0)", "factor", "")],
}
