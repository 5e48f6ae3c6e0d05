"""What the compiler has to get right on a GPU alone. Needs --device."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import backend
from tests.gpu import driver

pytest.importorskip("llvmlite")


@pytest.fixture(autouse=True)
def _needs_gpu(device):
    if device == "cpu":
        pytest.skip("run with --device cuda or --device stand-in")


def deep(h, W):
    """Enough launches to be worth a graph."""
    for _ in range(4):
        h = mg.tanh(h @ W)
    return h


def test_a_graph_follows_arrays_that_move_and_keeps_old_results():
    def step(h, W):
        W *= 0.9
        return deep(h, W)

    seen = []
    for way in (step, mg.compile(step)):
        mg.seed(0)
        states, weights = [mg.randn(3, 5)], [mg.randn(5, 5) for _ in range(5)]
        for i in [0] * 6 + [1] * 4 + [2, 3, 4, 0, 0, 0]:
            states.append(way(states[-1], weights[i]))
            if i == 1:  # a larger program, which needs a new arena
                mg.compile(deep)(mg.ones(len(states) * 999, 5), weights[0])
        seen.append(np.concatenate([x.numpy() for x in states + weights]))
    assert way.report().plain_calls == 0
    np.testing.assert_allclose(*seen, atol=1e-5)


def test_many_forward_passes_can_wait_for_one_backward():
    W, inputs = mg.randn(5, 5, requires_grad=True), [mg.randn(3, 5) for _ in range(7)]
    found = [
        mg.gradients(sum((way(x, W) ** 2).sum() for x in inputs), [W])[0].numpy()
        for way in (deep, mg.compile(deep))
    ]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_false_condition_inside_a_graph_changes_nothing():
    def step(x, W, total):
        total += deep(x, W).sum() if x.sum() > 0 else -1000

    compiled, W, totals = mg.compile(step), mg.randn(5, 5), [mg.zeros(), mg.zeros()]
    x = mg.ones(3, 5)
    for sign in [1] * 5 + [-1, 1, 1]:
        x[...] = sign
        step(x, W, totals[0]), compiled(x, W, totals[1])
    assert totals[1].item() == pytest.approx(totals[0].item())
    assert compiled.report().plain_calls == 1


@pytest.mark.parametrize("shape", [(70_001,), (2, 66_000), (9001, 3), (2, 8192, 2), (90, 100, 9)])
def test_long_reductions(shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    axes = [None, int(np.argmax(shape)), tuple(range(max(len(shape) - 1, 1)))]
    f = mg.compile(lambda x: [reduce(x, axis) for reduce in (mg.sum, mg.max) for axis in axes])
    expected = [reduce(x.astype("d"), axis) for reduce in (np.sum, np.max) for axis in axes]
    for found, plain in zip(f(mg.tensor(x)), expected, strict=True):
        np.testing.assert_allclose(found.numpy(), plain, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8"])
def test_integers_wrap_round_as_numpys_do(dtype):
    def every(x):
        return [x * x + x, -x, abs(x), ~x, x - 1, (x > 3) | (x == 1), x.max(), x.min(), x.sum()]

    info = np.iinfo(dtype)
    x = np.array([info.min, info.min + 1, 0, 1, 5, info.max // 2, info.max], dtype)
    compiled = mg.compile(every)
    for found, plain in zip(compiled(mg.tensor(x).array), every(x), strict=True):
        np.testing.assert_array_equal(backend.to_host(found), plain, strict=True)
    assert "NumPy" not in compiled.report().kernels


def test_positions_beyond_32_bits():
    x = backend.library("cuda").zeros(2**31 + 2**25, np.uint8)
    x[2**31 + 2**24] = 7
    f = mg.compile(lambda x, i: (x[:: 2**24] + 1).sum() + x[i].sum())
    assert int(f(x, np.array([2**31 + 2**24]))) == 130 + 7 + 7
    assert f.report().compiled


def test_results_are_on_the_devices_that_the_plain_function_gives():
    def f(x, ids):
        y = x[ids] + mg.arange(3, device=x.device)
        return y, y.to("cpu") * 2, y.numpy(), ids + 1, y.sum().item(), x.device

    compiled, x, ids = mg.compile(f), mg.randn(4, 3), np.array([2, 0])
    for found, plain in zip(compiled(x, ids), f(x, ids), strict=True):
        assert type(backend.raw(found)) is type(backend.raw(plain))
        assert np.all(np.isclose(found, plain) if type(plain) is float else found == plain)
    assert compiled.report().compiled


def test_what_cannot_be_compiled_runs_plainly():
    cupy, table, count = backend.cupy(), np.ones((1000, 300), "f"), np.zeros(1)
    x = mg.ones(300)
    reasons = {
        "CuPy itself": lambda: mg.Tensor(cupy.exp(x.array)),
        "all of table": lambda: x + table[np.array([1, 2])],
        "changes an array on the host": lambda: x * count.__iadd__(1).size,
    }
    for reason, function in reasons.items():
        compiled = mg.compile(function)
        np.testing.assert_allclose(compiled().numpy(), function().numpy(), rtol=1e-6)
        assert reason in compiled.report().reason
    assert count == 2
    with pytest.raises(TypeError):
        mg.compile(lambda: x.array + table[0])()


def test_numpy_on_the_hosts_arrays_still_refuses_a_bad_index():
    def marked(x, ids):
        marks = np.zeros_like(ids, "f", shape=(5,))
        marks[ids] = 1
        return x * marks

    compiled, x = mg.compile(marked), mg.ones(5)
    for _ in range(3):
        assert compiled(x, np.array([1, 2])).tolist() == [0, 1, 1, 0, 0]
    assert compiled.report().compiled
    with pytest.raises(IndexError):
        compiled(x, np.array([1, 7]))


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_only_the_batch_is_moved_and_not_the_corpus_that_it_is_a_view_of(where):
    corpus, table = np.arange(200_000).reshape(20, -1) % 50, mg.randn(50, 3)
    there = backend.copy_to(corpus, where)
    compiled = mg.compile(lambda ids: table[ids].sum() + table[ids[:, 0]].sum())
    for t in range(0, 28, 7):
        driver.counts.clear()
        found = compiled(there[:, t : t + 7]).item()
        assert driver.counts["uploaded bytes"] < 2000
        rows = table.numpy()[corpus[:, t : t + 7]]
        assert found == pytest.approx(rows.sum() + rows[:, 0].sum(), abs=1e-4)
    assert compiled.report().plain_calls == 0
    assert max(x.size for x in compiled._dispatcher.variants[0].program.inputs) < 200


def test_nvrtc_checks_what_the_stand_in_runs():
    if not driver.nvrtc():
        pytest.skip("needs NVRTC")
    driver.compile_for_a_t4("__global__ void f(float* x) { *x = expf(*x); }")
    with pytest.raises(AssertionError, match="undefined"):
        driver.compile_for_a_t4("__global__ void f(float* x) { *x = y; }")
