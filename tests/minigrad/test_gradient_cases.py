"""Faults that users of autodiff tools have met, each with its right result."""

import gc
import operator
import threading
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import minigrad as mg
from tests.minigrad.helpers import assert_all_close, assert_close, leaf, normal

fused_or_not = pytest.mark.parametrize("fusion", [nullcontext, mg.unfused])


@pytest.mark.parametrize(
    "function, x, value, gradient",
    [
        (lambda x: x[[0, 0, 2]], [1, 2, 3], 5, [2, 0, 1]),
        (lambda x: x[[0, -3]] + x[:2] + x[0], [1, 2, 3], 7, [5, 1, 0]),
        (mg.max, [3, 3, 1], 3, [0.5, 0.5, 0]),
        (lambda x: mg.maximum(x, x), 3, 3, 1),
        (lambda x: mg.clip(x, x, x), 3, 3, 1),
        (lambda x: mg.max_pool1d(x.reshape(1, 3, 1), 3), [3, 3, 1], 3, [1, 0, 0]),
        (lambda x: mg.max_pool1d(x.reshape(1, 300, 1), 300), [1] * 300, 1, [1] + [0] * 299),
        (mg.cummax, [3, 3, 1], 9, [1, 2, 0]),
        (lambda x: x**0, 0, 1, 0),
        (lambda x: x**1, 0, 0, 1),
        (lambda x: x**2, -3, 9, -6),
        (lambda x: x ** np.arange(3), 0, 1, 1),
        (lambda x: x ** [0, 1, 2], 0, 1, 1),
        (lambda x: 0**x, 2, 0, 0),
        (lambda x: (h := 3 * x) * h + h, 2, 42, 39),
        (lambda x: mg.stack([x, x, 2 * x]), 1, 4, 4),
        (lambda x: x * x.detach(), 3, 9, 3),
        (lambda x: mg.cross_entropy(x, 1), [1000, 0], 1000, [1, -1]),
        (lambda x: mg.cross_entropy(x, 1), [-1000, -1000], np.log(2), [0.5, -0.5]),
        (lambda x: mg.cross_entropy(x, 1), [-np.inf, 0, 0], np.log(2), [0, -0.5, 0.5]),
        (lambda x: mg.softmax(x) * [1, 2, 4], [-np.inf, 0, 0], 3, [0, -0.5, 0.5]),
        (lambda x: mg.log_softmax(x)[1], [-np.inf, 0, 0], -np.log(2), [0, 0.5, -0.5]),
        (mg.logsumexp, [1000, 1000, -np.inf], 1000 + np.log(2), [0.5, 0.5, 0]),
        (mg.sigmoid, [-1000, 0, 1000], 1.5, [0, 0.25, 0]),
        (mg.tanh, [-1000, 0, 1000], 0, [0, 1, 0]),
        (mg.elu, [-1000, 1000], 999, [0, 1]),
        (mg.gelu, [-1000, 1000], 1000, [0, 1]),
        (mg.layer_norm, [5, 5], 0, [0, 0]),
        (lambda x: x[:0], [1, 2], 0, [0, 0]),
        (lambda x: x[[]], [1, 2], 0, [0, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@fused_or_not
def test_value_and_gradient_of_the_sum(function, x, value, gradient, dtype, fusion):
    x = leaf(x, dtype)
    with fusion():
        total = function(x).sum()
    total.backward()
    assert_all_close([total, x.grad], [value, gradient], 1e-4)
    assert total.dtype == x.grad.dtype == dtype


def test_gradients_share_no_memory():
    a, b, c = leaf(1), leaf(2), leaf(0)
    ((a + b + c) * a).backward()
    assert [a.grad.item(), b.grad.item()] == [4, 1]
    b.grad *= 10
    assert [a.grad.item(), b.grad.item(), c.grad.item()] == [4, 10, 1]


def test_broadcasting_is_undone():
    a, b = leaf(np.ones((3, 1))), leaf(np.ones((1, 2)))
    (a * b).sum().backward()
    assert_all_close([a.grad, b.grad], [[[2], [2], [2]], [[3, 3]]])


def test_a_matrix_times_a_vector():
    A, v = leaf([[1, 2], [3, 4]]), leaf([5, 6])
    (A @ v).sum().backward()
    assert_all_close([A.grad, v.grad], [[[5, 6], [5, 6]], [4, 6]])


def test_a_second_backward_needs_the_graph_retained():
    x = leaf(1)
    y = (2 * x) * 3
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(mg.GraphError, match="retain_graph"):
        y.backward()
    assert x.grad.item() == 12


def test_a_backward_that_fails_adds_nothing():
    x = leaf(1)
    shared = 2 * x
    shared.backward()
    with pytest.raises(mg.GraphError, match="freed"):
        (shared + 5 * x).backward()
    assert x.grad.item() == 2


def step(x):
    x.grad = mg.ones(1, dtype=x.dtype)
    mg.optim.SGD([x], lr=1).step()


def load(x):
    module = mg.nn.Module()
    module.x = x
    module.load_state_dict({"x": [5.0]})


CHANGES = [
    lambda x: x.__setitem__(0, 5),
    lambda x: x.__isub__(1),
    lambda x: x.detach().__imul__(2),
    lambda x: x.reshape(1, 1).T[0].__setitem__(..., 5),
    step,
    load,
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: mg.broadcast_to(x, (2, 1)).T[0]])
def test_a_change_in_place_before_backward_is_refused(change, view):
    x, w = mg.nn.Parameter([2.0]), leaf(1)
    losses = [(view(x) ** 2).sum(), (view(x).detach() * w).sum()]
    with mg.no_grad():
        change(x)
    for loss in losses:
        with pytest.raises(mg.GraphError, match="changed in place"):
            loss.backward()
    (x * x).backward()  # a fresh pass is fine


def test_a_changed_output_is_refused_too():
    y = mg.exp(leaf([1.0]))
    y.detach()[...] = 0
    with pytest.raises(mg.GraphError, match="exp: its output"):
        y.backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: x[ids],
        lambda x, ids: x[:, ids],
        lambda x, ids: x * ids,
        lambda x, ids: mg.where(ids, x, 0),
        mg.embedding,
        mg.cross_entropy,
        lambda x, ids: mg.affine_cross_entropy(x, x, None, ids),
    ],
)
@fused_or_not
def test_changing_a_numpy_array_changes_no_gradient(function, fusion):
    source, ids = normal(3, 3), np.array([0, 1, 1])
    x = mg.tensor(source, requires_grad=True)
    with fusion():
        (expected,) = mg.gradients((function(x, ids.copy()) ** 2).sum(), [x])
        loss = (function(x, ids) ** 2).sum()
    source[...], ids[...], x.numpy()[...] = 0, 2, 0
    loss.backward()
    assert_close(x.grad, expected)


def test_assignment_is_never_cut_from_the_graph():
    x = leaf([1.0, 2.0])
    with pytest.raises(mg.GraphError, match="in place"):
        mg.zeros(2)[0] = x[0]
    with pytest.raises(mg.GraphError, match="no_grad"):
        x -= 1
    total = mg.zeros(())
    for part in x:
        total += part * part
    total.backward()
    assert_close(x.grad, [2, 4])


def test_two_losses_from_one_fused_op_add_their_gradients():
    x, W, layer = leaf(normal(2, 3, 2)), leaf(normal(4, 5)), mg.nn.LSTM(2, 4).astype(np.float64)
    h, inputs = layer(x)[0], [x, W, *layer.parameters()]
    first, second = (mg.affine_cross_entropy(h, W, None, np.full((2, 3), i)) for i in (0, 1))
    separate = zip(mg.gradients(first, inputs), mg.gradients(second, inputs), strict=True)
    (first + second).backward()
    assert_all_close([x.grad for x in inputs], [a + b for a, b in separate])


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("apply", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize("left", [2, np.float64(2), np.float32([2, 3]), np.array([2, 3]), [2.0, 3]])
def test_numpy_on_the_left_of_an_operator(apply, left):
    values = np.float32([2, 0.5])
    out = apply(left, leaf(values, np.float32))
    assert isinstance(out, mg.Tensor) and out.requires_grad == (apply in ARITHMETIC)
    assert out.dtype == (np.float32 if apply in ARITHMETIC else bool)
    assert_close(out * 1.0, apply(np.array(left), values) * 1.0, 1e-6)


def test_numpy_functions_differentiate_or_refuse():
    x = leaf([0.0, 0.0])
    (np.ones(2) @ np.tanh(x)).backward()
    assert_close(x.grad, [1, 1])
    for cut in (
        np.cbrt,
        np.linalg.svd,
        np.asarray,
        np.subtract.reduce,
        lambda x: np.ones(2).__iadd__(x),
        lambda x: mg.tensor([x[0], x[1]]),
        lambda x: mg.sum([x[0], x[1]]),
        lambda x: x * [x[0], x[1]],
    ):
        with pytest.raises(TypeError, match="cut this tensor from the graph"):
            cut(x)
    assert np.sum(x.detach() + 1) == 2


def test_integers_are_never_given_a_rounded_gradient():
    with pytest.raises(TypeError, match="int64"):
        mg.tensor(np.int64([1, 2]), requires_grad=True)
    x = mg.tensor([1, 2])
    with pytest.raises(TypeError, match="int64"):
        x.requires_grad = True
        (x * 0.5).sum().backward()


@pytest.mark.parametrize("bad", [3, -1])
@fused_or_not
def test_a_token_id_outside_the_table_is_refused(bad, fusion):
    table = leaf(np.ones((3, 3)))
    for ids in ([0, 1, bad], mg.tensor([0, 1, bad]), np.int8([0, 1, bad])):
        for use in (mg.embedding, mg.cross_entropy):
            with fusion(), pytest.raises(IndexError, match=f"between 0 and 2, but one is {bad}"):
                use(table, ids)
        with fusion(), pytest.raises(IndexError, match="between 0 and 2"):
            mg.affine_cross_entropy(table, table, None, ids)


def test_an_infinite_gradient_reaches_only_the_row_looked_up():
    table = leaf(np.ones((3, 1)))
    mg.embedding(table, [1]).backward([[np.inf]])
    assert table.grad.tolist() == [[0], [np.inf], [0]]


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("backward", [True, False])
def test_a_long_chain_needs_no_recursion_and_no_collector(no_collector, backward):
    y = x = mg.tensor(0.0, requires_grad=True, device="cpu")
    for _ in range(100_000):
        y = y + 1
    if backward:
        y.backward()
        assert x.grad.item() == 1
    gone = weakref.ref(x)
    del x, y
    assert gone() is None


def test_backward_frees_the_values_in_the_graph(no_collector):
    x = mg.tensor(normal(2, 3, 2), requires_grad=True, device="cpu")
    h = mg.tanh(x)
    loss, values = mg.nn.GRU(2, 3).to("cpu")(h)[0].sum(), weakref.ref(h.array)
    del h
    assert values() is not None
    loss.backward()
    assert values() is None


def test_no_grad_holds_in_its_own_thread_only():
    x, inside, done, seen = leaf(1), threading.Event(), threading.Event(), []

    def without_recording():
        with mg.no_grad():
            inside.set()
            done.wait(10)
            seen.append((x * 2).requires_grad)

    thread = threading.Thread(target=without_recording)
    thread.start()
    inside.wait(10)
    seen.append((x * 2).requires_grad)
    done.set()
    thread.join()
    assert seen == [True, False]


def test_recording_comes_back_after_no_grad_even_after_an_error():
    x = leaf(1)
    with pytest.raises(ZeroDivisionError), mg.no_grad():
        with mg.enable_grad():
            assert (x * 2).requires_grad
        _ = 1 / 0
    assert (x * 2).requires_grad
    assert not mg.no_grad()(lambda: x * 2)().requires_grad


def test_only_leaves_and_retained_tensors_keep_a_gradient():
    x = leaf(2)
    kept, dropped = (3 * x).retain_grad(), 5 * x
    (kept * kept + dropped).backward()
    assert (kept.grad.item(), dropped.grad, x.grad.item()) == (12, None, 41)


@pytest.mark.parametrize("low", [1.0, 2.0])
def test_clip_with_no_room_follows_its_upper_bound_alone(low):
    x, low, high = leaf([0.0, 1.0, 3.0]), leaf(low), leaf(1.0)
    mg.clip(x, low, high).sum().backward()
    assert (x.grad.tolist(), low.grad.item(), high.grad.item()) == ([0, 0, 0], 0, 3)


@pytest.mark.parametrize("mode", [nullcontext, mg.unfused])
def test_the_largest_of_some_integers_is_exact(mode):
    large = 2**24 + 1  # float32 would round it
    x = mg.tensor(np.array([-5, large, 3]).reshape(1, 3, 1))
    with mode():
        running, pooled = mg.running_max(x), mg.max_pool1d(x, 2, 1, "causal")
    assert running.numpy().ravel().tolist() == pooled.numpy().ravel().tolist() == [-5, large, large]


@pytest.mark.parametrize(
    "f", [mg.sigmoid, mg.prelu, mg.elu, mg.gelu, mg.softmax, mg.log_softmax, mg.logsumexp]
)
def test_unsigned_integers_do_not_wrap_round(f):
    pixels = np.array([0, 1, 2, 200], np.uint8)
    assert_close(f(mg.tensor(pixels)), f(mg.tensor(pixels.astype(float))), 1e-6)


def test_a_running_mean_counts_further_than_its_integers_can():
    assert_close(mg.running_mean(mg.ones(1, 300, 1, dtype=np.uint8)), np.ones((1, 300, 1)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64])
def test_targets_may_be_any_integers(dtype):
    loss = mg.cross_entropy(leaf([[1000, 0]]), np.array([1], dtype))
    assert loss.item() == 1000


def test_pytorchs_transpose_is_refused_where_it_would_do_nothing():
    x = leaf([[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="swapaxes"):
        x.transpose(0, 1)
    assert x.transpose(1, 0).tolist() == [[1, 3], [2, 4]]


def test_a_kernel_gets_masks_as_they_are_and_may_return_a_bare_gradient():
    hide = mg.fused(lambda x, mask: x * ~mask)
    hide.kernel(lambda x, mask: (x * ~mask, lambda grad: grad * ~mask))
    x = leaf([[1, 2], [3, 4]])
    hide(x, np.array([True, False])).backward([[5, 6], [7, 8]])
    assert x.grad.tolist() == [[0, 6], [0, 8]]
