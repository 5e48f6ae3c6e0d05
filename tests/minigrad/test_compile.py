"""A compiled function gives what the plain one gives, or runs plainly and says why."""

import collections
import copy
import functools
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad import backend

pytest.importorskip("llvmlite")

X, Y = np.random.default_rng(0).normal(size=(8, 4)).astype("f"), np.arange(8) % 3


def values(result):
    if isinstance(result, dict):
        return values(list(result.values()))
    if isinstance(result, list | tuple):
        return [array for part in result for array in values(part)]
    return [] if result is None else [backend.copy_to(backend.raw(result), "cpu")]


def both_ways(scenario, compiles=True):
    """`scenario(wrap)` wraps one function, uses it, and returns or yields what it saw."""
    made, seen = [], []
    for wrap in (lambda f: f, lambda f: made.append(mg.compile(f)) or made[-1]):
        mg.seed(0), np.random.seed(0), random.seed(0)
        seen.append([array for result in scenario(wrap) for array in values(result)])
    assert len(seen[0]) == len(seen[1]) > 0
    for plain, compiled in zip(*seen, strict=True):
        assert (compiled.shape, compiled.dtype) == (plain.shape, plain.dtype)
        np.testing.assert_allclose(compiled, plain, rtol=2e-4, atol=2e-6)
    report = made[0].report()
    if compiles is not None:
        assert report.plain_calls == 0 if compiles else report.compiled_calls <= 1, report
    return report


class Net(mg.nn.Module):
    def __init__(self, dropout=0.0):
        self.first, self.last = mg.nn.Linear(4, 5), mg.nn.Linear(5, 3)
        self.drop, self.scale, self.activation = mg.nn.Dropout(dropout), 1.0, mg.tanh

    def forward(self, x):
        return self.last(self.drop(self.activation(self.first(x)))) * self.scale


def training(wrap, make=mg.optim.Adam, max_norm=None, **options):
    net = Net(**options)
    optimizer = make(net.parameters(), lr=0.05)

    def step(x=X, y=Y):
        optimizer.zero_grad()
        loss = mg.cross_entropy(net(mg.tensor(x)), y)
        loss.backward()
        optimizer.step(max_norm)
        return loss

    return net, optimizer, wrap(step)


# Between calls


def test_new_shapes_dtypes_layouts_and_plain_arguments():
    def scenario(wrap):
        f = wrap(lambda x, axis, mode="a": mg.softmax(x, axis) if mode == "a" else x.sum(axis))
        for x in (X, X[:3], X.astype("d"), X.T, X[::-2, 1:], np.broadcast_to(X[0], (3, 4))) * 2:
            yield f(mg.Tensor(x), 0), f(mg.Tensor(x), 1, mode="b")

    both_ways(scenario)


@pytest.mark.parametrize("kind", [float, int, np.float32, np.float64, np.int64])
def test_a_number_that_changes_at_each_call_is_not_compiled_again_and_again(kind):
    def scenario(wrap):
        f = wrap(lambda x, n: (x * n + n / 2, x.array * n))
        return [f(mg.tensor(X), kind(n)) for n in range(1, 40)]

    assert both_ways(scenario).programs <= 4


def test_a_size_that_changes_at_each_call_ends_the_recording():
    def scenario(wrap):
        f = wrap(lambda x, n: x[:n].sum())
        return [f(mg.tensor(np.arange(99.0)), n) for n in range(1, 99)]

    report = both_ways(scenario, None)
    assert report.programs <= 22 and "args[1]" in report.reason


CHANGES = {
    "lr": lambda net, optimizer: setattr(optimizer, "lr", 0.5),
    "betas": lambda net, optimizer: setattr(optimizer, "betas", (0.5, 0.6)),
    "decay": lambda net, optimizer: setattr(optimizer, "weight_decay", 2.0),
    "eval": lambda net, optimizer: net.eval(),
    "attribute": lambda net, optimizer: setattr(net, "scale", 3.0),
    "function": lambda net, optimizer: setattr(net, "activation", mg.relu),
    "inner attribute": lambda net, optimizer: setattr(net.drop, "p", 0.7),
    "method": lambda net, optimizer: setattr(net.first, "forward", lambda x: x @ net.first.W * 2),
    "loaded": lambda net, optimizer: net.load_state_dict(Net().state_dict()),
    "state": lambda net, optimizer: optimizer.load_state_dict(
        mg.optim.Adam(net.parameters()).state_dict()
    ),
    "frozen": lambda net, optimizer: setattr(net.first.W, "requires_grad", False),
    "replaced": lambda net, optimizer: setattr(net.last, "W", mg.nn.Parameter(mg.randn(5, 3))),
    "removed": lambda net, optimizer: setattr(net.last, "b", None),
    "layer": lambda net, optimizer: setattr(net, "last", mg.nn.Linear(5, 3)),
    "moved": lambda net, optimizer: net.astype("float64"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect_at_the_next_call(change):
    def scenario(wrap):
        net, optimizer, step = training(wrap, dropout=0.2)
        for i in range(8):
            if i == 4:
                change(net, optimizer)
            yield step(), net.state_dict(), [p.grad for p in net.parameters()]
        yield optimizer.state_dict()

    both_ways(scenario)


SCALE, TABLE = 1.0, np.ones(4, "f")


class Settings:
    gain = 1.0


def test_variables_outside_it_are_read_at_each_call(monkeypatch):
    def scenario(wrap):
        options, words, shift = SimpleNamespace(on=True), dict.fromkeys(map(str, range(99)), 1), 0

        def helper(x):
            return x * SCALE * Settings.gain * helper.factor + shift

        helper.factor = 1
        f = wrap(lambda x: helper(x) * TABLE * words["7"] if options.on else x)
        changes = [
            lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
            lambda: TABLE.fill(3),
            lambda: monkeypatch.setitem(globals(), "TABLE", np.arange(4.0)),
            lambda: monkeypatch.setattr(Settings, "gain", 5.0),
            lambda: setattr(helper, "factor", 7),
            lambda: words.update({"7": 11}),
            lambda: setattr(options, "on", False),
        ]
        for change in changes:
            yield f(mg.tensor(X)), f(mg.tensor(X))
            change()
            shift += 1
            yield f(mg.tensor(X))
        monkeypatch.undo()
        TABLE.fill(1)

    both_ways(scenario)


def test_tensors_that_it_reaches_by_hidden_ways():
    def scenario(wrap):
        hidden = functools.lru_cache(lambda: mg.tensor(X))
        f = wrap(lambda x: x + hidden() * 2)
        for i in range(6):
            yield f(mg.tensor(X))
            if i > 2:
                hidden()[...] = i

    both_ways(scenario, None)


def test_gradients_add_up_without_zero_grad():
    def scenario(wrap):
        net = Net()
        f = wrap(lambda x: net(x).sum().backward())
        for i in range(6):
            f(mg.tensor(X * i))
            yield [p.grad for p in net.parameters()]

    both_ways(scenario)


@pytest.mark.parametrize("rows", [2, 20_000])
def test_results_that_are_kept_do_not_change_or_share_memory(rows):
    def scenario(wrap):
        f = wrap(lambda x: {"a": [x * 2, x * 2], "b": (x + 1).T, "c": mg.ones(2)})
        kept = [f(mg.ones(rows, 3) * i) for i in range(5)]
        kept[2]["a"][0][...], kept[3]["c"][...] = 7, 8
        return kept

    both_ways(scenario)


def test_arguments_that_share_memory():
    def scenario(wrap):
        def add_twice(a, b):
            a += b
            a += b

        f = wrap(add_twice)
        for share in (0, 0, 0, 1, 2, 0):
            a = np.arange(6.0)
            f(a, [np.ones(6), a, a[::-1]][share])
            yield a

    both_ways(scenario, None)


def test_dropout_draws_the_masks_of_the_plain_function():
    def scenario(wrap):
        f = wrap(lambda x: (mg.dropout(x, 0.3), x + mg.randn(x.shape)))
        return [f(mg.ones(9, 37)) for _ in range(5)], mg.rand(3)

    both_ways(scenario)


@pytest.mark.parametrize("at", [1, 2, 5])
def test_a_resumed_run_is_exact(at):
    def run(steps, saved=None):
        net, optimizer, step = training(mg.compile, max_norm=0.1, dropout=0.3)
        if saved:
            net.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
            mg.set_rng_state(saved[2])
        for i in steps:
            optimizer.lr, net.scale = 0.1 / (1 + i), 1 + i / 7
            step()
        return net.state_dict(), optimizer.state_dict(), mg.get_rng_state()

    whole = run(range(9))
    mg.seed(0)
    np.testing.assert_equal(run(range(at, 9), run(range(at))), whole)


# Inside the function


def counting():
    count = 0

    def f(x):
        nonlocal count
        count += 1
        return x * count

    return f


def appending():
    log = []
    return lambda x: log.append(x.sum()) or sum(log)


def caching():
    double = functools.lru_cache(lambda x: x * 2)
    w = mg.tensor(X)
    return lambda x: double(w) + x


def carrying():
    holder = SimpleNamespace(state=mg.zeros(8, 4), total=0.0)

    def f(x):
        holder.state = (holder.state * 0.5 + x).detach()
        holder.total += x.sum().item()
        return holder.state, holder.total

    return f


def writing_into_numpy(x):
    out = np.zeros(4, "f")
    out += x.array[0]
    return x * out


INSIDE = {
    "branch": (lambda: lambda x: x * 2 if x.sum() > 0 else -x, None, "x.sum() > 0"),
    "rare branch": (lambda: lambda x: x * 2 if x.max() < 9 else -x, None, "x.max() < 9"),
    "item": (lambda: lambda x: (x.sum().item() * 2, x * x.max().item()), True, ""),
    "item, then a branch": (lambda: lambda x: x if x.sum().item() > 0 else -x, False, ".item()"),
    "float": (lambda: lambda x: x * float(x.sum()), False, "float(x.sum())"),
    "tolist": (lambda: lambda x: x.tolist(), False, "x.tolist()"),
    "mask": (lambda: lambda x: x[x > 0.5].sum(), None, "depends on the values"),
    "np.random": (lambda: lambda x: x + np.random.rand(), False, "np.random"),
    "rare np.random": (lambda: lambda x: -x if np.random.rand() < 0.4 else x, False, "np.random"),
    "generator": (lambda: lambda x, r=np.random.default_rng(0): x * r.random(), False, "draws"),  # noqa: B008
    "random": (lambda: lambda x: x + random.random(), False, "random()"),
    "iterator": (lambda: lambda x, n=itertools.count(): x * next(n), False, "iterator"),  # noqa: B008
    "deque": (lambda: lambda x, d=collections.deque(): d.append(1) or x * len(d), False, "adds"),
    "counter": (counting, True, ""),
    "list": (appending, False, "adds to"),
    "cache": (caching, None, ""),
    "state": (carrying, True, ""),
    "NumPy's own array": (lambda: writing_into_numpy, False, "out += x.array[0]"),
    "other NumPy": (lambda: lambda x: (np.sort(x.array), np.linalg.qr(x.array)[1]), True, ""),
    "isinstance": (lambda: lambda x: x * isinstance(x.array, np.ndarray), True, ""),
}


@pytest.mark.parametrize(("make", "compiles", "reason"), INSIDE.values(), ids=INSIDE)
def test_python_inside_it_acts_as_in_the_plain_function(make, compiles, reason):
    if reason.startswith("out +="):
        mg.set_device("cpu")

    def scenario(wrap):
        f = wrap(make())
        return [f(mg.tensor(X * scale)) for scale in (1, 1, 1, 1, -1, 2, -3, 9, 9, 9, 9, 1)]

    assert reason in both_ways(scenario, compiles).reason


def test_a_print_happens_at_every_call_and_the_report_gives_its_line(capsys):
    def noisy(x):
        print("hello")
        return x * 2

    f = mg.compile(noisy)
    assert [f(mg.ones(1)).item() for _ in range(9)] == [2] * 9
    assert capsys.readouterr().out == "hello\n" * 9
    assert not f.report().compiled and 'print("hello")' in str(f.report())
    assert f"test_compile.py:{noisy.__code__.co_firstlineno + 1}" in str(f.report())


def test_a_print_now_and_then_leaves_the_other_calls_compiled(capsys):
    def logging(x, step):
        if step % 20 == 19:
            print(step, f"{x.sum():.0f}")
        return x * 2

    f = mg.compile(logging)
    for step in range(200):
        f(mg.ones(3), step)
    assert capsys.readouterr().out.split("\n")[:-1] == [f"{n} 3" for n in range(19, 200, 20)]
    assert f.report().plain_calls == 10


def test_the_clock_is_read_at_every_call():
    f = mg.compile(lambda: mg.tensor(time.perf_counter(), dtype="float64"))
    assert len({f().item() for _ in range(9)}) == 9


@pytest.mark.parametrize("bad", [3, -1, 10**9])
@pytest.mark.parametrize("before", [0, 1, 4])
def test_a_target_out_of_range_is_an_error_and_changes_nothing(bad, before):
    net, optimizer, step = training(mg.compile)
    for _ in range(before):
        step()
    saved = net.state_dict(), optimizer.state_dict()
    with pytest.raises(IndexError, match=f"one is {bad}"):
        step(X, np.append(Y[:-1], bad))
    np.testing.assert_equal((net.state_dict(), optimizer.state_dict()), saved)
    step()
    assert all(type(p.array) is type(mg.ones(1).array) for p in net.parameters())


@pytest.mark.parametrize("bad", [8, -9, 2**62])
@pytest.mark.parametrize("look_up", [mg.embedding, lambda x, ids: x[ids], lambda x, i: x[i, i % 4]])
def test_an_index_out_of_range_is_an_error(look_up, bad):
    w = mg.tensor(X, requires_grad=True)
    f = mg.compile(lambda ids: look_up(w, ids).sum().backward())
    for _ in range(4):
        f(np.array([0, 7]))
    with pytest.raises(IndexError):
        f(np.array([0, bad]))
    assert f.report().compiled_calls == 4


def test_a_gradient_that_is_not_finite_skips_the_step():
    def scenario(wrap):
        net, optimizer, step = training(wrap, max_norm=1.0)
        for x in (X, X, X, X * np.nan, X):
            step(x)
            yield net.state_dict(), optimizer.state_dict()

    both_ways(scenario)


# Users' own code


@mg.op
def softplus(x):
    return np.logaddexp(0, x)


@softplus.backward
def _(grad, out, x):
    grad[x < -50] = 0
    return grad * mg.sigmoid(x)


class Normalised(mg.optim.Optimizer):
    state_names = ("mean",)

    def update(self, w, g, state):
        state.mean += (g - state.mean) / state.t
        w -= self.lr * state.mean / np.linalg.norm(state.mean)
        return w


class FromScratch:
    def __init__(self, parameters, lr):
        self.parameters, self.lr, self.t = parameters, lr, 0
        self.m = [np.zeros(p.shape, "f") for p in parameters]

    def zero_grad(self):
        for p in self.parameters:
            p.grad = None

    def step(self, max_norm):
        self.t += 1
        with mg.no_grad():
            for i, p in enumerate(self.parameters):
                self.m[i] = 0.9 * self.m[i] + 0.1 * p.grad.numpy()
                p -= self.lr * self.m[i] / (1 - 0.9**self.t)


OPTIMIZERS = [mg.optim.SGD, mg.optim.AdamW, mg.optim.Adadelta, Normalised, FromScratch]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_any_optimizer_and_a_users_op(optimizer, max_norm):
    def scenario(wrap):
        net, _, step = training(wrap, optimizer, max_norm)
        net.activation = softplus
        return [(step(), net.state_dict()) for _ in range(9)]

    assert both_ways(scenario).programs <= 2


# A forward pass, differentiated outside


def test_results_can_be_differentiated_later_more_than_once_and_twice_over():
    def scenario(wrap):
        net = Net(0.2)
        f = wrap(lambda x, gain: (net(x) * gain, mg.exp(net.first(x))))
        for i in range(5):
            x = mg.tensor(X * i, requires_grad=True)
            (a, b), (c, _) = f(x * 2, 1.5 + i), f(x * 3, 0.5)
            (a.sum() + (b * b).mean()).backward(retain_graph=True)
            (a * c).sum().backward(retain_graph=True)
            (slope,) = mg.gradients((a * a).sum(), [x], create_graph=True)
            yield x.grad, [p.grad for p in net.parameters()], mg.gradients(slope.sum(), [x])

    both_ways(scenario)


def test_a_users_vjp_sees_its_present_surroundings():
    def scenario(wrap):
        settings = SimpleNamespace(strength=1.0)
        reverse = mg.op(lambda x: x)
        reverse.backward(lambda grad, out, x: -settings.strength * grad)
        f, x = wrap(lambda x: reverse(x * x)), mg.tensor(X, requires_grad=True)
        for settings.strength in (1.0, 1.0, 1.0, 2.0, 3.0):
            yield mg.gradients(f(x).sum(), [x])

    both_ways(scenario)


def test_changes_in_place_are_still_noticed_by_backward():
    net, _, step = training(mg.compile)
    forward = mg.compile(net)
    for _ in range(4):
        plain, compiled = net(mg.tensor(X)).sum(), forward(mg.tensor(X)).sum()
        loss = step()
        for stale in (plain, compiled):
            with pytest.raises(mg.GraphError, match="changed in place"):
                stale.backward()
        with pytest.raises(mg.GraphError, match="freed"):
            loss.backward()


def test_ids_that_change_before_backward_do_no_harm():
    w, ids = mg.tensor(X, requires_grad=True), np.array([1, 2])
    f = mg.compile(lambda ids: w[ids])
    for _ in range(4):
        ids[:] = 1, 2
        out = f(ids)
        ids[:] = 0
        assert mg.gradients(out.sum(), [w])[0].numpy()[:, 0].tolist() == [0, 1, 1, 0, 0, 0, 0, 0]


def test_tools_round_it_see_the_plain_ops():
    net = Net()
    f, x, names = mg.compile(net), mg.tensor(X), []
    for _ in range(3):
        out = f(x)
    with mg.observe(lambda event: names.append(event.op.name)):
        f(x)
    assert names == ["affine", "tanh", "affine", "multiply"]
    with mg.profile() as profile:
        f(x)
    assert "tanh" in str(profile) and "tanh" in mg.explain(out.sum())
    with pytest.raises(mg.AnomalyError, match="affine"), mg.detect_anomaly():
        f(mg.tensor(X * np.float32("nan")))
    assert mg.gradcheck(f, x, order=2).passed
    assert "tanh" in mg.draw(out.sum()).source
    step = training(mg.compile)[2]
    assert "tanh" in mg.draw([step() for _ in range(4)][-1]).source


def test_it_can_stand_where_the_function_stood():
    class Outer(mg.nn.Module):
        def __init__(self):
            self.net = mg.compile(Net())

        @mg.compile
        def forward(self, x):
            return self.net(x)

    first, second = Outer(), Outer()
    assert len(first.parameters()) == len(first.net.parameters()) == 4
    for model in (first, second, copy.deepcopy(first), first, second):
        with mg.unfused():
            expected = model(mg.tensor(X))
        np.testing.assert_allclose(model(mg.tensor(X)).numpy(), expected.numpy(), atol=1e-6)
    assert pickle.loads(pickle.dumps(first.net)).parameters()[0].shape == (4, 5)
    with pytest.raises(TypeError, match="takes a function"):
        mg.compile(3)


def test_the_report_shows_what_was_fused():
    f = mg.compile(lambda x: mg.softmax(x * 3) @ x.T)
    f(mg.tensor(X))
    report = str(f.report())
    assert "2 calls of 2 kernels" in report and "product (8, 4) @ (4, 8)" in report
    assert "row_max(" in report and "row_sum(" in report and "x0 * 3" in report


# Threads, processes and signals


def large_step():
    w = mg.nn.Parameter(mg.zeros(300, 300))
    other, x = mg.nn.Parameter(mg.zeros(300, 300)), mg.ones(300, 300)
    optimizer = mg.optim.SGD([w, other], lr=1 / 300)

    @mg.compile
    def step():
        optimizer.zero_grad()
        (x @ w + x @ other).sum().backward()
        optimizer.step()

    return step, w, other, optimizer


def test_calls_from_two_threads_are_whole_steps():
    step, w, other, _ = large_step()
    threads = [threading.Thread(target=lambda: [step() for _ in range(30)]) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    np.testing.assert_allclose([w.numpy(), other.numpy()], -90, rtol=1e-5)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_leaves_no_step_half_done():
    step, w, other, optimizer = large_step()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.geomspace(0.002, 0.05, 25):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay, 0.5)  # again, if a finalizer took it
                for _ in range(100_000):
                    step()
            signal.setitimer(signal.ITIMER_REAL, 0)
            steps = [state.t for state in optimizer.state]
            np.testing.assert_allclose([w.numpy(), other.numpy()], -steps[0], rtol=1e-4)
            assert steps[0] == steps[1] and type(w.array) is type(mg.ones(1).array)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_run_it():
    mg.set_device("cpu")  # CUDA doesn't survive a fork
    step, w, _, _ = large_step()
    for _ in range(3):
        step()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(step() or round(-w.numpy()[0, 0]))
    )
    child.start(), child.join(30)
    assert child.exitcode == 4


def run(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_more_threads_than_cores():
    program = """
import os, minigrad as mg
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
mg.set_num_threads(8)
f, x = mg.compile(lambda x: mg.tanh(x @ x).sum(axis=0) @ x), mg.ones(500, 500)
print(max(f(x).max().item() for _ in range(20)), "8 threads" in str(f.report()))
"""
    assert run(program).split() == ["250000.0", "True"]


@pytest.mark.parametrize(
    ("variable", "quota", "threads"),
    [("", "max 100", 6), ("4,2", "max 100", 4), ("9", "250 100", 3), ("0", "", 6), ("x", "", 6)],
)
def test_threads_follow_the_cores_that_we_may_use(variable, quota, threads, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(mg.cores, "QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert mg.cores._default.__wrapped__() == threads


def test_a_new_number_of_threads_takes_effect_at_the_next_call():
    mg.set_device("cpu")
    f, x, before = mg.compile(lambda x: x @ x), mg.ones(500, 500), mg.get_num_threads()
    try:
        for count in (3, 1):
            mg.set_num_threads(count)
            assert [f(x).max().item() for _ in range(3)] == [500] * 3
            assert f"on {count} thread" in f.report().kernels
    finally:
        mg.set_num_threads(before)
    with pytest.raises(ValueError, match="from 1 to"):
        mg.set_num_threads(0)


def test_without_llvmlite_everything_runs_plainly():
    program = """
import sys; sys.modules["llvmlite"] = None
import minigrad as mg
f = mg.compile(lambda x: mg.softmax(x).sum())
print(round(f(mg.ones(600, 600)).item()), f.report().reason)
"""
    assert run(program) == "600 llvmlite is not installed\n"
