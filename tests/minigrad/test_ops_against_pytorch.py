"""Every op in the table of samples has PyTorch's value, gradient and second derivative."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.check.samples import IDS, MASK, SAMPLES, TARGETS
from tests.minigrad.helpers import (
    assert_all_close,
    normal,
    torch_value_and_gradients,
    value_and_gradients,
)

torch = pytest.importorskip("torch")
F = torch.nn.functional


def reduction(function):
    def reduce(x, axis=None, keepdims=False):
        return function(x, tuple(range(x.ndim)) if axis is None else axis, keepdims)

    return reduce


def affine(x, W, b=None):
    return F.linear(x, W.T, b)


def cross_entropy(logits, targets, reduction="mean"):
    losses = F.cross_entropy(logits.flatten(0, -2), torch.tensor(targets).ravel(), reduction="none")
    return losses.reshape(targets.shape) if reduction == "none" else getattr(losses, reduction)()


def attention(q, k, v, mask=None, causal=False):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)


def conv1d(x, W, b=None, stride=1, padding=0, dilation=1):
    lost = dilation * (len(W) - 1)
    named = {"causal": (lost, 0), "same": (lost // 2, lost - lost // 2)}
    pair = (padding, padding) if isinstance(padding, int) else named.get(padding, padding)
    return F.conv1d(F.pad(x.mT, pair), W.permute(2, 1, 0), b, stride, 0, dilation).mT


def pooling(function, **options):
    def pool(x, width=None, stride=None, padding=0):
        if width is None:
            return function(x.mT, x.shape[1])[..., 0]
        if padding == "causal":
            steps = [x[:, max(t + 1 - width, 0) : t + 1] for t in range(x.shape[1])]
            return torch.stack([pool(step) for step in steps], 1)
        return function(x.mT, width, stride, padding, **options).mT

    return pool


def recurrent(cell, order):
    """PyTorch's own cell, with our gates put in its order."""

    def run(x, *rest):
        count = 2 if cell is torch.lstm_cell else 1
        state, (W, U, *b) = rest[:count], rest[count:]
        W, U = (torch.cat(list(M.reshape(-1, *M.shape[-2:])[order]), 1).T for M in (W, U))
        b = b[0].reshape(len(order), -1)[order].ravel() if b else None
        states = []
        for x_t in x.unbind(1):
            state = cell(x_t, state, W, U, b) if count == 2 else (cell(x_t, state[0], W, U, b),)
            states.append(torch.stack(state))
        return torch.stack(states, 2).squeeze(0)

    return run


def dropout(name):
    """The masks can't agree, so PyTorch is given ours."""
    sample = SAMPLES[name]
    return lambda x, **_: x * torch.tensor(sample.function(mg.ones(x.shape, dtype=float)).numpy())


def unfold(x):
    """The samples' window: width 2, stride 2, dilation 2, and one step of padding at each end."""
    return F.pad(x, (0, 0, 1, 1)).unfold(1, 3, 2)[..., ::2].mT


def fold(windows):
    columns = windows.permute(0, 3, 2, 1).flatten(1, 2)
    return F.fold(columns, (6, 1), (2, 1), (2, 1), (1, 0), (2, 1))[..., 0].mT


SAME_NAME = "add subtract multiply divide negative log matmul exp sqrt sin cos abs tanh sigmoid"
SAME_NAME += (
    " log1p expm1 logaddexp arcsin arccos arctan arcsinh arctan2 hypot sign floor remainder"
)
TWINS = {name: getattr(torch, name) for name in SAME_NAME.split()} | {
    "power": torch.pow,
    "arccosh": lambda x: torch.arccosh(x + 1.5),
    "rint": torch.round,
    "floor_divide": lambda a, b: torch.floor(a / b),
    "softplus": lambda x: F.softplus(x, threshold=100),
    "logsigmoid": F.logsigmoid,
    "attention": attention,
    "relu": F.relu,
    "elu": F.elu,
    "step": lambda x: torch.sign(x).relu(),
    "prelu": lambda x, slope=None: F.leaky_relu(x, 0.25) if slope is None else F.prelu(x, slope),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "maxout": lambda x, pieces: F.max_pool1d(x, pieces),
    "maximum": lambda a, b: torch.maximum(a, torch.as_tensor(b, dtype=a.dtype)),
    "minimum": lambda a, b: torch.minimum(a, torch.as_tensor(b, dtype=a.dtype)),
    "where": lambda a, b: torch.where(torch.tensor(MASK), a, b),
    "clip": torch.clamp,
    "clip-tensors": lambda x, low, high: x.maximum(low).minimum(high),
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "max": reduction(torch.amax),
    "min": reduction(torch.amin),
    "logsumexp": reduction(torch.logsumexp),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "cumsum": lambda x, axis=None: x.ravel().cumsum(0) if axis is None else x.cumsum(axis),
    "cummax": lambda x, axis=0: x.cummax(axis).values,
    "getitem-backwards": lambda x: x.flip(-1)[..., ::2],
    "sparse_matvec": lambda x: x.new_tensor([[0, 2, 0, 0, 0], [0] * 5, [0, 1, 0, 1, 0]]) @ x,
    "scatter": lambda x: x.new_zeros(5, 4).index_add(0, torch.tensor(TARGETS - 1), x),
    "identity": torch.clone,
    "astype": torch.clone,
    "to_device": torch.clone,
    "reshape": torch.reshape,
    "transpose": lambda x, axes=(1, 0): x.permute(axes),
    "broadcast_to": lambda x, shape: x.expand(shape),
    "concatenate": lambda *xs: torch.cat(xs),
    "concatenate-axis": lambda *xs: torch.cat(xs, -1),
    "stack": lambda *xs: torch.stack(xs),
    "stack-axis": lambda *xs: torch.stack(xs, -1),
    "split": lambda x: torch.cat(x.tensor_split(2, 1)),
    "split-positions": lambda x: torch.cat(x.tensor_split([1, 2])[::-1]),
    "pad": lambda x, widths: F.pad(x, (widths,) * 4),
    "pad-pairs": lambda x, widths, value: F.pad(x, widths[1] + widths[0], value=value),
    "flip": lambda x, axis=(0, 1): x.flip(axis),
    "affine": affine,
    "embedding": lambda table, ids: F.embedding(torch.tensor(ids), table),
    "dropout": dropout("dropout"),
    "dropout-shared": dropout("dropout-shared"),
    "layer_norm": lambda x, *weights: F.layer_norm(x, x.shape[-1:], *weights),
    "cross_entropy": cross_entropy,
    "affine_cross_entropy": lambda *terms, **options: cross_entropy(affine(*terms), **options),
    "affine_cross_entropy-lists": lambda x, h, A, W, b: cross_entropy(x @ A + h @ W + b, TARGETS),
    "affine_cross_entropy-tied": lambda M: cross_entropy(M[IDS[::-1].copy()] @ M.T, IDS),
    "unfold": lambda x, window: unfold(x),
    "fold": lambda windows, window, time: fold(windows),
    "conv1d": conv1d,
    "max_pool1d": pooling(F.max_pool1d),
    "avg_pool1d": pooling(F.avg_pool1d, count_include_pad=False),
    "running_max": lambda x: x.cummax(1).values,
    "running_mean": lambda x: torch.stack([x[:, : t + 1].mean(1) for t in range(x.shape[1])], 1),
    "rnn": recurrent(torch.rnn_tanh_cell, [0]),
    "gru": recurrent(torch.gru_cell, [1, 0, 2]),
    "lstm": recurrent(torch.lstm_cell, [0, 1, 3, 2]),
}
for name in ("rnn", "gru", "lstm"):  # a cell is a sequence of one step
    TWINS[f"{name}_cell"] = lambda x, *rest, f=TWINS[name]: f(x[:, None], *rest)[..., 0, :]
OPERATORS = ("multiply-number", "multiply-itself", "divide-number", "power-cube", "power-of-two")


def twin(sample):
    if sample.id not in TWINS and (sample.id in OPERATORS or sample.op == "getitem"):
        return sample.function  # Python's operators work on either library's tensors
    function = TWINS.get(sample.id) or TWINS[sample.op]
    return lambda *inputs: function(*inputs, **getattr(sample.function, "keywords", {}))


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))
def test_value_and_gradient(sample):
    for seed, scale in enumerate([1, 5]):
        arrays = sample.inputs(seed, scale)
        expected = torch_value_and_gradients(twin(sample), arrays)
        assert_all_close(value_and_gradients(sample.function, arrays), expected)


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))
def test_second_derivative(sample):
    def ours(*inputs):
        gradients = mg.gradients(mg.sin(sample.function(*inputs)).sum(), inputs, create_graph=True)
        return mg.concatenate([(g + x).reshape(-1) for g, x in zip(gradients, inputs, strict=True)])

    def theirs(*inputs):
        loss = twin(sample)(*inputs).sin().sum()
        gradients = torch.autograd.grad(loss, inputs, create_graph=True)
        return torch.cat([(g + x).ravel() for g, x in zip(gradients, inputs, strict=True)])

    arrays = sample.inputs()
    assert_all_close(value_and_gradients(ours, arrays), torch_value_and_gradients(theirs, arrays))


@pytest.mark.parametrize(
    "name", ["relu", "abs", "elu", "prelu", "max-axis", "min", "maximum", "minimum", "cummax-axis"]
)
def test_the_same_choice_at_kinks_and_ties(name):
    sample = SAMPLES[name]
    arrays = [np.round(x) for x in sample.inputs()]
    expected = torch_value_and_gradients(twin(sample), arrays)
    assert_all_close(value_and_gradients(sample.function, arrays), expected)


@pytest.mark.parametrize("time", [1, 2, 7])
@pytest.mark.parametrize("padding", [0, 1, 5, (0, 3), "same", "causal"])
def test_conv1d_over_every_small_window(time, padding):
    for width, stride, dilation in np.ndindex(3, 3, 2):
        options = {"stride": stride + 1, "padding": padding, "dilation": dilation + 1}
        arrays = [normal(2, time, 2), normal(width + 1, 2, 3), normal(3)]
        try:
            expected = torch_value_and_gradients(lambda *xs, o=options: conv1d(*xs, **o), arrays)
        except RuntimeError:
            with pytest.raises(ValueError, match=r"conv1d.*doesn't fit"):
                mg.conv1d(*arrays, **options)
        else:
            results = value_and_gradients(lambda *xs, o=options: mg.conv1d(*xs, **o), arrays)
            assert_all_close(results, expected)


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d"])
@pytest.mark.parametrize("width", [1, 2, 3, 7])
def test_pooling_over_every_small_window(name, width):
    for how in [(s, p) for s in (None, 1, 2, 5) for p in range(width // 2 + 1)] + [(1, "causal")]:
        x = [normal(2, 7, 3) - 5]  # all negative, so that zero padding would win
        results = value_and_gradients(lambda x, how=how: getattr(mg, name)(x, width, *how), x)
        expected = torch_value_and_gradients(lambda x, how=how: TWINS[name](x, width, *how), x)
        assert_all_close(results, expected)
