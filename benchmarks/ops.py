"""Time each op's forward and backward passes against PyTorch's, on small and large inputs.

python -m benchmarks.ops [--only NAME] [--write]
"""

import argparse
import statistics

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import figure

SIZES = {"small": (4, 8, 16), "large": (32, 128, 256)}  # batch, time, channels


def hand_written_rnn(m, x, W):
    h = m.tanh(x[:, 0])
    for t in range(1, x.shape[1]):
        h = m.tanh(x[:, t] + h @ W)
    return h


def cases(m, batch, time, channels):
    """Each op as a function of x (batch, time, channels) and W (channels, channels)."""
    rng = np.random.default_rng(0)
    ids = rng.integers(channels, size=(batch, time))
    mask = rng.random((batch, time, channels)) < 0.5
    filters = rng.normal(size=(3, channels, channels)).astype(np.float32)
    if m.__name__ == "torch":
        F, ids, mask = m.nn.functional, m.tensor(ids), m.tensor(mask)
        C = m.tensor(filters.T.copy(), requires_grad=True)
        own = {
            "max": lambda x, W: x.amax(1),
            "cummax": lambda x, W: x.cummax(1).values,
            "affine": lambda x, W: F.linear(x, W, W[0]),
            "embedding": lambda x, W: F.embedding(ids, W),
            "cross_entropy": lambda x, W: F.cross_entropy(x.flatten(0, 1), ids.flatten()),
            "layer_norm": lambda x, W: F.layer_norm(x, (channels,), W[0], W[1]),
            "conv1d": lambda x, W: F.conv1d(x.mT, C).mT,
            "max_pool1d": lambda x, W: F.max_pool1d(x.mT, 4, 2).mT,
            "avg_pool1d": lambda x, W: F.avg_pool1d(x.mT, 4, 2).mT,
            "gelu": lambda x, W: F.gelu(x, approximate="tanh"),
            "flip": lambda x, W: x.flip(1),
            "pad": lambda x, W: F.pad(x, (0, 0, 2, 2)),
            "prelu": lambda x, W: F.prelu(x, W[0, :1]),
        }
    else:
        F, C = m, m.tensor(filters, requires_grad=True)
        mask = m.tensor(mask)
        own = {
            "max": lambda x, W: x.max(1),
            "cummax": lambda x, W: m.cummax(x, 1),
            "affine": lambda x, W: m.affine(x, W, W[0]),
            "embedding": lambda x, W: m.embedding(W, ids),
            "cross_entropy": lambda x, W: m.cross_entropy(x, ids),
            "layer_norm": lambda x, W: m.layer_norm(x, W[0], W[1]),
            "conv1d": lambda x, W: m.conv1d(x, C),
            "max_pool1d": lambda x, W: m.max_pool1d(x, 4, 2),
            "avg_pool1d": lambda x, W: m.avg_pool1d(x, 4, 2),
            "gelu": lambda x, W: m.gelu(x),
            "flip": lambda x, W: m.flip(x, 1),
            "pad": lambda x, W: m.pad(x, ((0, 0), (2, 2), (0, 0))),
            "prelu": lambda x, W: m.prelu(x, W[0, :1]),
        }
    return own | {
        "add (broadcast)": lambda x, W: x + W[0],
        "multiply": lambda x, W: x * x,
        "divide": lambda x, W: x / W[0],
        "power": lambda x, W: x**3,
        "exp": lambda x, W: m.exp(x),
        "abs": lambda x, W: m.abs(x),
        "maximum": lambda x, W: m.maximum(x, W[0]),
        "where": lambda x, W: m.where(mask, x, 0.0),
        "clip": lambda x, W: m.clip(x, -1, 1),
        "tanh": lambda x, W: m.tanh(x),
        "sigmoid": lambda x, W: m.sigmoid(x),
        "relu": lambda x, W: m.relu(x),
        "elu": lambda x, W: F.elu(x),
        "softmax": lambda x, W: m.softmax(x, -1),
        "log_softmax": lambda x, W: m.log_softmax(x, -1),
        "logsumexp": lambda x, W: m.logsumexp(x, -1),
        "sum": lambda x, W: x.sum(1),
        "mean": lambda x, W: x.mean(-1),
        "cumsum": lambda x, W: x.cumsum(1),
        "matmul (batched)": lambda x, W: x @ x.swapaxes(1, 2),
        "dropout": lambda x, W: F.dropout(x, 0.2),
        "concatenate": lambda x, W: m.concatenate([x, x], -1),
        "index by arrays": lambda x, W: W[ids, ids],
        "index in a loop": lambda x, W: m.stack([x[:, t] for t in range(time)]),
        "hand-written RNN": lambda x, W: hand_written_rnn(m, x, W),
    }


def time_ops(library, size, only):
    m = __import__(library)
    rng, times = np.random.default_rng(0), {}
    x = m.tensor(rng.normal(size=size).astype(np.float32), requires_grad=True)
    W = rng.normal(size=(size[2], size[2])) / size[2] ** 0.5
    W = m.tensor(W.astype(np.float32), requires_grad=True)
    for name, function in cases(m, *size).items():
        if only in name:
            grad = m.tensor(rng.normal(size=tuple(function(x, W).shape)).astype(np.float32))

            def both_passes(function=function, grad=grad):
                x.grad = W.grad = None
                function(x, W).backward(grad)

            times[name] = measuring.seconds_per_call(both_passes, 0.1)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="")
    parser.add_argument("--write", action="store_true", help="put the summary in docs/")
    args = parser.parse_args()
    rows, summary = {}, []
    for label, size in SIZES.items():
        libraries = ("minigrad", "torch")
        times = [measuring.in_own_process(time_ops, name, size, args.only) for name in libraries]
        ratios = {name: times[1][name] / ours for name, ours in times[0].items()}
        for name, ratio in ratios.items():
            rows.setdefault(name, [name]).extend([figure(times[0][name] * 1e6), f"{ratio:.2f}"])
        worst = ", ".join(f"{n} {ratios[n]:.2f}" for n in sorted(ratios, key=ratios.get)[:4])
        ahead = f"{sum(ratio >= 1 for ratio in ratios.values())} of {len(ratios)}"
        mean = statistics.geometric_mean(ratios.values())
        summary.append([" × ".join(map(str, size)), f"{mean:.2f}", ahead, worst])
        print(f"{label} done", flush=True)
    header = ["Op", "small, µs", "× PyTorch", "large, µs", "× PyTorch"]
    table = measuring.markdown(["Input", "× PyTorch, mean", "Ops ahead", "The worst"], summary)
    print(measuring.markdown(header, rows.values()), table, sep="\n\n")
    if args.write:
        measuring.publish("speed.md", "ops", table)


if __name__ == "__main__":
    main()
