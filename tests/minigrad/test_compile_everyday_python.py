"""Python as people write it round their models. Compiled, it does what it does plainly."""

import argparse
import collections
import configparser
import dataclasses
import functools
import gc
import json
import math
import sys
import types
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.tracers import Number, Tracer
from minigrad.core.acceleration import accelerated

pytest.importorskip("llvmlite")


def flat(v):
    assert type(v) not in (Tracer, Number), f"a {type(v).__name__} was left behind"
    if isinstance(v, mg.Tensor):
        return flat(v.array)
    if mg.backend.device_of(v) == "cuda":
        return [v.get()]
    if isinstance(v, dict):
        return [y for k in v for y in flat(k) + flat(v[k])]
    if isinstance(v, (list, tuple, collections.deque, set)):
        return [f"len {len(v)}"] + [y for x in v for y in flat(x)]
    if dataclasses.is_dataclass(v) or isinstance(v, types.SimpleNamespace):
        return flat(vars(v))
    return [v]


def as_plainly(scenario):
    """scenario(wrap) gives the same with mg.compile as run plainly."""

    @functools.wraps(scenario, assigned=("__name__",))
    def test():
        mg.seed(0)
        with mg.unfused():
            want = flat(scenario(lambda f: f))
        mg.seed(0)
        got = flat(scenario(mg.compile))
        assert len(got) == len(want), (got, want)
        for a, b in zip(got, want, strict=True):
            assert type(a) is type(b), (a, b)
            if isinstance(a, (np.ndarray, np.generic, float)):
                assert np.asarray(a).dtype == np.asarray(b).dtype and np.shape(a) == np.shape(b)
                np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5)
            else:
                assert a == b

    del test.__wrapped__
    return test


def X(i=0, shape=(4, 3)):
    return mg.tensor(np.random.default_rng(i).normal(size=shape).astype("f4"))


@as_plainly
def test_shuffling_the_data_loses_no_rows(wrap):
    np.random.seed(0)
    data = X().numpy()

    @wrap
    def epoch():
        np.random.shuffle(data)
        return mg.tensor(data).sum()

    epoch()
    return data


@as_plainly
def test_shuffling_with_a_generator(wrap):
    @wrap
    def f(x):
        y = x.copy()
        np.random.default_rng(0).shuffle(y)
        return y

    return f(X().numpy())


@as_plainly
def test_the_gradient_for_a_stored_activation(wrap):
    class M(mg.nn.Module):
        def __init__(self):
            self.layer = mg.nn.Linear(3, 3)
            self.h = None

        def forward(self, x):
            self.h = self.layer(x)
            return mg.tanh(self.h).sum()

    m = M()
    f = wrap(m)
    out = []
    for i in range(3):
        loss = f(X(i))
        out.append(mg.gradients(loss, [m.h]))
    return out


@as_plainly
def test_one_result_keeps_its_gradient_from_another(wrap):
    lin = mg.nn.Linear(3, 3)

    @wrap
    def f(x):
        h = lin(x)
        return h, mg.tanh(h).sum()

    out = []
    for i in range(3):
        h, loss = f(X(i))
        h.retain_grad()
        loss.backward()
        out.append(h.grad)
    return out


@as_plainly
def test_setting_an_attribute_of_a_compiled_module(wrap):
    class M(mg.nn.Module):
        def __init__(s):
            s.temp = 1.0

        def forward(s, x):
            return x / s.temp

    m = wrap(M())
    out = [m(X())]
    m.temp = 2.0
    return out, m(X()), m.temp


@as_plainly
def test_freezing_a_layer_inside_the_step(wrap):
    a, b = mg.nn.Linear(3, 3), mg.nn.Linear(3, 3)
    opt = mg.optim.SGD(a.parameters() + b.parameters(), lr=0.1)

    @wrap
    def step(x, freeze):
        opt.zero_grad()
        b(a(x)).sum().backward()
        opt.step()
        if freeze:
            for p in a.parameters():
                p.requires_grad = False

    for i in range(8):
        step(X(i), i >= 4)
    return a.state_dict()


@as_plainly
def test_clearing_a_dict(wrap):
    cache = {}

    @wrap
    def flush(x):
        total = x + sum(cache.values())
        cache.clear()
        return total

    out = []
    for i in range(3):
        cache[f"k{i}"] = X(i)
        out.append(flush(X()))
    return out, cache


@as_plainly
def test_popping_from_a_batch(wrap):
    @wrap
    def f(batch):
        y = batch.pop("labels")
        return y * len(batch)

    out = []
    for i in range(3):
        batch = {"x": X(i), "labels": X(i + 1)}
        out += [f(batch), list(batch)]
    return out


@as_plainly
def test_deleting_an_attribute(wrap):
    class M(mg.nn.Module):
        def forward(self, x):
            if hasattr(self, "h"):
                x = x + self.h
                del self.h
            return x

    m = M()
    f = wrap(m)
    m.h = X(3)
    return [f(X()) for _ in range(3)]


@as_plainly
def test_settings_read_by_vars(wrap):
    args = argparse.Namespace(gain=2.0)

    def g(x, gain):
        return x * gain

    f = wrap(lambda x: g(x, **vars(args)))
    out = [f(X()) for _ in range(3)]
    args.gain = 3.0
    return out, f(X())


@as_plainly
def test_settings_read_by_asdict(wrap):
    @dataclasses.dataclass
    class Config:
        scale: float = 2.0

    cfg = Config()

    def g(x, scale):
        return x * scale

    f = wrap(lambda x: g(x, **dataclasses.asdict(cfg)))
    out = [f(X()) for _ in range(3)]
    cfg.scale = 3.0
    return out, f(X())


@as_plainly
def test_settings_read_by_a_built_name(wrap):
    @dataclasses.dataclass
    class Config:
        scale_0: float = 1.0
        scale_1: float = 1.0

    cfg = Config()
    f = wrap(lambda x: sum(x * getattr(cfg, f"scale_{i}") for i in range(2)))
    out = [f(X()) for _ in range(3)]
    cfg.scale_1 = 3.0
    return out, f(X())


@as_plainly
def test_settings_in_a_module_imported_inside(wrap):
    m = sys.modules["my_config"] = types.ModuleType("my_config")
    m.scale = 2.0
    m.__file__ = "my_config.py"

    @wrap
    def f(x):
        import my_config

        return x * my_config.scale

    out = [f(X()) for _ in range(3)]
    m.scale = 3.0
    return out, f(X())


@as_plainly
def test_settings_in_a_configparser(wrap):
    cfg = configparser.ConfigParser()
    cfg["a"] = {"s": "2"}
    f = wrap(lambda x: x * cfg.getfloat("a", "s"))
    out = [f(X()) for _ in range(3)]
    cfg["a"]["s"] = "3"
    return out, f(X())


@as_plainly
def test_a_function_that_is_reloaded(wrap):
    ns = {"__name__": "notebook"}
    exec("def act(x): return x * 2\ndef new(x): return x * 3\ndef f(x): return act(x)", ns)
    f = wrap(ns["f"])
    out = [f(X()) for _ in range(3)]
    ns["act"].__code__ = ns["new"].__code__
    return out, f(X())


@as_plainly
def test_a_replaced_call_method(wrap):
    class Layer:
        def __call__(self, x):
            return x * 2

    layer = Layer()
    f = wrap(lambda x: layer(x))
    out = [f(X()) for _ in range(3)]
    Layer.__call__ = lambda self, x: x * 3
    return out, f(X())


@as_plainly
def test_a_replaced_static_method(wrap):
    class L(mg.nn.Module):
        @staticmethod
        def act(x):
            return x * 2

        def forward(self, x):
            return self.act(x)

    f = wrap(L())
    out = [f(X()) for _ in range(3)]
    L.act = staticmethod(lambda x: x * 3)
    return out, f(X())


@as_plainly
def test_a_method_added_to_a_subclass(wrap):
    class M(mg.nn.Module):
        def act(s, x):
            return x * 2

        def forward(s, x):
            return s.act(x)

    class N(M):
        pass

    m = N()
    f = wrap(m)
    out = [f(X()) for _ in range(3)]
    N.act = lambda s, x: x * 3
    return out, f(X())


@as_plainly
def test_a_patched_layer_of_ours(wrap):
    net = mg.nn.Linear(3, 3)
    f = wrap(net)
    out = [f(X()) for _ in range(3)]
    old = mg.nn.Linear.forward
    mg.nn.Linear.forward = lambda self, x: old(self, x) * 2
    try:
        return out, f(X())
    finally:
        mg.nn.Linear.forward = old


@as_plainly
def test_a_built_in_derivative_declared_anew(wrap):
    old = mg.tanh.joint_vjp, dict(mg.tanh.vjps)
    out = []
    try:
        for i in range(5):
            if i == 3:
                mg.tanh.vjps.clear()
                mg.tanh.backward(lambda g, out, x: g)
            x = mg.tensor(X(i, (600, 600)), requires_grad=True)
            mg.tanh(x).sum().backward()
            out.append(x.grad)
    finally:
        mg.tanh.joint_vjp, mg.tanh.vjps = old
    return out


@as_plainly
def test_asking_an_arrays_type(wrap):
    f = wrap(lambda x: mg.tensor(x) * 2 if type(x) is np.ndarray else x)
    return f(X().numpy())


@as_plainly
def test_asking_a_numbers_type(wrap):
    f = wrap(lambda x, k: x * k if type(k) is int else x)
    return [f(X(), k) for k in range(6)]


@as_plainly
def test_writing_into_a_float16_array(wrap):
    buf = np.zeros(3, np.float16)

    @wrap
    def f(x):
        buf[...] += 1
        return x * 2

    for _ in range(5):
        f(X())
    return buf


@as_plainly
def test_raising_on_division_by_zero(wrap):
    @wrap
    def f(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return x * 0

    return [f(np.array([float(i % 4 != 3)])) for i in range(5)]


@as_plainly
def test_numbers_put_in_a_deque(wrap):
    recent = collections.deque(maxlen=10)

    @wrap
    def f(x):
        recent.append(x.sum().item())

    for i in range(3):
        f(X(i))
    return recent


@as_plainly
def test_numbers_put_in_a_set(wrap):
    seen = set()

    @wrap
    def f(x):
        seen.add(x.argmax().item())
        return x

    for i in range(5):
        f(X(i))
    return sorted(seen)


@as_plainly
def test_numbers_as_keys(wrap):
    counts = collections.Counter()

    @wrap
    def f(x):
        counts[x.argmax().item()] += 1

    for i in range(4):
        f(X(i))
    return dict(counts)


@as_plainly
def test_a_history_by_step(wrap):
    hist = {}

    @wrap
    def f(x, step):
        hist[step] = x.sum().item()

    for i in range(6):
        f(X(i), i)
    return hist


@as_plainly
def test_a_dataclass_as_the_result(wrap):
    @dataclasses.dataclass
    class Out:
        loss: float
        y: object

    f = wrap(lambda x: Out(x.sum().item(), x.numpy() * 2))
    return [f(X(i)) for i in range(3)]


@as_plainly
def test_objects_put_in_a_log(wrap):
    log = []

    @wrap
    def f(x):
        log.append(types.SimpleNamespace(loss=x.sum().item()))

    for i in range(3):
        f(X(i))
    return log


@as_plainly
def test_a_number_in_an_exception(wrap):
    @wrap
    def f(x):
        raise ValueError("diverged", x.sum().item())

    try:
        f(X())
    except ValueError as e:
        return e.args


@as_plainly
def test_a_global_first_assigned_inside(wrap):
    ns = {"__name__": "notebook"}
    exec("def f(x):\n global last\n last = x.sum().item()\n return x * 2", ns)
    f = wrap(ns["f"])
    out = []
    for i in range(5):
        f(X(i))
        out.append(ns["last"])
    return out


@as_plainly
def test_an_optimizer_that_keeps_a_log(wrap):
    class Logging(mg.optim.Optimizer):
        state_names = ("m",)

        def update(self, w, g, s):
            s.m *= 0.9
            s.m += g
            norms.append(np.linalg.norm(g))
            w -= self.lr * s.m
            return w

    norms = collections.deque(maxlen=50)
    p = mg.nn.Parameter(X(0, (600, 600)))
    o = Logging([p], 0.1)
    for i in range(3):
        p.grad = X(i, (600, 600))
        o.step()
    return p, norms


@as_plainly
def test_a_dict_with_attributes(wrap):
    class Cfg(dict):
        __getattr__ = dict.__getitem__

    cfg = Cfg(a=2.0)
    f = wrap(lambda x: x * cfg.a)
    out = [f(X()) for _ in range(3)]
    cfg["a"] = 3.0
    return out, f(X())


@as_plainly
def test_looking_up_a_numpy_integer(wrap):
    vocab = dict(enumerate("abcdefghijkl"))
    f = wrap(lambda x: vocab[x.numpy().argmax()])
    return [f(X(i)) for i in range(3)]


@as_plainly
def test_seeding_with_the_step(wrap):
    @wrap
    def f(x, s):
        mg.seed(s)
        return x + mg.randn(4, 3)

    return [f(X(), i) for i in range(8)]


@as_plainly
def test_an_optimizer_that_seeds_its_noise(wrap):
    mg.set_device("cpu")

    class A(mg.optim.Optimizer):
        def update(self, w, g, s):
            return w - self.lr * g + np.random.default_rng(s.t).normal(size=w.shape) * 0.01

    p = mg.nn.Parameter(X(0, (600, 600)))
    o = A([p], 0.1)
    for i in range(3):
        p.grad = X(i, (600, 600))
        o.step()
    return p


@as_plainly
def test_writing_json(wrap):
    lin = mg.nn.Linear(3, 3)
    o = mg.optim.SGD(lin.parameters(), lr=0.1)
    f = wrap(lambda: json.dumps({"lr": o.lr}))
    return f()


@as_plainly
def test_reading_an_arrays_flags(wrap):
    return wrap(lambda x: x * 2 if x.flags["C_CONTIGUOUS"] and x.flags.writeable else x)(
        X().numpy()
    )


@as_plainly
def test_catching_a_division_by_zero(wrap):
    s = {"n": 0}

    @wrap
    def f(m):
        s["n"] += 1
        try:
            return 1 / m.sum().item()
        except ZeroDivisionError:
            return 0.0

    return [f(mg.ones(2) * float(i != 3)) for i in range(5)]


@as_plainly
def test_divmod_by_a_varying_number(wrap):
    f = wrap(lambda x, n: x * divmod(100, n)[0])
    return [f(X(), n) for n in range(1, 7)]


@as_plainly
def test_an_integer_beyond_int64(wrap):
    mg.set_device("cpu")  # CuPy refuses one
    f = wrap(lambda x, n: x / 2**n)
    return [f(X(), n) for n in range(58, 68)]


@as_plainly
def test_indexing_a_compiled_module(wrap):
    class M(mg.nn.Module):
        def __init__(s):
            s.layer = [mg.nn.Linear(3, 3)]

        def __getitem__(s, i):
            return s.layer[i]

        def forward(s, x):
            return x

    return wrap(M())[0](X())


def test_if_loss_is_compiled():
    f = mg.compile(lambda x: x * 2 if (x * x).sum() > 0 else x)
    for i in range(6):
        f(X(i))
    assert f.report().compiled, f.report().reason


def test_occasional_print_does_not_block_new_shapes():
    @mg.compile
    def step(x, i):
        if i % 10 == 0:
            print(end="")
        return x * 2

    for i in range(1, 60):
        step(X(), i)
    before = step.report().compiled_calls
    for i in range(1, 60):
        step(X(0, (8, 3)), i)
    assert step.report().compiled_calls > before


def test_steady_shape_after_many_lengths():
    f = mg.compile(lambda x: x * 2)
    for n in range(1, 25):
        f(mg.ones(n))
    for _ in range(200):
        f(mg.ones(100))
    assert f.report().compiled


def test_one_optimizer_does_not_hold_back_the_next():
    class Decaying(mg.optim.Optimizer):
        def update(self, w, g, s):
            return w - self.lr / math.sqrt(s.t) * g

    class Fresh(mg.optim.Adam):
        pass

    for kind in (Decaying, Fresh):
        p = mg.nn.Parameter(X(0, (600, 600)))
        p.grad = X(1, (600, 600))
        optimizer = kind([p], 0.1)
        for _ in range(25):
            optimizer.step()
    assert accelerated(optimizer._step, [p]).report().compiled


def test_math_on_a_step_number():
    f = mg.compile(lambda x, i: x * (1 + math.cos(i / 50)))
    for i in range(60):
        f(X(), i)
    assert f.report().programs < 10


def test_gan_freezing_is_compiled():
    g, d = mg.nn.Linear(3, 3), mg.nn.Linear(3, 1)

    @mg.compile
    def generator_step(x):
        for p in d.parameters():
            p.requires_grad = False
        g.zero_grad()
        d(g(x)).sum().backward()

    for i in range(60):
        for p in d.parameters():
            p.requires_grad = True
        generator_step(X(i))
    assert generator_step.report().plain_calls == 0


def test_weights_are_freed_unasked():
    def train():
        net = mg.nn.Linear(700, 700)
        opt = mg.optim.SGD(net.parameters(), lr=0.01)
        for i in range(3):
            opt.zero_grad()
            mg.tanh(net(X(i, (700, 700)))).sum().backward()
            opt.step()
        return weakref.ref(net.parameters()[0].array)

    ref = train()
    gc.collect()
    assert ref() is None


@as_plainly
def test_a_class_attribute_first_assigned_inside(wrap):
    class Meter:
        pass

    @wrap
    def f(x):
        Meter.last = x.sum().item()
        return Meter.last + 1

    return [(f(X(i)), Meter.last) for i in range(4)]
