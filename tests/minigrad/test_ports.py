"""What a port from PyTorch needs: losses, attention, buffers, cells, groups, and its habits."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from tests.minigrad.helpers import (
    assert_all_close,
    assert_close,
    leaf,
    normal,
    torch_value_and_gradients,
    value_and_gradients,
)

both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_compiled(function):
    if hasattr(function, "report") and mg.get_device() == "cpu":
        assert function.report().plain_calls == 0 and function.report().compiled, function.report()


def assert_like(ours, theirs, arrays):
    expected, compiled = torch_value_and_gradients(theirs, arrays), mg.compile(ours)
    for function in (ours, compiled):
        assert_all_close(value_and_gradients(function, arrays), expected)
    assert_compiled(compiled)


@pytest.mark.parametrize(
    ("reduction", "ignored", "smoothing"),
    [("mean", -100, 0.0), ("mean", 0, 0.1), ("sum", 2, 0.3), ("none", -1, 0.1), ("mean", None, 1)],
)
def test_ignored_targets_and_label_smoothing(torch, reduction, ignored, smoothing):
    targets = np.array([[1, ignored or 0, 3], [ignored or 0, 0, 2]])
    options = {"reduction": reduction, "label_smoothing": smoothing}
    theirs = torch.nn.CrossEntropyLoss(ignore_index=-9 if ignored is None else ignored, **options)
    assert_like(
        lambda z: mg.cross_entropy(z, targets, ignore_index=ignored, **options),
        lambda z: theirs(z.mT, torch.tensor(targets)),
        [normal(2, 3, 4)],
    )


def test_a_batch_that_is_all_padding_has_no_loss():
    loss, grad = value_and_gradients(
        lambda z: mg.cross_entropy(z, [0, 0], ignore_index=0), [normal(2, 3)]
    )
    assert loss.item() == 0 and not grad.any()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_binary_cross_entropy(torch, reduction):
    assert_like(
        lambda z, t: mg.binary_cross_entropy_with_logits(z, t, reduction),
        torch.nn.BCEWithLogitsLoss(reduction=reduction),
        [np.array([-800, -2, 0, 3, 800.0]), np.array([1, 0, 0.3, 1, 0.5])],
    )


def test_padding_gets_no_gradient(torch):
    ids = np.array([[0, 3, 1], [3, 3, 2]])
    assert_like(
        lambda M: mg.embedding(M, ids, padding_idx=-1),
        lambda M: torch.nn.functional.embedding(torch.tensor(ids), M, -1),
        [normal(4, 2)],
    )
    assert mg.nn.Embedding(3, 2, padding_idx=1).M.any(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_padding_and_a_cache(torch, causal):
    real = np.array([[1, 1, 1, 0], [0, 0, 0, 1]], bool)[:, None, None]
    allowed = torch.tensor(real & np.tri(2, 4, 2 if causal else 4, bool))  # one row is empty
    assert_like(
        lambda *qkv: mg.attention(*qkv, real, causal),
        lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, allowed),
        [normal(2, 3, 2, 5), normal(2, 3, 4, 5), normal(2, 3, 4, 5, seed=1)],
    )


@pytest.mark.parametrize(
    ("name", "order"), [("RNN", [0]), ("GRU", [1, 0, 2]), ("LSTM", [0, 1, 3, 2])]
)
def test_a_layer_is_made_of_cells_that_match_pytorchs(torch, name, order):
    layer = getattr(mg.nn, name)(3, 4, bias=False).astype(float)
    (cell,), theirs = layer.layers, getattr(torch.nn, f"{name}Cell")(3, 4, bias=False).double()
    assert type(cell) is getattr(mg.nn, f"{name}Cell")
    assert list(layer.state_dict()) == ["layers.0.W", "layers.0.U"]
    for ours, weight in [(cell.W, theirs.weight_ih), (cell.U, theirs.weight_hh)]:
        weight.data = torch.tensor(np.hstack(ours.numpy().reshape(len(order), -1, 4)[order]).T)

    def read(cell, x):
        state = cell(x[:, 1], cell(x[:, 0]))
        return state[0] if name == "LSTM" else state

    for ours in (lambda x: read(cell, x), lambda x: layer(x)[0][:, -1]):
        assert_like(ours, lambda x: read(theirs, x), [normal(2, 2, 3)])


@both_ways
def test_training_with_batch_norm_groups_and_freezing(torch, compiled):
    ours = mg.nn.Sequential(mg.nn.Linear(3, 4, False), mg.nn.BatchNorm(4), mg.nn.Linear(4, 2))
    theirs = [torch.nn.Linear(3, 4, False), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2)]
    ours, theirs = ours.astype(float), torch.nn.Sequential(*theirs).double()
    for p, q in zip(ours.parameters(), theirs.parameters(), strict=True):
        q.data = torch.tensor(p.numpy().T)

    def training(net, library):
        groups = [
            {"params": net[0].parameters(), "lr": 0.1, "betas": (0.5, 0.9)},
            {"params": net[1].parameters(), "weight_decay": 0.3},
            {"params": net[2].parameters()},
        ]
        optimizer = library.optim.AdamW(groups, lr=0.01)

        def step(x):
            optimizer.zero_grad()
            loss = (net(x).tanh() ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        return optimizer, mg.compile(step) if compiled and library is mg else step

    (optimizer, step), (their_optimizer, their_step) = training(ours, mg), training(theirs, torch)
    for t in range(12):
        ours[0].freeze() if t in (3, 4) else ours[0].unfreeze()
        theirs[0].requires_grad_(t not in (3, 4))
        for net, each in [(ours, optimizer), (theirs, their_optimizer)]:
            net.train(t not in (6, 7))
            each.param_groups[0]["lr"] *= 0.9
        optimizer.lr *= 0.8
        for group in their_optimizer.param_groups[1:]:
            group["lr"] *= 0.8
        x = normal(5, 3, seed=t) + 1
        assert_close(step(mg.tensor(x)), their_step(torch.tensor(x)), 1e-8)
    expected = [x.numpy().T for k, x in theirs.state_dict().items() if "tracked" not in k]
    assert_all_close(ours.state_dict().values(), expected, 1e-8)
    assert_compiled(step)
    assert not compiled or step.report().programs <= 4


@both_ways
def test_batch_norm_of_sequences_as_a_module_alone(torch, compiled):
    layer, theirs = mg.nn.BatchNorm(4).astype(float), torch.nn.BatchNorm1d(4).double()
    ours = mg.compile(layer) if compiled else layer
    for seed in range(3):
        x = [normal(2, 3, 4, seed=seed)]
        expected = torch_value_and_gradients(lambda x: theirs(x.mT).mT, x)
        assert_all_close(value_and_gradients(ours, x), expected)
        assert_close(layer.running_var, theirs.running_var)
    assert_compiled(ours)


def test_buffers_are_saved_and_converted_but_not_learnt(tmp_path):
    def make():
        net = mg.nn.Sequential(mg.nn.BatchNorm(2))
        net.count = mg.nn.Buffer(0)
        return net

    net, fresh = make(), make()
    net(mg.randn(4, 2))
    net.count += 1
    mg.save(net.state_dict(), tmp_path / "net")
    fresh.load_state_dict(mg.load(tmp_path / "net"))
    assert fresh.count.item() == 1 and fresh[0].running_mean.all()
    assert_close(fresh.eval()(mg.ones(1, 2)), copy.deepcopy(net).eval()(mg.ones(1, 2)), 0)
    buffers = [x for _, x in net.astype(float).to("cpu").named_buffers()]
    assert [(x.dtype.name, x.device) for x in buffers] == [
        (name, "cpu") for name in ("float64", "float64", "int64")
    ]
    assert len(net.parameters()) == 2 and not any(x.requires_grad for x in buffers)


@pytest.mark.parametrize(
    "name", ["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal"]
)
@pytest.mark.parametrize("shape", [(300, 100), (3, 40, 200)])
def test_initialisers_have_pytorchs_spread(torch, name, shape):
    w = mg.nn.Parameter(mg.zeros(shape))
    assert getattr(mg.nn.init, name)(w) is w
    torch.manual_seed(0)
    theirs = getattr(torch.nn.init, f"{name}_")(torch.empty(shape[::-1])).numpy()
    quantiles = [0.01, 0.25, 0.5, 0.75, 0.99]
    assert_close(np.quantile(w.numpy(), quantiles), np.quantile(theirs, quantiles), 0.03)


def test_a_cells_gates_are_initialised_one_at_a_time():
    cell = mg.nn.GRUCell(2, 5)
    for U in cell.U:
        mg.nn.init.orthogonal(U)
    assert_close(cell.U @ cell.U.swapaxes(1, 2), np.tile(np.eye(5), (3, 1, 1)), 1e-5)


def test_habits_that_just_work():
    assert ["a", "b", "c"][mg.tensor([0.0, 2.0, 1.0]).argmax()] == "b"
    assert np.arange(5)[mg.tensor([3])].shape == (1,)
    assert mg.arange(1, 7, 2).tolist() == [1, 3, 5] and mg.arange(2.0).dtype == np.float32
    assert round(np.mean(mg.tensor([1.0, 1.5])), 1) == 1.2
    p = leaf([1, 2])
    p.grad = np.float32([1, 1])
    mg.optim.SGD([p], lr=0.5).step()
    assert p.tolist() == [0.5, 1.5] and p.grad.dtype == p.dtype
    assert pickle.loads(pickle.dumps([p.size, mg.stack])) == [2, mg.stack]


MESSAGES = {
    "x.sum(dim=1)": "Use axis=",
    "x.mean(0, keepdim=True)": "Use keepdims=",
    "mg.softmax(x, dim=-1)": "Use axis=",
    "mg.stack([x, x], dim=1)": "Use axis=",
    "x.squeeze(dim=0)": "Use axis=",
    "x.var(unbiased=False)": "Use ddof=",
    "x.size(0)": "Use x.shape[0]",
    "x.view(-1)": "Use x.reshape",
    "x.repeat(2, 1)": "np.tile",
    "x.max(1).values": "the values alone",
    "x.tril()": "Use np.tril",
    "x.log_softmax(1)": "Use mg.log_softmax",
    "mg.einsum": "Use np.einsum",
    "mg.cat": "Use mg.concatenate",
    "mg.Tensor([1.0, 2.0])": "Use mg.tensor",
    "mg.nn.Linear(2, 2).weight": "Use W and b",
    "mg.nn.LSTM(2, 2, batch_first=True)": "always (batch, time, channels)",
    "mg.nn.Module().register_buffer": "mg.nn.Buffer",
    "mg.nn.ModuleList": "Use a list",
    "mg.nn.init.normal_": "Use mg.nn.init.normal",
    "[1, 2][x[0, 0]]": "one integer, not float32",
    "x.flatten(1, 0)": "comes after",
    "setattr(mg.nn.BatchNorm(3), 'running_mean', x[0])": "Buffer",
    "mg.nn.BatchNorm(3)(x[:1])": "Call eval()",
    "mg.nn.BatchNorm(2)(x)": "must be (..., 2)",
    "mg.nn.LSTMCell(3, 3)(x, x)": "(h, c) in an LSTM",
    "mg.attention(x, x, x, mask=[1, 0])": "booleans or floats",
    "mg.attention(x, x, x, mask=x > 0)": "doesn't broadcast to the scores (2, 2)",
    "mg.binary_cross_entropy_with_logits(x[:, :1], [0, 1])": "targets of that shape",
    "mg.binary_cross_entropy_with_logits(x[:, 0], [-1, 1])": "between 0 and 1",
    "mg.cross_entropy(x, [0, -100], ignore_index=0)": "one is -100",
    "mg.embedding(x, [0], padding_idx=2)": "no row",
    "mg.optim.SGD([{'params': [x]}, {'params': [x]}])": "more than one group",
    "mg.optim.SGD([{'params': [x], 'rate': 1}]).step()": "no setting 'rate'",
    "mg.optim.SGD([x]).param_groups[0]['lr']": "uses optimizer.lr",
}


@pytest.mark.parametrize("code", MESSAGES)
def test_a_habit_or_a_mistake_gets_a_message(code):
    kinds = (AttributeError, LookupError, TypeError, ValueError)
    with pytest.raises(kinds, match=re.escape(MESSAGES[code])):
        eval(code, {"mg": mg, "x": mg.ones(2, 3)})


@both_ways
def test_the_size_does_not_widen_float32(compiled):
    def scaled(array, x):
        return array / x.size

    function = mg.compile(scaled) if compiled else scaled
    assert function(np.ones(2, np.float32), mg.ones(4)).dtype == np.float32
    assert_compiled(function)


def test_a_propertys_own_error_is_not_hidden():
    class Net(mg.nn.Module):
        width = property(lambda self: self.misspelt)

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Net().width


def test_the_manuals_programs_compile(monkeypatch):
    """Two steps of each: test_docs.py trains them, and checks what they learn."""
    page = (Path(__file__).parents[2] / "docs" / "programs.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = re.sub(r"steps=\d+", "steps=2", re.sub(r"(?m)^assert .*", "", code))
    steps, compile_ = [], mg.compile
    monkeypatch.setattr(mg, "compile", lambda f: steps.append(compile_(f)) or steps[-1])
    exec(code, {"__name__": "example"})
    assert len(steps) == 3
    for step in steps:
        assert_compiled(step)
