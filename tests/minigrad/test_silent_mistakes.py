"""Code that looks right must give the right answer, or be refused."""

import copy
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

# Parameters


def test_a_parameter_is_not_replaced_by_something_that_would_not_be_trained():
    class Own(mg.nn.Module):
        def __init__(self):
            self.W = mg.nn.Parameter(mg.ones(2))

    table = mg.nn.Embedding(3, 2)
    for layer in (mg.nn.Linear(2, 2), Own()):
        with pytest.raises(TypeError, match=r"\.W .*Parameter"):
            layer.W = layer.W - 0.1
        with mg.no_grad():
            layer.W -= 0.1
        assert "W" in layer.state_dict()
    with pytest.raises(TypeError, match=r"\.M .*Parameter"):
        table.M = mg.ones(3, 2, requires_grad=True)
    with pytest.raises(TypeError, match=r"\.b .*Parameter"):
        mg.nn.Linear(2, 2, bias=False).b = mg.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("layer", "name", "ours"),
    [
        (lambda: mg.nn.Embedding(3, 2), "weight", "M"),
        (lambda: mg.nn.Linear(3, 2), "bias", "W and b"),
        (lambda: mg.nn.Conv1d(3, 2, 1), "weight", "W and b"),
        (lambda: mg.nn.LayerNorm(3), "weight", "gain and b"),
        (lambda: mg.nn.GRU(3, 2), "weight_hh_l0", r"layers\[i\]\.U"),
    ],
)
def test_a_layer_refuses_a_parameter_that_it_would_ignore(layer, name, ours):
    for value in [mg.nn.Parameter(mg.ones(3, 2)), *[None] * (name == "bias")]:
        with pytest.raises(AttributeError, match=ours):
            setattr(layer(), name, value)


def test_a_subclass_of_a_layer_may_add_parameters():
    class Scaled(mg.nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.scale = mg.nn.Parameter(mg.ones(2))

    assert len(Scaled().parameters()) == 3


def test_train_and_eval_reach_a_childs_own_method():
    class Frozen(mg.nn.Module):
        def __init__(self):
            self.drop = mg.nn.Dropout()

        def train(self, training=True):
            return super().train(False)

    parent = mg.nn.Sequential(mg.nn.Sequential(frozen := Frozen()), other := mg.nn.Dropout())
    other.owner = parent
    assert parent.eval().train().training and other.training and not frozen.drop.training


# Optimizers


def descend(optimizer, steps, gradient=1.0):
    for _ in range(steps):
        for p in optimizer.parameters:
            p.grad = mg.ones(p.shape, dtype=p.dtype) * gradient
        optimizer.step()
    return optimizer.parameters[0].item()


def zero(size=1):
    return mg.zeros(size, dtype="float64", requires_grad=True)


def test_a_change_of_adams_beta_acts_as_in_the_paper():
    optimizer = mg.optim.Adam([zero()], lr=0.01, betas=(0.95, 0.999))
    before = descend(optimizer, 100)
    optimizer.betas = (0.85, 0.999)
    assert before - descend(optimizer, 1) == pytest.approx(0.00995, abs=1e-5)


def test_momentum_can_be_switched_on():
    optimizer = mg.optim.SGD([zero()], lr=0.1)
    optimizer.momentum = 0.9
    assert descend(optimizer, 10) == pytest.approx(-4.138, abs=1e-3)


def test_an_optimizer_of_ones_own_sees_each_parameter_alone():
    class Normalised(mg.optim.Optimizer):
        def update(self, w, g, state):
            w -= self.lr * g / np.sqrt((g * g).sum())
            return w

    a, b = zero(), zero()
    (3 * a + 4 * b).backward()
    Normalised([a, b], lr=1).step()
    assert (a.item(), b.item(), a.grad.item()) == (-1, -1, 3)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda self, w, g, state: None, "must return"),
        (lambda self, w, g, state: setattr(state, "m", g) or w, "state_names must list 'm'"),
    ],
)
def test_an_update_that_would_be_lost_is_refused(update, message):
    with pytest.raises(TypeError, match=message):
        descend(type("Own", (mg.optim.Optimizer,), {"update": update})([zero()], 1), 1)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_gradient_that_is_not_finite_changes_nothing_when_clipped(bad):
    w = zero(2)
    optimizer = mg.optim.AdamW([w], lr=0.1)
    w.grad = mg.tensor([1.0, 2.0], dtype="float64")
    assert optimizer.step(max_norm=1).item() == pytest.approx(5**0.5)
    before = w.numpy(), optimizer.state_dict()
    w.grad = mg.tensor([bad, 1.0], dtype="float64")
    assert not np.isfinite(optimizer.step(max_norm=1).item())
    np.testing.assert_equal((w.numpy(), optimizer.state_dict()), before)
    assert not np.isfinite(mg.optim.clip_grad_norm([w], 1).item()) and w.grad.numpy()[1] == 1


@pytest.mark.parametrize("name", ["SGD", "SGD-momentum", "Adam", "AdamW", "Adadelta"])
def test_a_state_saved_by_version_1_goes_on_as_it_would_have(name):
    """The file has each optimizer's weights and state after 3 steps, and its weights after 6."""
    saved = mg.load(Path(__file__).with_name("optimizers-version-1.safetensors"))
    own = {key.partition("/")[2]: x for key, x in saved.items() if key.startswith(f"{name}/")}
    w, expected = mg.nn.Parameter(own.pop("before")), own.pop("after")
    settings = {"momentum": 0.9} if "-" in name else {}
    optimizer = getattr(mg.optim, name.partition("-")[0])([w], lr=0.1, **settings)
    optimizer.load_state_dict(own)
    for _ in range(3):
        optimizer.zero_grad()
        (w**4).sum().backward()
        optimizer.step()
    np.testing.assert_allclose(w.numpy(), expected.numpy(), rtol=1e-12)


# Tensors


@pytest.mark.parametrize(
    "write",
    [
        lambda t: np.add.at(t, [0], 1),
        lambda t: np.fill_diagonal(t, 0),
        lambda t: np.copyto(t, 5),
        lambda t: np.clip(t, -5, 0, t),
        lambda t: np.put(t, [0], 3),
        lambda t: np.exp(t, out=t),
    ],
)
def test_numpy_cannot_seem_to_write_into_a_tensor(write):
    with pytest.raises(TypeError, match="can't write into a tensor"):
        write(mg.ones(2, 2))


def test_a_copy_of_a_result_stays_in_the_graph_or_is_refused():
    assert mg.grad(lambda x: (copy.deepcopy(x) * 6).sum())([1.0, 2.0]).tolist() == [6, 6]
    x = mg.ones(2, requires_grad=True)
    h = x * 3
    for cut in (copy.copy, pickle.dumps):
        with pytest.raises(mg.GraphError, match="detach"):
            cut(h)
    (copy.deepcopy(h) + h).sum().backward()
    assert x.grad.tolist() == [6, 6]


def test_no_grad_covers_a_generators_code_and_not_its_callers():
    w = mg.ones(1, requires_grad=True)

    @mg.no_grad()
    def doubles():
        yield w * (yield w * 2)

    steps = doubles()
    assert not next(steps).requires_grad and (w * 2).requires_grad
    assert (last := steps.send(3)).item() == 3 and not last.requires_grad

    async def later():
        return w * 2

    with pytest.raises(TypeError, match="async"):
        mg.no_grad()(later)


def test_threads_add_to_one_gradient():
    w = mg.ones(200_000, requires_grad=True)
    threads = [
        threading.Thread(target=lambda: [w.sum().backward() for _ in range(100)]) for _ in range(4)
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert set(w.grad.numpy()) == {400}


def test_an_array_from_another_library_keeps_its_dtype():
    torch = pytest.importorskip("torch")
    assert mg.tensor(torch.ones(2, dtype=torch.float64)).dtype == np.float64
    assert mg.tensor(torch.ones(2)).dtype == np.float32


# Rounding and infinities


def test_the_gradient_of_logsumexp_far_from_zero():
    x = mg.tensor([[-1e9] * 3, [-np.inf] * 3], requires_grad=True)
    mg.logsumexp(x, axis=1)[0].backward()
    np.testing.assert_allclose(x.grad.numpy(), [[1 / 3] * 3, [0] * 3], rtol=1e-6)
    x = mg.tensor([-1e9] * 3, requires_grad=True)
    mg.cross_entropy(x, 0).backward()
    np.testing.assert_allclose(x.grad.numpy(), [-2 / 3, 1 / 3, 1 / 3], rtol=1e-6)


@pytest.mark.parametrize("way", [mg.unfused, mg.enable_grad])
def test_long_sums_in_float32(way):
    x, b = mg.ones(2_000_000, 2) * 0.1, mg.zeros(2, requires_grad=True)
    with way():
        (x + b).backward(x)
        found = [x.mean(axis=0), x.sum(axis=0) / 2e6, x.cumsum(0)[-1] / 2e6, b.grad / 2e6]
        found.append(mg.softmax(x, axis=0)[0] * 2e5)
        assert not mg.layer_norm(mg.ones(200, 300) * 777.7).numpy().any()
    np.testing.assert_allclose([each.numpy() for each in found], 0.1, rtol=1e-5)


@pytest.mark.parametrize("columns", [255, 256, 100_000])
def test_an_infinite_gradient_stays_where_it_belongs_in_cummax(columns):
    x = mg.tensor(np.tile([[-9.0], [-4], [-1], [0]], columns), requires_grad=True)
    with np.errstate(divide="ignore"):
        mg.sqrt(-mg.cummax(x)).sum().backward()
    np.testing.assert_allclose(abs(x.grad.numpy()[:, -1]), [1 / 6, 1 / 4, 1 / 2, np.inf])


def test_a_fused_op_cannot_hide_a_parameter():
    w = mg.ones(2, requires_grad=True)
    with pytest.raises(mg.GraphError, match="one of its arguments"):
        mg.fused(lambda x: x * w)(mg.ones(2))
