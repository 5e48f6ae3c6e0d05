"""Mistakes on which the diagnosis was not developed. See ../tuning/edits.py for the notation.

Once it has been changed to suit any of these, they no longer measure it: write new ones.
"""

EDITS = {
    "bilinear": [
        ("b @ M.T", "b @ M", "transposed", ""),
        ("(g * a).T @ b", "(g * b).T @ a", "transposed", ""),
        ("(g * a).T @ b", "a.T @ b", "upstream", ""),
    ],
    "highway": [
        ("dout * (1 - t) + dh", "dh", "path", ""),
        (" + dt @ Wt.T", "", "path", "via Wt"),
        ("(h - x)", "(h + x)", "sign, scale", "via Wt"),
        ("dout * t * (1 - h * h)", "dout * (1 - h * h)", "omitted, scale", "via Wh"),
    ],
    "elu": [
        ("y + 1", "y", "activation", "sign"),
        ("y + 1", "np.exp(y)", "activation", "sign"),
        ("1, y + 1", "x, y + 1", "activation", "sign"),
    ],
    "prelu": [
        ("np.minimum(x, 0)", "x", "mask", ""),
        (".sum(0)", "", "unsummed", ""),
        ("1, slope", "slope, 1", "mask", ""),
    ],
    "rmsnorm": [
        (" - n * (dn * n).mean(-1, keepdims=True)", "", "cross terms, path", ""),
        ("(dn * n).mean", "(dout * n).mean", "omitted, path", "via gain"),
        (") / rms", ") * rms", "scale", ""),
        ("(dout * n).sum(0)", "(dn * n).sum(0)", "scale", "via gain"),
    ],
    "spatial_batchnorm": [
        ("dout.transpose(0, 2, 3, 1).reshape", "dout.reshape", "transposed, axis", ""),
        ("(N, H, W, C).transpose(0, 3, 1, 2)", "(N, C, H, W)", "transposed, axis", ""),
        ("/ len(d)", "/ N", "factor", ""),
    ],
    "causal_conv": [
        ("w[k].T", "w[K - 1 - k].T", "flipped", ""),
        ("T] += da", "T] = da", "overwritten", "x:0"),
        ("dpadded[K - 1 :]", "dpadded[:T]", "shifted", ""),
        ("dw[k] = padded", "dw[K - 1 - k] = padded", "flipped", ""),
        ("range(K)", "range(K - 1)", "skipped", "w:0"),
    ],
    "strided_conv": [
        ("grad[i, j] * w", "grad[i, j] * np.rot90(w, 2)", "flipped", ""),
        ("3] += grad", "3] = grad", "overwritten", ""),
        ("i * stride, j * stride", "i, j", "position, shifted", "output:0"),
        ("i * stride, j * stride", "j * stride, i * stride", "transposed", ""),
        ("dw += grad", "dw = grad", "overwritten", ""),
    ],
    "im2col_conv": [
        ("np.add.at(dx, (..., where), dcols)", "dx[..., where] += dcols", "overwritten", "x:2"),
        ("dout.sum((0, 2))", "dout.sum((0, 1))", "axis", ""),
        ("(..., where), dcols", "(..., where[:, ::-1]), dcols", "flipped", ""),
    ],
    "overlapping_max_pool": [
        ("t * stride + best", "best", "position", "output:1"),
        ("+= dout", "= dout", "overwritten", "x:1"),
        ("t * stride + best[n, t] % size", "t * stride : t * stride + size", "position", ""),
        ("best[n, t] % size", "0", "position", ""),
    ],
    "global_average": [
        (" / (cache[2] * cache[3])", "", "factor", ""),
        ("(cache[2] * cache[3])", "cache[2] * cache[3]", "factor", ""),
    ],
    "upsample": [
        (".sum(2)", ".mean(2)", "factor", ""),
        ("grad.reshape(len(x), -1, 2).sum(2)", "grad[:, ::2]", "skipped, unsummed", ""),
        ("-1, 2).sum(2)", "2, -1).sum(1)", "position, axis", ""),
    ],
    "text_cnn": [
        ("np.add.at(dE, words[:, 1:], dright)", "dE[words[:, 1:]] += dright", "overwritten", "E:0"),
        ("(h == h.max(1, keepdims=True))", "np.ones_like(h)", "position, mask", ""),
        ("dh * (1 - h**2)", "dh", "activation", ""),
        ("(dleft, dright)", "(dright, dleft)", "position, order, flipped", ""),
    ],
    "cbow": [
        ("np.add.at(dE, contexts, each)", "dE[contexts] += each", "overwritten", "E:0"),
        (" / contexts.shape[1]", "", "factor", ""),
        ("h.T @ p", "h.T @ p / len(p)", "factor", ""),
    ],
    "char_rnn": [
        ("dy + carry", "dy", "recurrence, path", "via Whh"),
        ("dWhy += np", "dWhy = np", "overwritten", ""),
        ("text[t]] += draw", "text[t]] = draw", "overwritten", "Wxh:1"),
        ("Whh.T @ draw", "Whh @ draw", "transposed", "via Whh"),
        ("outer(draw, hs[t - 1])", "outer(hs[t - 1], draw)", "transposed", ""),
        ("outer(draw, hs[t - 1])", "outer(draw, hs[t])", "shifted", ""),
    ],
    "lstm": [
        ("dc = dc * f", "dc = 0", "recurrence, path", "x:0, output:0"),
        ("dc = dc * f", "pass", "recurrence, omitted", "x:0, output:0"),
        ("dW = dW + joined", "dW = joined", "overwritten", "output:0"),
        ("db = db + da", "db = da", "overwritten", "output:0"),
        ("o * (1 - o)", "o", "activation", "b:0, W:1"),
    ],
    "gru_cell": [
        ("dh = dout * z", "dh = 0 * z", "path", ""),
        ("dh += Uz.T @ dz", "pass", "path", "via Uz"),
        ("dh += Ur.T @ dr", "pass", "path", "via Ur"),
        ("dh += U.T", "dh = U.T", "overwritten, path", "via U"),
        ("Ur.T @ dr", "Ur @ dr", "transposed", "via Ur"),
        ("(dnew * r, h)", "(dnew, h)", "omitted, scale", ""),
    ],
    "attention_pool": [
        (" + ds[:, :, None] * query", "", "path", "via query"),
        ("a * (da - (a * da).sum(1, keepdims=True))", "da", "activation, cross terms", "via query"),
        (".sum((0, 1))", ".sum(1)", "unsummed", ""),
    ],
    "two_layer_loss": [
        ("dh[h <= 0] = 0", "dh[h < 0] = 0", "mask, activation", ""),
        (" + reg * W1", "", "penalty", ""),
        ("reg * W2,", "2 * reg * W2,", "penalty", ""),
        ("[y]) / len(y)", "[y])", "factor", ""),
    ],
    "huber_loss": [
        ("np.sign(error))", "1)", "sign", ""),
        ("/ error.size", "/ len(error)", "factor", ""),
        ("error, np.sign(error))", "2 * error, np.sign(error))", "factor", ""),
    ],
}
