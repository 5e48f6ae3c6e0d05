"""The layers against PyTorch's, and how a Module keeps track of what it holds."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.minigrad.helpers import assert_all_close, assert_close, leaf, normal

GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 1, 3, 2]}  # ours, in PyTorch's order


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def compare(torch, ours, theirs, pairs):
    """Run both functions, and compare their results and the gradients of the paired weights.

    A pair is (our tensor, their tensor, a function from our layout to theirs).
    """
    for mine, other, convert in pairs:
        other.data = torch.tensor(convert(mine.numpy()).copy())
    results, expected = ours(), theirs()
    assert_all_close(results, expected)
    upstream = [normal(*out.shape, seed=i) for i, out in enumerate(results)]
    sum((out * g).sum() for out, g in zip(results, upstream, strict=True)).backward()
    torch.autograd.backward(expected, [torch.tensor(g) for g in upstream])
    for mine, other, convert in pairs:
        assert_close(convert(mine.grad.numpy()), other.grad)


def both(torch, *shape, seed=0):
    values = normal(*shape, seed=seed)
    return leaf(values), torch.tensor(values, requires_grad=True), np.asarray


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", ["Linear", "Conv1d", "LayerNorm"])
def test_layers_match_pytorch(torch, kind, bias):
    sizes = {"Linear": (3, 4), "Conv1d": (3, 4, 3, 2, 1, 2), "LayerNorm": (3, 0.01)}[kind]
    ours, theirs = (getattr(library, kind)(*sizes, bias=bias) for library in (nn, torch.nn))
    ours.astype(np.float64).load_state_dict(
        {name: normal(*p.shape, seed=len(name)) for name, p in ours.named_parameters()}
    )
    x, twin, _ = inputs = both(torch, 2, 9, 3)
    pairs = [(*p, np.transpose) for p in zip(ours.parameters(), theirs.parameters(), strict=True)]
    run = (lambda: [theirs(twin.mT).mT]) if kind == "Conv1d" else (lambda: [theirs(twin)])
    compare(torch, lambda: [ours(x)], run, [inputs, *pairs])


@pytest.mark.parametrize("size", [7, 300])  # small tables add up their gradients in another way
def test_embedding_matches_pytorch(torch, size):
    ours, theirs = nn.Embedding(size, 3).astype(np.float64), torch.nn.Embedding(size, 3)
    ids = [[0, size - 1, 0], [2, 2, 0]]
    pairs = [(ours.M, theirs.weight, np.asarray)]
    compare(torch, lambda: [ours(ids)], lambda: [theirs(torch.tensor(ids))], pairs)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("layers, directions", [(1, 1), (3, 1), (1, 2), (2, 2)])
@pytest.mark.parametrize("lengths", [None, [2, 5, 1]])
@pytest.mark.parametrize("full", [True, False], ids=["bias-and-state", "bare"])
def test_recurrent_layers_match_pytorch(torch, kind, layers, directions, lengths, full):
    options = {"bias": full, "bidirectional": directions == 2}
    ours = getattr(nn, kind)(2, 4, layers, **options).astype(np.float64)
    theirs = getattr(torch.nn, kind)(2, 4, layers, batch_first=True, **options).double()
    order, rnn_utils = GATES[kind], torch.nn.utils.rnn

    def matrix(W):
        return np.concatenate(W.reshape(len(order), -1, 4)[order], axis=1).T

    x, twin, _ = inputs = both(torch, 3, 5, 2)
    pairs = [inputs]
    for layer, (W, U, *biases) in zip(ours.layers, theirs.all_weights, strict=True):
        pairs += [(layer.W, W, matrix), (layer.U, U, matrix)]
        if full:
            pairs.append((layer.b, biases[0], lambda b: b.reshape(-1, 4)[order].ravel()))
            biases[1].data.zero_()  # PyTorch has a second bias, beside U h
    count = (1 + (kind == "LSTM")) * full
    starts = [both(torch, layers * directions, 3, 4, seed=i) for i in range(count)]

    def run_ours():
        state = list(zip(*[start[0] for start in starts], strict=True)) or None
        outputs, state = ours(x, state, lengths)
        return [outputs, *[mg.stack(part) for part in zip(*state, strict=True)]]

    def run_theirs():
        state = tuple(start[1] for start in starts) or None
        packed = rnn_utils.pack_padded_sequence(twin, lengths or [5] * 3, True, False)
        outputs, state = theirs(packed, state[0] if count == 1 else state)
        outputs = rnn_utils.pad_packed_sequence(outputs, batch_first=True)[0]
        return [outputs, *(state if kind == "LSTM" else [state])]

    compare(torch, run_ours, run_theirs, pairs + starts)


@pytest.mark.parametrize("kind", GATES)
def test_reading_on_from_a_state_equals_reading_at_once(kind):
    layer, x = getattr(nn, kind)(2, 3, layers=2).astype(np.float64), leaf(normal(2, 6, 2))
    whole = layer(x)[0]
    first, state = layer(x[:, :1])
    pieces = mg.concatenate([first, layer(x[:, 1:], state)[0]], axis=1)
    assert_close(pieces, whole)
    inputs, upstream = [x, *layer.parameters()], normal(2, 6, 3)
    assert_all_close(mg.gradients(pieces, inputs, upstream), mg.gradients(whole, inputs, upstream))


@pytest.mark.parametrize("kind", GATES)
def test_a_sequence_reads_the_same_alone_and_beside_a_longer_one(kind):
    layer = getattr(nn, kind)(2, 3, layers=2, bidirectional=True).astype(np.float64)
    x = normal(2, 5, 2)
    x[0, 2:] = np.nan
    padded, alone = layer(mg.tensor(x), lengths=[2, 5])[0][0], layer(mg.tensor(x[:1, :2]))[0][0]
    assert_close(padded, mg.pad(alone, [(0, 3), (0, 0)]))
    weights = layer.parameters()
    assert_all_close(mg.gradients(padded.sum(), weights), mg.gradients(alone.sum(), weights))


@pytest.mark.parametrize("lengths", [[0, 2], [2, 4], [2], [1.0, 2.0]])
def test_impossible_lengths_are_refused(lengths):
    with pytest.raises(ValueError, match="needs 2 lengths"):
        nn.GRU(2, 3)(mg.ones(2, 3, 2), lengths=lengths)


def test_a_state_of_the_wrong_kind_is_refused():
    x, h = mg.ones(2, 3, 2), mg.zeros(2, 3)
    for layer, state in [
        (nn.GRU(2, 3), h),
        (nn.GRU(2, 3), [h]),
        (nn.GRU(2, 3), [(h, h)]),
        (nn.LSTM(2, 3), [(h,)]),
        (nn.GRU(2, 3), [(h[:1],)]),
    ]:
        with pytest.raises(ValueError, match="state"):
            layer(x, state)


def test_reverse_leaves_the_padding_behind():
    x = mg.tensor([[1, 2, 3], [4, 5, 0]])
    assert nn.reverse(x, [3, 2]).tolist() == [[3, 2, 1], [5, 4, 0]]


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    mg.seed(0)
    x = leaf(np.ones((200, 200)))
    out = nn.Dropout(p)(x)
    out.sum().backward()
    assert (out.numpy() == 0).mean() == pytest.approx(p, abs=0.01)
    assert out.max().item() == pytest.approx(1 / (1 - p), rel=1e-3)
    assert_close(x.grad, out)
    assert nn.Dropout(p).eval()(x) is x


def test_dropout_repeats_with_the_seed_and_can_share_its_mask_along_time():
    x = mg.ones(4, 5, 30)
    mg.seed(1)
    first, state = mg.dropout(x, shared_axis=1).numpy(), mg.get_rng_state()
    second = mg.dropout(x, shared_axis=1).numpy()
    assert (first == first[:, :1]).all() and (first != second).any()
    mg.set_rng_state(state)
    assert_close(mg.dropout(x, shared_axis=1), second)


def test_recurrent_dropout_falls_between_layers_and_only_in_training():
    x, one, two = mg.ones(2, 3, 2), nn.GRU(2, 20, dropout=0.5), nn.GRU(2, 20, 2, dropout=0.5)
    assert_close(one(x)[0], one(x)[0])
    assert (two(x)[0] != two(x)[0]).numpy().any()
    assert_close(two.eval()(x)[0], two(x)[0])


class Nested(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2)
        self.stack = nn.Sequential(self.first, mg.tanh, nn.Dropout(), nn.GRU(2, 2, bias=False))
        self.heads = {"a": [nn.Parameter([1.0])], "tied": self.first.W}


def test_a_module_finds_each_parameter_once():
    paths = [path for path, _ in Nested().named_parameters()]
    gru = ["stack.layers.3.layers.0.W", "stack.layers.3.layers.0.U"]
    assert paths == ["first.W", "first.b", *gru, "heads.a.0"]


def test_eval_and_train_reach_every_module():
    model = Nested()
    assert not model.eval().stack[2].training
    assert model.train().stack[2].training


def test_a_state_dict_is_a_copy_and_loads_whole_or_not_at_all():
    model, other = Nested(), Nested()
    before, state = model.state_dict(), other.state_dict()
    with pytest.raises(ValueError, match=r"first.b is missing.*heads.a.0 has shape.*extra is un"):
        broken = {name: values for name, values in state.items() if name != "first.b"}
        model.load_state_dict(broken | {"heads.a.0": np.zeros(2), "extra": np.zeros(1)})
    assert_all_close(model.parameters(), before.values())
    model.load_state_dict(state)
    state["first.W"][...] = 7
    assert_all_close(model.parameters(), other.parameters())
    assert other.first.W.max().item() < 7


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copied_module_has_its_own_weights_with_the_same_ties(clone):
    model = Nested().eval().to("cpu")
    twin, x = clone(model), mg.ones(1, 2, 2, device="cpu")
    assert_close(twin.stack(x)[0], model.stack(x)[0])
    assert twin.heads["tied"] is twin.first.W and twin.first.W is not model.first.W
    assert twin.stack[1] is mg.tanh


def test_the_seed_decides_the_initial_weights():
    def weights(seed):
        mg.seed(seed)
        return nn.Linear(100, 50).W.numpy()

    assert (weights(1) == weights(1)).all() and (weights(1) != weights(2)).any()
    assert weights(1).dtype == np.float32 and 0.099 < abs(weights(1)).max() <= 0.1


@pytest.mark.parametrize("locked", [False, True])
def test_a_stack_of_different_sizes_is_its_layers_in_turn(locked):
    stack = mg.nn.GRU(3, [5, 2], dropout=0.5, locked_dropout=locked)
    first, second, x = mg.nn.GRU(3, 5), mg.nn.GRU(5, 2), mg.randn(4, 6, 3)
    first.layers, second.layers = stack.layers[:1], stack.layers[1:]
    mg.seed(1)
    expected, _ = second(mg.dropout(first(x)[0], 0.5, shared_axis=1 if locked else None))
    mg.seed(1)
    np.testing.assert_array_equal(stack(x)[0].numpy(), expected.numpy())
    with pytest.raises(ValueError, match="a size for each"):
        mg.nn.GRU(3, [5, 2], layers=3)


def test_layers_too_large_for_any_machine_are_built_as_shapes_only():
    before = mg.get_rng_state()
    with mg.shapes_only():
        layers = mg.nn.Sequential(mg.nn.Linear(10**7, 10**7), mg.nn.LayerNorm(10**13))
        table = mg.nn.Parameter(0.1 * mg.randn(10**7, 10**6))
        assert mg.tensor([2, 3]).tolist() == [2, 3]  # a constant may outlive the block, in a cache
    assert [p.size for p in layers.parameters()] == [10**14, 10**7, 10**13, 10**13]
    assert table.shape == (10**7, 10**6) and mg.get_rng_state() == before
    assert mg.zeros(2).tolist() == [0, 0]
