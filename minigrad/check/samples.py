"""Every op that has a derivative, with sample inputs. The tests and `lm gradcheck` run on this."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad.core.indexing import prepare_index
from minigrad.core.random import get_rng_state, seed, set_rng_state
from minigrad.core.tensors import Tensor
from minigrad.ops import (
    activations,
    arithmetic,
    attention,
    convolution,
    elementwise,
    indexing,
    layers,
    logarithms,
    losses,
    pooling,
    recurrent,
    reductions,
    rounding,
    shapes,
    trigonometry,
)


class Positive(tuple):
    """The shape of an input that must be above zero."""


class Sample(NamedTuple):
    """`function(*tensors)` calls the op named, and may be differentiated by every input."""

    id: str  # "matmul" or "matmul-batched"
    op: str  # its key in OPS, or the name of a function that is composed of ops
    function: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]
    largest: float  # the largest scale at which the result fits a float

    def inputs(self, seed: int = 0, scale: float = 1.0, dtype: Any = np.float64) -> list[Any]:
        """A NumPy array for each input, with elements about as large as the scale."""
        rng, scale = np.random.default_rng(seed), min(scale, self.largest)
        arrays = [
            rng.uniform(0.5, 2, shape) if isinstance(shape, Positive) else rng.normal(size=shape)
            for shape in self.shapes
        ]
        return [np.array(array * scale, dtype) for array in arrays]


SAMPLES: dict[str, Sample] = {}  # by id


def add(
    id: str, function: Callable, *shapes: tuple, largest: float = np.inf, **options: Any
) -> None:
    function = partial(function, **options) if options else function
    SAMPLES[id] = Sample(id, id.partition("-")[0], function, shapes, largest)


MATRIX, CUBE, SEQUENCES = (3, 4), (2, 3, 4), (2, 6, 2)
POSITIVE = Positive(MATRIX)
MASK = np.arange(12).reshape(MATRIX) % 3 == 0
IDS = np.array([[0, 3, 0], [2, 3, 1]])
TARGETS = np.array([1, 3, 1])

# Arithmetic

for binary in (arithmetic.add, arithmetic.subtract, arithmetic.multiply):
    add(binary.name, binary, MATRIX, MATRIX)
    add(f"{binary.name}-broadcast", binary, (3, 1), (2, 1, 4))
    add(f"{binary.name}-scalar", binary, (), MATRIX)
add("multiply-number", lambda x: 2.5 * x, MATRIX)
add("multiply-itself", lambda x: x * x, MATRIX)
add("divide", arithmetic.divide, MATRIX, POSITIVE)
add("divide-broadcast", arithmetic.divide, (3, 1), Positive((4,)))
add("divide-number", lambda x: 2 / x, POSITIVE)
add("negative", arithmetic.negative, MATRIX)
add("log", arithmetic.log, POSITIVE)
add("power", arithmetic.power, POSITIVE, MATRIX, largest=3)
add("power-broadcast", arithmetic.power, Positive((3, 1)), (4,), largest=3)
add("power-cube", lambda x: arithmetic.power(x, 3), MATRIX)
add("power-of-two", lambda x: 2**x, MATRIX, largest=10)
add("matmul", arithmetic.matmul, MATRIX, (4, 2))
add("matmul-vectors", arithmetic.matmul, (4,), (4,))
add("matmul-matrix-vector", arithmetic.matmul, MATRIX, (4,))
add("matmul-vector-matrix", arithmetic.matmul, (3,), MATRIX)
add("matmul-batch-matrix", arithmetic.matmul, CUBE, (4, 2))
add("matmul-batch-vector", arithmetic.matmul, CUBE, (4,))
add("matmul-vector-batch", arithmetic.matmul, (3,), CUBE)
add("matmul-matrix-batch", arithmetic.matmul, (2, 3), CUBE)
add("matmul-batches", arithmetic.matmul, (2, 1, 2, 3), (2, 3, 2))

# Element by element

add("exp", elementwise.exp, MATRIX, largest=10)
add("sqrt", elementwise.sqrt, POSITIVE)
for unary in (elementwise.sin, elementwise.cos, elementwise.abs, activations.step):
    add(unary.name, unary, MATRIX)
for unary in (activations.tanh, activations.sigmoid, activations.relu, activations.elu):
    add(unary.name, unary, MATRIX)
for binary in (elementwise.maximum, elementwise.minimum):
    add(binary.name, binary, MATRIX, MATRIX)
    add(f"{binary.name}-broadcast", binary, (3, 1), (4,))
    add(f"{binary.name}-number", binary, MATRIX, b=0.1)
add("where", partial(elementwise.where, MASK), MATRIX, MATRIX)
add("where-broadcast", partial(elementwise.where, MASK), (3, 1), ())
add("clip", elementwise.clip, MATRIX, min=-0.5, max=0.5)
add("clip-below", elementwise.clip, MATRIX, min=0)
add("clip-above", elementwise.clip, MATRIX, max=0)
add("clip-tensors", elementwise.clip, MATRIX, MATRIX, (4,))
add("elu-alpha", activations.elu, MATRIX, alpha=0.5)
add("prelu", activations.prelu, MATRIX)
add("prelu-learnt", activations.prelu, MATRIX, (4,))
add("gelu", activations.gelu, MATRIX)
add("maxout", activations.maxout, (2, 6), pieces=3)
add("log1p", logarithms.log1p, POSITIVE)
add("expm1", logarithms.expm1, MATRIX, largest=10)
add("logaddexp", logarithms.logaddexp, (3, 1), (4,), largest=10)
for unary in (logarithms.softplus, logarithms.logsigmoid):
    add(unary.name, unary, MATRIX, largest=10)
for unary in (trigonometry.arcsin, trigonometry.arccos):
    add(unary.name, unary, POSITIVE, largest=0.45)
add("arccosh", lambda x: trigonometry.arccosh(x + 1.5), POSITIVE)
for unary in (trigonometry.arctan, trigonometry.arcsinh):
    add(unary.name, unary, MATRIX)
for unary in (rounding.sign, rounding.floor, rounding.rint):
    add(unary.name, unary, MATRIX, largest=10)
for binary in (trigonometry.arctan2, trigonometry.hypot, rounding.floor_divide, rounding.remainder):
    add(binary.name, binary, (3, 1), Positive((4,)))

# Along an axis

for reduce in (
    reductions.sum,
    reductions.mean,
    reductions.max,
    reductions.min,
    reductions.logsumexp,
):
    add(reduce.name, reduce, MATRIX)
    add(f"{reduce.name}-axis", reduce, MATRIX, axis=0)
    add(f"{reduce.name}-keepdims", reduce, MATRIX, axis=-1, keepdims=True)
    add(f"{reduce.name}-axes", reduce, CUBE, axis=(0, 2))
for unary in (activations.softmax, activations.log_softmax, reductions.cumsum, reductions.cummax):
    add(unary.name, unary, MATRIX)
    add(f"{unary.name}-axis", unary, CUBE, axis=1)

# Shapes and indices

INDICES = {
    "integer": 1,
    "element": (1, -1, 2),
    "slice": np.s_[:, 1:],
    "backwards": np.s_[..., ::-2],
    "new-axis": np.s_[:, None, 0],
    "repeated": [0, 0, 1],
    "arrays": ([0, 1, 0], [2, 2, 2]),
    "mixed": np.s_[:, [[0], [0]], [1, 3]],
    "apart": np.s_[[1, 1], :, [-1, -1]],
    "mask": np.s_[:, MASK],
}
for kind, index in INDICES.items():
    add(f"getitem-{kind}", lambda x, index=index: x[index], CUBE)
add("scatter", lambda x: indexing.scatter(x, prepare_index(TARGETS - 1, x.array), (5, 4)), MATRIX)
add("sparse_matvec", lambda x: indexing.sparse_matvec(x, [0, 2, 2, 0], [1, 1, 3, 1], 3), (5,))
add("identity", shapes.identity, MATRIX)
add("reshape", shapes.reshape, MATRIX, shape=(2, -1))
add("transpose", shapes.transpose, MATRIX)
add("transpose-axes", shapes.transpose, CUBE, axes=(1, -1, 0))
add("broadcast_to", shapes.broadcast_to, (3, 1), shape=CUBE)
add("astype", lambda x: x.astype(x.dtype), MATRIX)
add("to_device", lambda x: shapes.to_device(x, x.device), MATRIX)
add("concatenate", lambda *xs: shapes.concatenate(xs), MATRIX, (1, 4))
add("concatenate-axis", lambda *xs: shapes.concatenate(xs, -1), (3, 1), MATRIX, (3, 2))
add("stack", lambda *xs: shapes.stack(xs), MATRIX, MATRIX)
add("stack-axis", lambda *xs: shapes.stack(xs, -1), (3,), (3,), (3,))
add("split", lambda x: shapes.concatenate(shapes.split(x, 2, axis=1)), MATRIX)
add("split-positions", lambda x: shapes.concatenate(shapes.split(x, [1, 2])[::-1]), MATRIX)
add("pad", shapes.pad, MATRIX, widths=1)
add("pad-pairs", shapes.pad, MATRIX, widths=((0, 1), (2, 0)), value=0.5)
add("flip", shapes.flip, MATRIX)
add("flip-axis", shapes.flip, MATRIX, axis=1)

# Layers and losses


def _dropout(x: Tensor, shared_axis: int | None = None) -> Tensor:
    """Dropout with the same mask at every call, so that two calls can be compared."""
    state = get_rng_state()
    seed(0)
    out = layers.dropout(x, 0.25, shared_axis=shared_axis)
    set_rng_state(state)
    return out


def _direct(x: Tensor, h: Tensor, A: Tensor, W: Tensor, b: Tensor) -> Tensor:
    return losses.affine_cross_entropy([x, h], [A, W], b, TARGETS)


def _tied(M: Tensor) -> Tensor:
    return losses.affine_cross_entropy(indexing.embedding(M, IDS[::-1]), M.T, None, IDS)


add("affine", layers.affine, MATRIX, (4, 2), (2,))
add("affine-no-bias", layers.affine, MATRIX, (4, 2))
add("affine-vector", layers.affine, (4,), (4, 2), (2,))
add("affine-batch", layers.affine, CUBE, (4, 2), (2,))
add("embedding", indexing.embedding, (5, 2), ids=IDS)
add("dropout", _dropout, MATRIX)
add("dropout-shared", _dropout, CUBE, shared_axis=1)
add("layer_norm", layers.layer_norm, MATRIX, (4,), (4,))
add("layer_norm-plain", layers.layer_norm, CUBE)
for how in ("mean", "sum", "none"):
    chosen: dict[str, Any] = {"targets": TARGETS, "reduction": how}
    add(f"cross_entropy-{how}", losses.cross_entropy, MATRIX, **chosen)
    add(f"affine_cross_entropy-{how}", losses.affine_cross_entropy, (3, 2), (2, 4), (4,), **chosen)
add("cross_entropy-batch", losses.cross_entropy, CUBE, targets=IDS, reduction="none")
add("affine_cross_entropy-lists", _direct, (3, 2), (3, 3), (2, 4), (3, 4), (4,))
add("affine_cross_entropy-tied", _tied, (4, 2))
add("attention", attention.attention, CUBE, CUBE, (2, 3, 2), largest=2, causal=True)
add("attention-scores", attention.attention, (3, 2), (4, 2), (4, 2), MATRIX, largest=2)

# Sequences

WINDOW = convolution.Window(width=2, stride=2, dilation=2, before=1, after=1)
add("unfold", convolution.unfold, SEQUENCES, window=WINDOW)
add("fold", convolution.fold, (2, 3, 2, 2), window=WINDOW, time=6)
add("conv1d", convolution.conv1d, SEQUENCES, (3, 2, 3), (3,))
add("conv1d-no-bias", convolution.conv1d, SEQUENCES, (2, 2, 3), padding="same")
add("conv1d-stride", convolution.conv1d, SEQUENCES, (3, 2, 2), (2,), stride=2, padding=1)
add("conv1d-pair", convolution.conv1d, SEQUENCES, (2, 2, 2), (2,), padding=(0, 2))
add("conv1d-dilation", convolution.conv1d, SEQUENCES, (3, 2, 2), (2,), padding="causal", dilation=2)
for pool in (pooling.max_pool1d, pooling.avg_pool1d):
    add(pool.__name__, pool, SEQUENCES, width=2)
    add(f"{pool.__name__}-overlapping", pool, SEQUENCES, width=3, stride=2, padding=1)
    add(f"{pool.__name__}-causal", pool, SEQUENCES, width=3, stride=1, padding="causal")
    add(f"{pool.__name__}-global", pool, SEQUENCES)
add("running_max", pooling.running_max, SEQUENCES)
add("running_mean", pooling.running_mean, SEQUENCES)
for cell, gates, states in (
    (recurrent.rnn, (), 1),
    (recurrent.gru, (3,), 1),
    (recurrent.lstm, (4,), 2),
):
    unbiased = [(2, 3, 1), *[(2, 2)] * states, (*gates, 1, 2), (*gates, 2, 2)]
    add(cell.name, cell, *unbiased, (*gates, 2))
    add(f"{cell.name}-no-bias", cell, *unbiased)
    add(
        f"{cell.name}_cell",
        getattr(recurrent, f"{cell.name}_cell"),
        (2, 1),
        *unbiased[1:],
        (*gates, 2),
    )
