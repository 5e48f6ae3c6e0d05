"""The CPU's paths for large inputs: threads, blocks and recycled buffers.

The thresholds are lowered, so that small inputs take those paths.
"""

import functools
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import minigrad as mg
from minigrad.backend import buffers, cpu, threads
from minigrad.check.samples import SAMPLES
from minigrad.ops.fused import losses
from tests.minigrad.helpers import (
    assert_all_close,
    assert_close,
    leaf,
    normal,
    value_and_gradients,
)


@pytest.fixture(autouse=True)
def on_the_cpu(device):
    if device != "cpu":
        pytest.skip("these paths are the CPU's")


@pytest.fixture
def shrink(monkeypatch):
    """Call it to make every input count as large, with three threads and dirty buffers."""
    pool, take = ThreadPoolExecutor(2), buffers._take

    def dirty(size):
        memory = take(size)
        np.frombuffer(memory, np.uint8).fill(255)  # NaN, in either width
        return memory

    def lower_thresholds():
        for module, name, value in [
            (threads, "count", lambda: 3),
            (threads, "_pool", lambda process: pool),
            (cpu, "BLAS_THREADS_FROM", 1),
            (cpu, "WORTH_A_THREAD", 2),
            (cpu, "BLOCK", 7),
            (cpu, "JOIN_BELOW", 0),
            (losses, "BLOCK", 64),
            (buffers, "SMALLEST", 32),
            (buffers, "_take", dirty),
        ]:
            monkeypatch.setattr(module, name, value)

    yield lower_thresholds
    pool.shutdown()


V = 2111
TARGETS = np.array([[0, V - 1, 527], [528, 1055, 1055]])


def predict(x, h, A, M, b, reduction="mean"):
    return mg.affine_cross_entropy([x, h], [A, M.T], b, TARGETS, reduction)


PREDICTING = [(2, 3, 2), (2, 3, 3), (2, V), (V, 3), (V,)]
KERNELS = {
    "affine_cross_entropy": (predict, PREDICTING),
    "affine_cross_entropy-none": (functools.partial(predict, reduction="none"), PREDICTING),
    "cross_entropy": (lambda x: mg.cross_entropy(x, TARGETS, "none"), [(2, 3, V)]),
    "conv1d": (lambda *xs: mg.conv1d(*xs, 2, "causal"), [(7, 9, 2), (3, 2, 4), (4,)]),
    "rnn": (mg.rnn, [(3, 13, 2), (3, 4), (2, 4), (4, 4), (4,)]),
    "gru": (mg.gru, [(3, 13, 2), (3, 4), (3, 2, 4), (3, 4, 4), (3, 4)]),
    "lstm": (mg.lstm, [(5, 13, 2), (5, 4), (5, 4), (4, 2, 4), (4, 4, 4), (4, 4)]),
    "layer_norm": (mg.layer_norm, [(5, 3, 7), (7,), (7,)]),
    "running_max": (mg.running_max, [(20, 6, 15)]),
    "matmul-by-batch": (mg.matmul, [(5, 2, 3), (5, 3, 4)]),
    "matmul-broadcast": (mg.matmul, [(4, 1, 2, 3), (4, 2, 3, 5)]),
    "embedding": (lambda M: mg.embedding(M, TARGETS), [(V, 3)]),
}
CASES = KERNELS | {f"sample-{id}": (s.function, s) for id, s in SAMPLES.items()}
every_kernel = pytest.mark.parametrize("name", KERNELS)


def case(name, seed=0):
    function, shapes = CASES[name]
    if hasattr(shapes, "inputs"):
        return function, shapes.inputs(seed)
    return function, [normal(*shape, seed=seed + i) for i, shape in enumerate(shapes)]


def by_definition(function, arrays):
    with mg.unfused():
        return value_and_gradients(function, arrays)


@pytest.mark.parametrize("name", CASES)
def test_shared_work_equals_the_definition(name, shrink):
    expected = by_definition(*case(name))
    shrink()
    first = value_and_gradients(*case(name))
    assert_all_close(first, expected)
    assert_all_close(value_and_gradients(*case(name)), first, 0)  # whichever thread came first


@pytest.mark.parametrize("name", ["affine_cross_entropy", "cross_entropy", "conv1d", "gru"])
def test_the_lowered_thresholds_do_bring_in_the_threads(name, shrink, monkeypatch):
    shrink()
    parts, run_part = [], threads._run_part
    monkeypatch.setattr(threads, "_run_part", lambda f, p: parts.append(p) or run_part(f, p))
    value_and_gradients(*case(name))
    assert len(parts) >= 3


def test_real_thresholds_with_a_real_vocabulary():
    targets = np.arange(256) * 39

    def loss(x, W, b):
        return mg.affine_cross_entropy(x, W, b, targets)

    arrays = [normal(*shape, dtype=np.float32) for shape in [(256, 16), (16, 10_000), (10_000,)]]
    assert_all_close(value_and_gradients(loss, arrays), by_definition(loss, arrays), 1e-4)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-3), (np.float64, 1e-9)])
@pytest.mark.parametrize("shift", [-1000, -95, -45, 30, 75, 81, 1000])
@pytest.mark.parametrize("where", [np.s_[:], np.s_[:100], np.s_[-100:]])
@pytest.mark.parametrize("large", [True, False])
def test_extreme_logits(dtype, tolerance, shift, where, large, shrink):
    function, arrays = case("affine_cross_entropy-none")
    arrays[-1][where] += shift
    arrays[-1][5:50] = -np.inf
    expected = by_definition(function, arrays)
    if large:
        shrink()
    results = value_and_gradients(function, [x.astype(dtype) for x in arrays])
    assert_all_close(results, expected, tolerance)


def test_ties_in_a_wide_running_maximum():
    arrays = [np.round(normal(20, 6, 15))]
    results = value_and_gradients(mg.running_max, arrays)
    assert_all_close(results, by_definition(mg.running_max, arrays))


@every_kernel
def test_live_graphs_keep_their_buffers(name, shrink):
    expected = [by_definition(*case(name, seed)) for seed in (0, 10)]
    shrink()
    inputs = [[leaf(x) for x in case(name, seed)[1]] for seed in (0, 10)]
    outs = [KERNELS[name][0](*xs) for xs in inputs]
    for retain in (True, False):
        for out in outs:
            value_and_gradients(*case(name, 20))  # takes any buffer that has been given back
            out.backward(normal(*out.shape, seed=1), retain_graph=retain)
    value_and_gradients(*case(name, 20))
    for out, xs, wanted in zip(outs, inputs, expected, strict=True):
        assert_all_close([out, *[x.grad / 2 for x in xs]], wanted)


def test_a_buffer_is_reused_only_after_its_last_view_has_gone():
    def new():
        return buffers.empty((300, 333), np.dtype(np.float32))

    first = new()
    address, view = first.ctypes.data, first.T[5:][::2]
    del first
    other = new()
    assert not np.shares_memory(other, view)
    del view
    assert new().ctypes.data == address


def test_a_change_to_a_recycled_buffer_is_noticed(shrink):
    shrink()
    h = leaf(normal(9, 4)) @ leaf(normal(4, 9))
    loss = (h.T[1:] ** 2).sum()
    h.detach()[0] = 0
    with pytest.raises(mg.GraphError, match="changed in place"):
        loss.backward()


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Adadelta"])
def test_an_update_in_blocks_equals_one_in_a_piece(name, shrink):
    def run():
        w = leaf(normal(10, 11))
        optimizer = getattr(mg.optim, name)([w], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            mg.sin(w).sum().backward()
            optimizer.step(max_norm=1)
        return w

    expected = run()
    shrink()
    assert_close(run(), expected, 0)


def blas_threads():
    ours = {library.filepath for library in threads._blas()}
    return [found["num_threads"] for found in threadpool_info() if found["filepath"] in ours]


def test_users_threads_get_their_own_results_and_blas_gets_its_threads_back(shrink):
    jobs = [(name, seed) for seed in range(3) for name in KERNELS]
    expected = [by_definition(*case(*job)) for job in jobs]
    shrink()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as users:
        before = blas_threads()
        results = list(users.map(lambda job: value_and_gradients(*case(*job)), jobs))
        assert blas_threads() == before
    for result, wanted in zip(results, expected, strict=True):
        assert_all_close(result, wanted)


def test_an_error_in_a_helper_thread_reaches_the_caller(shrink):
    shrink()
    started = threading.Event()

    def work(part):
        if part == 0:
            started.set()
            raise MemoryError
        started.wait(10)

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with pytest.raises(MemoryError):
            threads.each(work, [0, 1, 2])
        assert blas_threads() == before and not threads.sharing.active


FORKING = """
import os, numpy as np, minigrad as mg
from minigrad.backend import threads
threads.count = lambda: 2
x = mg.ones(400, 400)
assert (x @ x).min().item() == 400
if os.fork() == 0:
    os._exit(0 if (x @ x).min().item() == 400 else 1)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_can_share_work_too():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=60)


def test_no_helper_works_on_after_ctrl_c(shrink):
    shrink()
    begun, running = threading.Event(), set()

    def work(part):
        if part == 9:  # the caller's own
            begun.wait()
            raise KeyboardInterrupt
        running.add(part)
        begun.set()
        threading.Event().wait(0.05)
        running.remove(part)

    with pytest.raises(KeyboardInterrupt):
        threads.each(work, range(10))
    assert not running


def test_many_lookups_in_a_short_vector_need_no_large_matrix():
    x, ids = mg.ones(100, requires_grad=True), np.arange(100_000) % 100
    total = x[ids].sum()
    tracemalloc.start()
    total.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.grad.tolist() == [1000] * 100 and peak < 5 * ids.nbytes
