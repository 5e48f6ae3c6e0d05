"""`gradcheck` on PyTorch's and JAX's functions and modules."""

import inspect
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

X = np.random.default_rng(0).normal(size=(4, 3))
heavy = pytest.mark.heavy


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def failure(f, *inputs, **options):
    with pytest.raises(mg.GradcheckError) as caught:
        mg.gradcheck(f, *inputs, **options)
    return caught.value.report


def credit(report):
    return {each.name: each.passed for each in report.inputs}


def line_of(function, offset=0):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def test_neither_library_is_imported():
    code = "import sys, minigrad as mg; mg.gradcheck(mg.tanh, 0.5); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"torch", b"jax"} & set(loaded.split())


@heavy
def test_the_manuals_example(torch, jax):
    page = (Path(__file__).parents[2] / "docs/checking.md").read_text(encoding="utf-8")
    exec(page.split("```py\n")[1].split("```")[0], {})


def product_with(torch, vjp):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        def backward(ctx, grad):
            return vjp(grad, *ctx.saved_tensors)

    return Product


@heavy
def test_torch_functions_on_any_kind_of_input(torch):
    for x in [torch.randn(3), torch.randn(3, requires_grad=True) * 2, X, [1, 2], 0.5]:
        assert mg.gradcheck(torch.tanh, x).worst_error < 1e-8
    assert mg.gradcheck(lambda x: x.softmax(-1).log1p(), torch.randn(2, 3).bfloat16(), order=2)
    marked = torch.randn(3, requires_grad=True)
    assert list(credit(mg.gradcheck(lambda a, b: a * b, marked, torch.randn(3)))) == ["a"]
    assert mg.gradcheck(torch.nn.functional.cross_entropy, X, np.array([0, 2, 1, 0]))
    assert mg.gradcheck(lambda x: mg.tanh(x), torch.randn(3))  # ours, on their arrays
    assert "detach" in str(failure(lambda x: x * x.detach(), marked))
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert mg.gradcheck(torch.tanh, torch.ones(2)) and not torch.is_grad_enabled()


@heavy
def test_an_autograd_function_is_judged_by_argument(torch):
    a, b = torch.randn(4, 3), torch.randn(3, 2)
    assert mg.gradcheck(product_with(torch, lambda g, a, b: (g @ b.T, a.T @ g)), a, b, order=2)
    doubled = product_with(torch, lambda g, a, b: (g @ b.T, 2 * a.T @ g))
    for f in doubled, doubled.apply:
        report = failure(f, a, b)
        assert (report.function, report.op, report.argument) == ("Product", "Product", "b")
        assert report.cause == "off by a factor of 2" and report.source == line_of(doubled.backward)
    for d_b in [lambda g, a: g.T @ a, lambda g, a: None]:
        spoilt = product_with(torch, lambda g, a, b, d_b=d_b: (g @ b.T, d_b(g, a)))
        assert credit(failure(spoilt, a, b)) == {"a": True, "b": False}
    assert "sys.exit" in failure(product_with(torch, lambda *_: sys.exit()), a, b).failure
    cut = product_with(torch, lambda g, a, b: (g @ b.T.detach(), a.T @ g))
    assert mg.gradcheck(cut, a, b) and failure(cut, a, b, order=2).op == "Product"


@heavy
def test_the_function_at_fault_is_found_inside_a_module(torch):
    product = product_with(torch, lambda g, a, b: (-g @ b.T, a.T @ g)).apply

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.W = torch.nn.Linear(3, 3), torch.nn.Parameter(torch.randn(3, 2))

        def forward(self, x):
            return product(self.hidden(x).tanh(), self.W)

    report = failure(Net(), X)
    assert (report.op, report.argument, report.cause) == ("Product", "a", "the sign is flipped")
    assert report.called_at == line_of(Net.forward, 1)
    assert credit(report) == {"x": False, "W": True, "hidden.weight": False, "hidden.bias": False}


@heavy
def test_a_float32_module_and_the_settings_are_left_as_they_were(torch):
    nn = torch.nn
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(0.3))
    x = torch.randn(6, 3)
    net(x).sum().backward()
    pending = net(x).square().sum()

    def state():
        tensors = [x, torch.get_rng_state(), *net.state_dict().values(), net[0].weight.grad]
        values = [(t.dtype, t.tolist()) for t in tensors]
        return values, net[0].weight.data_ptr(), net.training, torch.get_default_dtype()

    before = state()
    assert len(mg.gradcheck(net, x).inputs) == 5
    assert "net.0.weight" in credit(mg.gradcheck(lambda: net(x).sum()))
    with pytest.raises(RuntimeError):
        mg.gradcheck(net, torch.ones(6, 5))
    assert state() == before and not x.requires_grad
    pending.backward()


@heavy
def test_torch_code_that_works_in_place_or_asks_for_float32(torch):
    W, ids = torch.randn(3, 2, requires_grad=True), torch.tensor([0, 2, 0])
    assert mg.gradcheck(lambda x: x.mul_(2).tanh_(), torch.randn(3, requires_grad=True))
    one_hot = torch.nn.functional.one_hot
    assert mg.gradcheck(lambda W: one_hot(ids).float() @ W, W).worst_error < 1e-8
    assert mg.gradcheck(lambda W: torch.ones(3) @ W.to(torch.float32), W).worst_error < 1e-8
    report = mg.gradcheck(lambda W: torch.FloatTensor([[1, 2, 3]]) @ W, W)
    assert "in float32" in str(report)
    narrow = product_with(torch, lambda g, a, b: (g.float() @ b.T, a.T.float() @ g))
    assert mg.gradcheck(narrow, X, X.T).worst_error < 1e-8
    assert mg.gradcheck(torch.nn.LSTM(3, 2), torch.randn(2, 1, 3))
    assert mg.gradcheck(torch.nn.Embedding(3, 2, sparse=True), ids)


@heavy
def test_a_torch_closures_parameters(torch):
    a, b, x = torch.nn.Linear(3, 2), torch.nn.Linear(2, 1), torch.randn(4, 3)
    report = failure(lambda: b(a(x).detach()))
    assert [each.name for each in report.inputs if each.wrong] == ["a.weight", "a.bias"]
    earlier = a(x)
    assert set(credit(mg.gradcheck(lambda: b(earlier + a.bias)))) == {"b.weight", "b.bias"}


@heavy
def test_a_torch_backward_that_draws_a_new_mask(torch):
    redrawn = product_with(torch, lambda g, a, b: (torch.dropout(g, 0.5, True) @ b.T, a.T @ g))
    assert "new random numbers" in failure(redrawn, X, X.T).cause


@heavy
def test_a_reference_in_any_library(torch):
    for reference in [torch.tanh, torch.nn.Tanh(), np.tanh, mg.tanh, lambda x: x.tanh()]:
        assert mg.gradcheck(torch.tanh, torch.randn(3), reference=reference)
        assert "reference gives" in failure(torch.sin, torch.randn(3), reference=reference).failure
    assert mg.gradcheck(mg.gelu, X, reference=partial(torch.nn.functional.gelu, approximate="tanh"))


@heavy
def test_jax_functions_are_checked_in_float64_without_x64(jax):
    jnp = jax.numpy

    def net(params, x, key):
        h = jnp.tanh(x @ params["W"] + params["b"])
        return h * jax.random.bernoulli(key, 0.7, h.shape)

    params = {"W": jnp.ones((3, 2)) / 3, "b": jnp.zeros(2)}
    report = mg.gradcheck(jax.jit(net), params, jnp.asarray(X), jax.random.key(0))
    assert list(credit(report)) == ["params['W']", "params['b']", "x"]
    assert report.worst_error < 1e-6 and jnp.ones(1).dtype == np.float32
    assert mg.gradcheck(jnp.sin, X, order=2, reference=np.sin)
    assert mg.gradcheck(lambda x: jnp.sin(x) if x > 0 else x, 0.5)  # which can't be compiled
    assert "stop_gradient" in str(failure(lambda x: x * jax.lax.stop_gradient(x), X))


@heavy
def test_jax_code_that_insists_on_float32(jax):
    def total(xs):
        return jax.lax.scan(lambda h, x: (h + x * x, h), jax.numpy.zeros(3, "float32"), xs)[0]

    assert "in float32" in str(mg.gradcheck(total, X))


@heavy
def test_the_custom_vjp_at_fault_is_found(jax):
    @jax.custom_vjp
    def loss(y, target):
        return ((y - target) ** 2).sum()

    def backward(difference, grad):
        return grad * difference, None

    loss.defvjp(lambda y, target: (loss(y, target), y - target), backward)

    def f(x):
        return loss(jax.nn.relu(x), jax.numpy.ones(3))

    report = failure(jax.jit(f), X)
    assert (report.op, report.argument, report.cause) == ("loss", "y", "off by a factor of 0.5")
    assert (report.source, report.called_at) == (line_of(backward), line_of(f, 1))
    assert failure(jax.vmap(f), X).cause == "off by a factor of 0.5"


@heavy
def test_a_custom_jvp_and_a_function_that_is_a_pytree(jax):
    sine = jax.custom_jvp(lambda x: jax.numpy.sin(x))
    sine.defjvp(lambda xs, ts: (sine(*xs), -jax.numpy.cos(*xs) * ts[0]))
    assert failure(sine, X).cause == "the sign is flipped"
    module = jax.tree_util.Partial(lambda W, x: x @ W, jax.numpy.ones((3, 2)))
    assert len(mg.gradcheck(module, X).inputs) == 2
