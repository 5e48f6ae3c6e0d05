"""Every op in the table of samples: finite differences, dtypes, raw arrays and definitions."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.check.samples import SAMPLES
from tests.minigrad.helpers import assert_all_close, assert_close, normal, value_and_gradients

every_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))


def difference(function, arrays, directions, h=1e-6):
    """The central difference, along the directions, of a function that gives a list of tensors."""
    ahead, behind = (
        function([np.asarray(x + step * v) for x, v in zip(arrays, directions, strict=True)])
        for step in (h, -h)
    )
    return [(a.numpy() - b.numpy()) / (2 * h) for a, b in zip(ahead, behind, strict=True)]


@every_sample
def test_both_orders_of_derivative_match_finite_differences(sample):
    arrays = sample.inputs()
    directions = tuple(normal(*x.shape, seed=i + 2) for i, x in enumerate(arrays))

    def loss(*inputs):  # curved, so that even a linear op has a second derivative to get right
        out = sample.function(*inputs)
        return (mg.sin(out) * normal(*out.shape)).sum()

    (d_out,) = difference(lambda xs: [sample.function(*map(mg.tensor, xs))], arrays, directions)
    assert_close(mg.jvp(sample.function, tuple(arrays), directions)[1], d_out, 1e-6)
    d_gradients = difference(lambda xs: value_and_gradients(loss, xs)[1:], arrays, directions)
    curvature = mg.hvp(loss, tuple(arrays), directions)[1]
    assert_all_close([normal(seed=1) * part for part in curvature], d_gradients, 1e-5)


@every_sample
def test_float32_stays_float32(sample):
    arrays = sample.inputs(dtype=np.float32)
    results = value_and_gradients(sample.function, arrays)
    assert_all_close(results, value_and_gradients(sample.function, sample.inputs()), 1e-4)
    results.append(mg.jvp(sample.function, tuple(arrays), tuple(arrays))[1])
    with mg.unfused():
        results += value_and_gradients(sample.function, arrays)
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


@every_sample
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_raw_arrays_give_a_raw_array(sample, dtype):
    tensors = [mg.tensor(x, device="cpu") for x in sample.inputs(dtype=dtype)]
    if sample.op in ("scatter", "to_device"):  # their samples ask a tensor where it lives
        pytest.skip("tested through the rules of indexing and of .to()")
    out = sample.function(*sample.inputs(dtype=dtype))
    assert isinstance(out, np.ndarray | np.generic) and out.dtype == dtype
    assert_close(out, sample.function(*tensors), 1e-6)


@every_sample
def test_the_kernel_equals_the_definition(sample):
    for seed, scale in enumerate([1e-3, 1, 30]):
        arrays = sample.inputs(seed, scale)
        fused = value_and_gradients(sample.function, arrays)
        with mg.unfused():
            assert_all_close(fused, value_and_gradients(sample.function, arrays), 1e-8)


@every_sample
def test_nothing_is_overwritten_or_shared(sample):
    arrays = sample.inputs()
    inputs = [mg.tensor(x, requires_grad=True, device="cpu") for x in arrays]
    out = sample.function(*inputs)
    before, upstream = out.numpy(), mg.tensor(normal(*out.shape), device="cpu")
    out.backward(upstream, retain_graph=True)
    first = [x.grad for x in inputs]
    out.backward(upstream)
    assert_all_close([x.grad / 2 for x in inputs], first)
    assert_all_close([*inputs, out, upstream], [*arrays, before, normal(*out.shape)], 0)
    for a, b in itertools.product(first, [*first, *inputs, out, upstream]):
        assert a is b or not np.shares_memory(a.array, b.array)
    assert all(gradient.array.flags.writeable for gradient in first)


@every_sample
def test_each_input_alone_gets_the_same_gradient(sample):
    arrays = sample.inputs()
    out, *expected = value_and_gradients(sample.function, arrays)
    for i, create_graph in itertools.product(range(len(arrays)), [False, True]):
        inputs = [mg.tensor(x, requires_grad=j == i) for j, x in enumerate(arrays)]
        sample.function(*inputs).backward(normal(*out.shape, seed=1), create_graph=create_graph)
        assert_close(inputs[i].grad, expected[i])
        assert all(x.grad is None for x in inputs if x is not inputs[i])


@every_sample
def test_the_layout_in_memory_makes_no_difference(sample):
    def scattered(*inputs):  # the inputs and the upstream gradient arrive transposed and reversed
        return mg.flip(sample.function(*[mg.flip(x).T for x in inputs])).T * 1

    def plain(*inputs):
        return mg.flip(sample.function(*inputs)).T * 1

    arrays = sample.inputs()
    out, *gradients = value_and_gradients(scattered, [np.asarray(np.flip(x.T)) for x in arrays])
    results = [out, *[mg.flip(gradient).T for gradient in gradients]]
    assert_all_close(results, value_and_gradients(plain, arrays))


@every_sample
def test_a_float32_input_among_float64_gets_a_float32_gradient(sample):
    first, *others = sample.inputs()
    results = value_and_gradients(sample.function, [first.astype(np.float32), *others])
    assert_all_close(results, value_and_gradients(sample.function, [first, *others]), 1e-4)
    assert [x.dtype for x in results[1:]] == [np.float32] + [np.float64] * len(others)


def test_sparse_matvec_adds_repeated_entries_and_refuses_stray_ones():
    x = mg.tensor([1.0, 10.0, 100.0])
    assert mg.sparse_matvec(x, [0, 0, 2, 0], [1, 2, 0, 1], 3).tolist() == [120, 0, 1]
    assert mg.sparse_matvec(x, [], [], 2).tolist() == [0, 0]
    with pytest.raises(IndexError, match="the columns must lie between 0 and 2"):
        mg.sparse_matvec(x, [0], [-1], 3)
    with pytest.raises(ValueError, match="rows and columns"):
        mg.sparse_matvec(x, [0, 1], [0], 3)
