"""The generated kernels against NumPy: every op, awkward numbers, and random programs."""

import random

import numpy as np
import pytest

import minigrad as mg

pytest.importorskip("llvmlite")

import llvmlite.binding

from minigrad.compiler.cpu import jit, llvm, program, threads

AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2"


@pytest.fixture(params=["host", "three threads", "AVX2", "SSE2"])
def machine(request, monkeypatch, device):
    """Even the smallest program is shared among three threads, or built for a lesser processor."""
    if device != "cpu" and request.param != "host":
        pytest.skip("that is a kind of CPU")
    if request.param == "three threads":
        monkeypatch.setattr(mg.cores, "_chosen", 3)
        monkeypatch.setattr(program, "WORTH_A_THREAD", 1)
        monkeypatch.setattr(program, "WORTH_SHARING", 1)
    elif request.param != "host":
        if "+avx2" not in llvm.host().features:
            pytest.skip("this processor can't run that code")
        cpu = ("haswell", AVX2) if request.param == "AVX2" else ("x86-64", "+sse2")
        target = llvm.Target(llvm.host().triple, *cpu)
        monkeypatch.setattr(llvm, "host", lambda: target)


def with_gradients(function):
    def both_passes(*inputs):
        out = function(*inputs)
        weights = np.cos(np.arange(out.size)).reshape(out.shape).astype(out.dtype)
        return [out.detach(), *mg.gradients((out * weights).sum(), inputs)]

    return both_passes


def assert_compiles_alike(function, arrays, tolerance=None, whole=True, forward=True):
    """Both as a whole, and as a forward pass that is differentiated afterwards."""
    inputs = [mg.tensor(array, requires_grad=True) for array in arrays]
    tolerance = tolerance or (2e-5 if arrays[0].dtype == np.float32 else 1e-12)
    mg.seed(1)
    with mg.unfused():
        expected = with_gradients(function)(*inputs)
    ways = [(f := mg.compile(with_gradients(function)), f)] * whole
    ways += [(f := mg.compile(function), with_gradients(f))] * forward
    for compiled, way in ways:
        mg.seed(1)
        for found, plain in zip(way(*inputs), expected, strict=True):
            assert (found.shape, found.dtype) == (plain.shape, plain.dtype)
            scale = max(np.abs(plain.numpy()).max(initial=0), 1)
            np.testing.assert_allclose(found.numpy(), plain.numpy(), 0, tolerance * scale)
        assert compiled.report().compiled, compiled.report()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [name for name in mg.SAMPLES if not name.startswith("dropout")])
def test_every_op(name, dtype):
    sample = mg.SAMPLES[name]
    assert_compiles_alike(sample.function, sample.inputs(dtype=dtype), forward=dtype == np.float64)


AWKWARD = [0, 1e-45, 1e-39, 1e-310, 1e-20, 1e-6, 0.3, 1, 9, 20, 87, 88.7, 95, 103, 709, 744, 1e30]
FUNCTIONS = [
    np.exp,
    np.expm1,
    np.log,
    np.log1p,
    np.tanh,
    np.sqrt,
    np.abs,
    mg.sigmoid,
    mg.relu,
    mg.elu,
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_within_a_few_units_in_the_last_place(dtype, machine, device):
    sizes = np.concatenate([AWKWARD, [np.inf, np.nan], np.geomspace(1e-8, 750, 3001)])
    if device != "cpu":  # CuPy takes a subnormal float32 as 0
        sizes = sizes[~((sizes > 0) & (sizes < 1e-37))]
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    every = mg.compile(lambda x: [function(x) for function in FUNCTIONS])
    with np.errstate(all="ignore"):
        for function, found in zip(FUNCTIONS, every(mg.tensor(x).array), strict=True):
            info = np.finfo(dtype)
            tiny = info.smallest_subnormal if device == "cpu" else info.smallest_normal
            found, tolerances = mg.backend.to_host(found), (4 * info.eps, 2 * tiny)
            np.testing.assert_allclose(found, function(x), *tolerances, err_msg=str(function))
    assert "NumPy" not in every.report().kernels


@pytest.mark.parametrize("width", [3, 16, 37])
def test_nan_and_infinities_spread_as_in_numpy(width, machine):
    x = np.random.default_rng(0).normal(size=(7, width)).astype("f")
    x[0], x[1, :-1], x[2, -1], x[3, 0], x[4, 1] = -np.inf, -np.inf, np.nan, np.nan, np.inf

    def every(x):
        rows = [f(x, axis=-1) for f in (mg.softmax, mg.log_softmax, mg.logsumexp, mg.max, mg.min)]
        columns = [f(x, axis=0) for f in (mg.max, mg.min, mg.sum, mg.cummax, mg.cumsum)]
        return [*rows, *columns, mg.maximum(x, 0), mg.minimum(0, x), x @ x.T, x != x, x * 0]

    with np.errstate(all="ignore"):
        for found, plain in zip(mg.compile(every)(mg.tensor(x)), every(x), strict=True):
            np.testing.assert_allclose(found.numpy(), plain, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_axes(shape):
    def function(x):
        return (
            mg.concatenate([mg.tanh(x) * 2, x]).sum(axis=0) + (x @ x.T).sum() + x[..., ::-1].sum()
        )

    assert_compiles_alike(function, [np.ones(shape)])


def test_over_two_thousand_million_elements():
    """A broadcast takes no memory, but its positions still have to be counted in 64 bits."""
    column, row = np.ones((2**15 + 1, 1), np.uint8), np.arange(2**16).astype(np.uint8)
    f = mg.compile(lambda a, b: (a * b).sum(dtype=np.int64))
    assert f(column, row) == (2**15 + 1) * 2**8 * (255 * 128)
    block = np.zeros(2**31 + 99, np.uint8)  # untouched, so it takes none either
    block[-1] = 7
    assert mg.compile(lambda x, i: x[i] + x[-1:])(block, np.array([2**31 + 98])) == 14


def test_long_sums_keep_their_digits():
    x = np.full((2_000_000, 2), 0.1, "f")
    f = mg.compile(lambda x: (mg.mean(x, axis=0), mg.mean(x), x.T.copy().mean(axis=1)))
    np.testing.assert_allclose(np.concatenate(f(x), axis=None), 0.1, rtol=1e-6)


PRODUCTS = [(1, 1, 1), (1, 300, 70), (7, 5, 1), (13, 700, 17), (50, 33, 129), (20, 260, 1100)]
PRODUCTS += [(40, 3000, 50)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_any_size_and_layout(dtype, machine):
    rng = np.random.default_rng(0)
    for m, k, n in PRODUCTS:
        a, b = (rng.normal(size=shape).astype(dtype) / k**0.25 for shape in [(2, m, k), (2, k, n)])

        def products(a, b):
            strided = a[1, ::-1, ::2] @ b[0, ::2]
            return a @ b + a[0] @ b[1] + (b[1].T @ a[1].T).T + a @ b[0] + strided + b[0, 0]

        assert_compiles_alike(products, [a, b], forward=False)


@pytest.mark.parametrize("layer", [mg.nn.RNN, mg.nn.GRU, mg.nn.LSTM])
@pytest.mark.parametrize("batch", [1, 7])
def test_loops_over_time(layer, batch, machine):
    net = layer(5, 19, layers=2, dropout=0.2, bidirectional=batch > 1).astype("float64")
    lengths = np.arange(batch) % 5 + 2

    x = np.random.default_rng(0).normal(size=(batch, 6, 5))
    inputs = [mg.tensor(x, requires_grad=True), *net.parameters()]

    def gradients(x):
        return mg.gradients((net(x, lengths=lengths)[0] ** 2).sum(), inputs)

    found = []
    for way in (gradients, mg.compile(gradients)):
        mg.seed(0)
        found.append(way(inputs[0]))
    assert way.report().compiled
    for plain, compiled in zip(*found, strict=True):
        np.testing.assert_allclose(compiled.numpy(), plain.numpy(), atol=1e-11)


@pytest.mark.parametrize("layer", [mg.nn.Linear, mg.nn.RNN, mg.nn.LSTM])
def test_a_small_table_is_multiplied_before_it_is_looked_up(layer, machine):
    """No id names the last row, so its NaN must reach nothing."""
    net, rng = layer(5, 6), np.random.default_rng(0)
    table = np.vstack([rng.normal(size=(3, 5)), np.full(5, np.nan)]).astype("f")
    table, ids = mg.tensor(table, requires_grad=True), rng.integers(3, size=(9, 7))

    def gradients(ids):
        out = net(table[ids])
        loss = mg.sin(out[0] if isinstance(out, tuple) else out).sum()
        return mg.gradients(loss, [table, *net.parameters()])

    compiled = mg.compile(gradients)
    for found, plain in zip(compiled(ids), gradients(ids), strict=True):
        np.testing.assert_allclose(found.numpy(), plain.numpy(), 1e-4, 1e-5, equal_nan=False)
    assert "product (4, 5) @ (5, 6)" in compiled.report().kernels


def test_an_arange_among_the_indices(machine):
    rng = np.random.default_rng(0)
    picks, x = rng.integers(5, size=(7, 20)), rng.normal(size=(7, 5, 20))
    assert_compiles_alike(lambda x: x[np.arange(7), picks[:, 0]], [x])
    assert_compiles_alike(lambda x: x[np.arange(7)[:, None], picks, np.arange(20)], [x])
    assert_compiles_alike(lambda x: x[np.arange(5), np.arange(5)], [x])
    assert_compiles_alike(lambda x: x[:, picks[0], np.arange(20)], [x])
    assert_compiles_alike(lambda x: x[picks, np.arange(5)[:, None, None]], [x])
    with pytest.raises(IndexError):
        mg.compile(lambda x: x[0, np.arange(6)])(x)


def test_a_long_chain_is_cut_into_loops_of_bounded_length():
    def chain(x):
        h, steps = x[0], []
        for t in range(300):
            steps.append(h := mg.tanh(0.9 * h + x[t % 7]))
        return mg.stack(steps)

    assert_compiles_alike(chain, [np.random.default_rng(0).normal(size=(7, 3, 20))])


# Random programs: each line takes earlier results, so that many are used more than once.


def _axis(rng, x):
    return rng.randrange(x.ndim)


def _index(rng, x):
    ids = np.array([rng.randrange(-len(x), len(x)) for _ in range(rng.choice([1, 3, 20]))])
    slices = [slice(None), slice(None, None, -1), slice(0, None, 2), slice(-3, None), 0, -1]
    basic = tuple(rng.choice(slices) for _ in range(rng.randrange(1, x.ndim + 1)))
    return rng.choice([basic, basic, (..., None), ids, (..., ids % x.shape[-1])])


def _like(rng, x, y):
    """y, cut or repeated so that it broadcasts against x."""
    shape = [rng.choice([n, n, n, 1]) for n in x.shape][rng.choice([0, 0, 1]) :]
    if y.shape == x.shape and rng.random() < 0.8:
        return y
    return y.reshape(-1)[np.arange(np.prod(shape, dtype=int)).reshape(shape) % y.size]


def _product(rng, x, y):
    columns = rng.choice([1, 5, 16, 70])
    W = y.reshape(-1)[np.arange(x.shape[-1] * columns).reshape(columns, -1) % y.size]
    return mg.tanh(x @ W.T / x.shape[-1] ** 0.5)


LINES = [
    lambda rng, x, y: rng.choice([mg.tanh, mg.sigmoid, mg.gelu, mg.sin, mg.elu, mg.abs])(x),
    lambda rng, x, y: x + _like(rng, x, y),
    lambda rng, x, y: x * _like(rng, x, y),
    lambda rng, x, y: x - x * 0.3 / (1 + _like(rng, x, y) ** 2),
    lambda rng, x, y: mg.where(x > 0.123, x, _like(rng, x, y)),
    lambda rng, x, y: rng.choice([mg.sum, mg.mean, mg.logsumexp])(x, _axis(rng, x), True),
    lambda rng, x, y: x - x.mean(axis=tuple(range(_axis(rng, x) + 1))),
    lambda rng, x, y: rng.choice([mg.softmax, mg.log_softmax, mg.cumsum])(x, _axis(rng, x)),
    lambda rng, x, y: mg.layer_norm(x, eps=0.1),
    lambda rng, x, y: mg.dropout(x, 0.3),
    lambda rng, x, y: x[_index(rng, x)],
    lambda rng, x, y: x[_index(rng, x)],
    lambda rng, x, y: x.swapaxes(_axis(rng, x), _axis(rng, x)),
    lambda rng, x, y: x.reshape(
        rng.choice([(-1,), (-1, x.shape[-1]), (len(x), -1), (1, *x.shape)])
    ),
    lambda rng, x, y: mg.broadcast_to(x, (2, *x.shape)),
    lambda rng, x, y: mg.concatenate([x, x * 2, x], _axis(rng, x)),
    lambda rng, x, y: mg.stack([x + _like(rng, x, y), x], _axis(rng, x)),
    lambda rng, x, y: mg.pad(x, (1, 2)),
    lambda rng, x, y: mg.stack([row * 2 for row in x[:5]])[::-1],
    _product,
    _product,
    lambda rng, x, y: x @ x.swapaxes(-1, -2) / x.shape[-1] if 1 < x.ndim < 5 else x,
]


def random_program(seed):
    def function(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for _ in range(rng.randrange(3, 14)):
            x = rng.choice(values[-3:] if rng.random() < 0.7 else values)
            new = rng.choice(LINES)(rng, x, rng.choice(values))
            values += [new] if 0 < new.ndim < 5 and new.size < 20_000 else []
        return mg.concatenate([value.reshape(-1) for value in [*inputs, *values[-2:]]])

    return function


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, machine, request):
    check_random_program(seed * 1000 + len(request.node.callspec.id))


def check_random_program(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 7, 16, 33], rng.integers(1, 4))
    arrays = [rng.normal(size=shape), rng.normal(size=shape), rng.normal(size=shape[-1:])]
    dtype, tolerance = (np.float64, 1e-10) if seed % 3 else (np.float32, 1e-3)
    assert_compiles_alike(
        Replayed(random_program(seed)), [a.astype(dtype) for a in arrays], tolerance
    )


class Replayed:
    """A function that uses `random` would run plainly. So its ops are noted once, and repeated."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, *inputs):
        if not self.calls:
            state = mg.get_rng_state()
            self._note(inputs)
            mg.set_rng_state(state)
        values = list(inputs)
        for op, args, kwargs in self.calls:
            given = [values[arg] if is_value else arg for is_value, arg in args]
            values.append(
                mg.dropout(given[0], 0.3) if op.name == "dropout" else op(*given, **kwargs)
            )
        return values[-1]

    def _note(self, inputs):
        events, numbers = [], {id(x.array): i for i, x in enumerate(inputs)}
        with mg.observe(events.append):
            self.function(*inputs)
        for i, event in enumerate(events, len(inputs)):
            args = [(id(arg) in numbers, numbers.get(id(arg), arg)) for arg in event.args]
            self.calls.append((event.op, args, event.node.kwargs if event.node else {}))
            numbers[id(event.results[0])] = i


def test_writes_in_place_through_views(machine):
    def scribble(a, b, c):
        a[1:] += a[:-1]
        view = a.T[::2]
        view *= 2
        swapped = b.copy()
        b[...], c[...] = c[::-1], swapped
        b -= b.sum(axis=1, keepdims=True) * a
        np.add.at(c, mg.tensor([0, 0, 2]).array, a[:3])
        a[a > 1] = 0
        return view, a[0] + c[1]

    states = []
    for way in (scribble, mg.compile(scribble)):
        arrays = list(np.random.default_rng(0).normal(size=(3, 5, 19)))
        arrays = [mg.tensor(array).array for array in arrays]
        results = [way(*arrays) for _ in range(3)]
        states.append([*arrays, *results[0], *results[2]])
    assert way.report().plain_calls == 0
    for plain, compiled in zip(*states, strict=True):
        np.testing.assert_allclose(*map(mg.backend.to_host, (compiled, plain)), atol=1e-9)


def test_code_for_arm64_compiles(monkeypatch):
    mg.set_device("cpu")
    llvm.host(), llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    arm, sizes = llvm.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), []

    def addresses(recipes):
        machine, recipes = arm.machine(), [*recipes, (threads.write_run,), (threads.write_serve,)]
        assembly = machine.emit_assembly(jit.module_for(recipes, arm, machine))
        sizes.append(assembly.count("fmla"))
        raise InterruptedError  # this machine may not be able to run it

    monkeypatch.setattr(llvm, "host", lambda: arm)
    monkeypatch.setattr(jit, "addresses", addresses)
    table, layer = mg.nn.Embedding(9, 5), mg.nn.GRU(5, 9)
    optimizer, ids = mg.optim.Adam(table.parameters() + layer.parameters()), np.eye(4, dtype=int)

    def step(ids):
        mg.cross_entropy(mg.dropout(layer(table(ids))[0]), ids).backward()
        optimizer.step(1.0)

    with pytest.raises(InterruptedError):
        mg.compile(step)(ids)
    assert sizes[0] > 50
