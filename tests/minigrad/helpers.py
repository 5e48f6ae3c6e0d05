"""What the engine's tests share. Values leave tensors through .numpy(), so any device will do."""

import numpy as np

import minigrad as mg


def normal(*shape, seed=0, dtype=np.float64):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), dtype)


def leaf(values, dtype=np.float64):
    return mg.tensor(np.array(values, dtype), requires_grad=True)


def host(value):
    """A tensor of ours or of PyTorch's, or anything else, as a NumPy array."""
    return value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)


def assert_close(actual, expected, tolerance=1e-10):
    """The same shape, and the same values to within a fraction of the largest."""
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * largest, equal_nan=False)


def assert_all_close(actual, expected, tolerance=1e-10):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)


def value_and_gradients(function, arrays):
    """[f(*arrays), its gradient by each array], under a random upstream gradient."""
    inputs = [mg.tensor(array, requires_grad=True) for array in arrays]
    out = function(*inputs)
    out.backward(normal(*out.shape, seed=1))
    return [out, *[x.grad for x in inputs]]


def torch_value_and_gradients(function, arrays):
    """The same, with the same upstream gradient, in PyTorch."""
    import torch

    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    out = function(*inputs)
    out.backward(torch.tensor(normal(*out.shape, seed=1)))
    return [out, *[x.grad for x in inputs]]
