"""The GPU's results against the CPU's. Needs --device."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.check.samples import SAMPLES


@pytest.fixture(autouse=True)
def _needs_gpu(device):
    if device == "cpu":
        pytest.skip("run with --device cuda or --device stand-in")


def outcome(function, arrays, device):
    inputs = [mg.tensor(array, requires_grad=True, device=device) for array in arrays]
    out = function(*inputs)
    assert out.device == device
    out.backward(np.random.default_rng(1).normal(size=out.shape))
    return [out.numpy(), *[x.grad.numpy() for x in inputs]]


def assert_same(function, arrays):
    tolerance = 1e-10 if arrays[0].dtype == np.float64 else 2e-4
    both = zip(outcome(function, arrays, "cuda"), outcome(function, arrays, "cpu"), strict=True)
    for gpu, cpu in both:
        assert gpu.dtype == cpu.dtype
        np.testing.assert_allclose(gpu, cpu, rtol=0, atol=tolerance * max(abs(cpu).max(), 1e-2))


def normal(*shapes, scale=1.0, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [(scale * rng.normal(size=shape)).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [n for n in SAMPLES if n != "to_device"])
def test_every_op(name, dtype):
    assert_same(SAMPLES[name].function, SAMPLES[name].inputs(dtype=dtype))


@pytest.mark.parametrize(("cell", "gates"), [(mg.rnn, ()), (mg.gru, (3,)), (mg.lstm, (4,))])
def test_recurrent_loops(cell, gates, hidden=33):
    states = [(5, hidden)] * (2 if cell is mg.lstm else 1)
    weights = [(*gates, 7, hidden), (*gates, hidden, hidden), (*gates, hidden)]
    assert_same(cell, normal((5, 6, 7), *states) + normal(*weights, scale=hidden**-0.5))


@pytest.mark.parametrize("size", [2, 65, 1000, 20_011])
@pytest.mark.parametrize("scale", [1, 30])
def test_softmax_over_a_vocabulary(size, scale):
    targets = np.random.default_rng(0).integers(size, size=9, dtype=np.int32)
    arrays = normal((9, 4), (size, 4), (size,), scale=scale, dtype=np.float64)
    assert_same(lambda x, M, b: mg.affine_cross_entropy(x, M.T, b, targets), arrays)


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a[0].T @ b[0],
        lambda a, b: a[0, ::2, 1:] @ b[1, 1:, ::3],
        lambda a, b: a[::-1] @ b,
        lambda a, b: a[:, :1] @ b[:1],
        lambda a, b: a[0, :, :1] @ b[:, :1],
        lambda a, b: a[:, None] @ b.swapaxes(1, 2),
        lambda a, b: mg.broadcast_to(a[0, 0], (5, 6)) @ b[0, ::-1],
    ],
)
def test_products_of_views(product):
    assert_same(product, normal((3, 6, 6), (3, 6, 6)))


def test_lookups_with_many_repeats():
    ids = np.random.default_rng(0).integers(-5, 5, size=(40, 500)).astype(np.int16)
    assert_same(lambda table: table[ids], normal((5, 33), dtype=np.float64))


@pytest.mark.parametrize("index", [[3], (0, [4]), (..., [-5]), ([0], [[4]])])
def test_a_bad_index_does_not_wrap_round(index):
    with pytest.raises(IndexError):
        mg.ones(3, 4)[index]


def test_dropout_keeps_its_share_and_follows_the_seed():
    masks = []
    for seed in (1, 1, 2):
        mg.seed(seed)
        masks.append(mg.dropout(mg.ones(1000, 700), 0.3).numpy())
    assert (masks[0] == masks[1]).all()
    assert (masks[0] == masks[2]).mean() == pytest.approx(0.3**2 + 0.7**2, abs=0.005)
    assert masks[0].mean() == pytest.approx(1, abs=0.005)
    assert (masks[0][:, 1:] == masks[0][:, :-1]).mean() == pytest.approx(0.58, abs=0.005)


def test_a_seed_gives_the_same_weights_on_both():
    states = []
    for device in ("cpu", "cuda"):
        mg.set_device(device)
        mg.seed(3)
        layer = mg.nn.GRU(3, 4)
        assert layer.parameters()[0].device == device
        states.append(layer.state_dict())
    np.testing.assert_equal(*states)


def test_mixed_devices_are_refused_and_gradients_cross_by_to():
    x = mg.tensor([1.0, 2.0], requires_grad=True, device="cpu")
    with pytest.raises(mg.DeviceError, match=r"multiply: one tensor is on cpu and another on cuda"):
        x * mg.ones(2)
    (x.to("cuda") ** 2).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [2, 4])


def test_an_exhausted_gpu_says_what_to_change():
    with pytest.raises(MemoryError, match=r"add of a \(1000000, 1\).*smaller batch"):
        mg.ones(10**6, 1) + mg.ones(10**6)
