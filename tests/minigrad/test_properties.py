"""Broadcasting, indexing and whole graphs, on inputs that Hypothesis chooses."""

import operator

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import minigrad as mg
from tests.minigrad.helpers import assert_all_close, assert_close, normal, value_and_gradients

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def check_linear(ours, numpys, inputs):
    """For a function linear in each input, moving one element by 1 gives its gradient exactly."""
    out, *gradients = value_and_gradients(ours, inputs)
    base, upstream = numpys(*inputs), normal(*out.shape, seed=1)
    assert_close(out, base)
    for i, (x, gradient) in enumerate(zip(inputs, gradients, strict=True)):
        expected = np.zeros(x.shape)
        for place in np.ndindex(x.shape):
            moved = x.copy()
            moved[place] += 1
            expected[place] = (
                (numpys(*inputs[:i], moved, *inputs[i + 1 :]) - base) * upstream
            ).sum()
        assert_close(gradient, expected, 1e-9)
    # Forward mode goes through the same rules while they are being recorded.
    change = mg.jvp(lambda x: ours(x, *inputs[1:]), inputs[0], inputs[0])[1]
    assert_close(change, numpys(2 * inputs[0], *inputs[1:]) - base, 1e-9)


def inputs_of(shapes):
    return [normal(*shape, seed=i) for i, shape in enumerate(shapes)]


@seeded
@given(
    arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=4),
    st.sampled_from([operator.add, operator.sub, operator.mul]),
)
def test_broadcasting(shapes, apply):
    check_linear(apply, apply, inputs_of(shapes.input_shapes))


@seeded
@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3))
def test_matmul(shapes):
    check_linear(operator.matmul, operator.matmul, inputs_of(shapes.input_shapes))


@seeded
@given(st.data(), shapes, st.booleans(), st.sampled_from(["sum", "mean"]))
def test_reductions(data, shape, keepdims, name):
    assume(name == "sum" or 0 not in shape)
    axis = data.draw(st.none() | arrays.valid_tuple_axes(len(shape)))
    reduce = operator.methodcaller(name, axis=axis, keepdims=keepdims)
    check_linear(reduce, reduce, inputs_of([shape]))


@st.composite
def mixed_indices(draw, shape):
    """Integers, slices, new axes, an ellipsis, masks, and lists or arrays that may repeat."""
    index, axis = [], 0
    while axis < len(shape) and draw(st.integers(0, 5)):
        n, kind = shape[axis], draw(st.integers(0, 6))
        if kind == 0:
            index.append(draw(st.sampled_from([None, True])))
            continue
        if kind == 1:
            part = draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))]))
            axis += part.ndim - 1
        elif kind == 2 or n == 0:
            part = draw(st.slices(n))
        elif kind == 3:
            part = draw(st.integers(-n, n - 1))
        else:
            size = draw(st.sampled_from([(), (1,), (4,), (2, 1), (2, 4)]))
            part = draw(arrays.arrays(np.int32, size, elements=st.integers(-n, n - 1)))
            part = part.tolist() if kind == 4 else part
        index.append(part)
        axis += 1
    if draw(st.booleans()):
        index.insert(draw(st.integers(0, len(index))), ...)
    return tuple(index)


@settings(seeded, max_examples=400)
@given(st.data(), shapes, st.booleans())
def test_indexing(data, shape, as_tensors):
    basic = arrays.basic_indices(shape, allow_newaxis=True)
    index = data.draw(st.one_of(basic, mixed_indices(shape), mixed_indices(shape)))
    ours = index
    if as_tensors and isinstance(index, tuple):
        ours = tuple(mg.tensor(p) if isinstance(p, np.ndarray) else p for p in index)
    try:
        np.zeros(shape)[index]
    except IndexError:
        with np.testing.assert_raises(IndexError):
            mg.zeros(shape)[ours]
    else:  # used three times, so that its gradient is also added to others, dense and not
        check_linear(
            lambda x: x[ours] + x.sum() + x[ours],
            lambda x: 2 * x[index] + x.sum(),
            inputs_of([shape]),
        )


# Between them these pass a gradient on as it is, as a view, as an index and from a kernel.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b.T,
    lambda a, b: mg.tanh(a * b),
    lambda a, b: a[[1, 1, 0]] + b[0],
    lambda a, b: a + b.mean(axis=0),
    lambda a, b: mg.concatenate([a[:1], b[1:]]),
    lambda a, b: mg.layer_norm(a, b[0], b[1], eps=1),
    lambda a, b: mg.rnn(a[None], b[:1], a, b)[0],
    lambda a, b: mg.affine_cross_entropy(a, b.T, None, [0, 0, 2], "none") + a,
    lambda a, b: mg.avg_pool1d(mg.stack([a, b], axis=1), 2)[:, 0],
]


@settings(seeded, max_examples=80)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=3)
)
def test_any_graph_matches_finite_differences(program):
    def f(a, b):
        values = [a, b]
        for step, i, j in program[:10]:
            values.append(step(values[~i % len(values)], values[~j % len(values)]))
        return mg.sin(sum(values) / len(values)).sum()

    def moved(h):
        return value_and_gradients(f, [x + h * v for x, v in zip(inputs, vectors, strict=True)])

    *inputs, u, w = inputs_of([(3, 3)] * 4)
    vectors, weight = (u, w), normal(seed=1)
    slope, *curvature = [(a - b) / 2e-6 for a, b in zip(moved(1e-6), moved(-1e-6), strict=True)]
    _, by_a, by_b = moved(0)
    assert_close((by_a * u + by_b * w).sum() / weight, slope, 1e-5)
    assert_all_close([g * weight for g in mg.hvp(f, tuple(inputs), vectors)[1]], curvature, 1e-5)
