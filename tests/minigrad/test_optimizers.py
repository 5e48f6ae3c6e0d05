"""The optimizers against PyTorch's, step for step, and their saved state."""

import copy

import numpy as np
import pytest

import minigrad as mg
from tests.minigrad.helpers import assert_all_close, assert_close, leaf, normal

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.1}),
    ("Adam", {"betas": (0.0, 0.0)}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.5, "eps": 0.01, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.6, "eps": 0.01, "weight_decay": 0.1}),
]
# Small parameters are updated as one vector, large ones alone, and the largest in blocks.
SHAPES = [(), (3,), (2, 3), (4,), (1, 2), (100, 90), (70_001,)]
every_optimizer = pytest.mark.parametrize("name, settings", SETTINGS)


def start(shapes=SHAPES, dtype=np.float64):
    return [leaf(normal(*shape), dtype) for shape in shapes]


def gradient(p, step):
    """Transposed in memory, and now and then missing, so that the step counts drift apart."""
    if (p.shape, step) in [((3,), 1), ((2, 3), 3), ((), 0), ((100, 90), 2)]:
        return None
    return normal(*p.shape[::-1], seed=step + 1).T


def take_steps(optimizer, steps, max_norm=None):
    for step in steps:
        for p in optimizer.parameters:
            g = gradient(p, step)
            p.grad = None if g is None else mg.tensor(g.T, dtype=p.dtype).T
        optimizer.step(max_norm)


@every_optimizer
@pytest.mark.parametrize(
    "dtype, max_norm, tolerance",
    [(np.float64, None, 1e-11), (np.float64, 20, 1e-11), (np.float32, 20, 1e-5)],
)
def test_steps_match_pytorch(name, settings, dtype, max_norm, tolerance):
    torch = pytest.importorskip("torch")
    ours = start(dtype=dtype)
    theirs = [torch.tensor(p.numpy(), requires_grad=True) for p in ours]
    optimizer = getattr(mg.optim, name)(ours, no_decay=[ours[4]], **settings)
    groups = [{"params": theirs[:4] + theirs[5:]}, {"params": [theirs[4]], "weight_decay": 0}]
    peer = getattr(torch.optim, name)(groups, **settings)
    for step in range(6):
        take_steps(optimizer, [step], max_norm)
        for p in theirs:
            g = gradient(p, step)
            p.grad = None if g is None else torch.tensor(g, dtype=p.dtype)
        if max_norm:
            torch.nn.utils.clip_grad_norm_(theirs, max_norm)
        peer.step()
        assert_all_close(ours, theirs, tolerance)
        optimizer.lr *= 0.8
        for group in peer.param_groups:
            group["lr"] *= 0.8
    assert {p.dtype for p in ours} == {np.dtype(dtype)}


@every_optimizer
def test_a_run_resumed_from_a_file_is_identical(name, settings, tmp_path):
    whole, resumed = start(SHAPES[:6]), start(SHAPES[:6])
    take_steps(getattr(mg.optim, name)(whole, **settings), range(6))
    first, second = (getattr(mg.optim, name)(resumed, **settings) for _ in range(2))
    take_steps(first, range(3))
    mg.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(mg.load(tmp_path / "state"))
    take_steps(second, range(3, 6))
    assert_all_close(resumed, whole, 0)


def test_a_saved_state_is_a_copy_that_can_be_gone_back_to():
    weights = start(SHAPES[:5])
    optimizer = mg.optim.Adam(weights, lr=0.1)
    take_steps(optimizer, [4, 5])
    state, values, ends = optimizer.state_dict(), [p.numpy() for p in weights], []
    for _ in range(3):
        take_steps(optimizer, [6, 7])
        ends.append([p.numpy() for p in weights])
        optimizer.load_state_dict(state)
        with mg.no_grad():
            for p, value in zip(weights, values, strict=True):
                p[...] = value
    assert_all_close(ends[1] + ends[2], ends[0] * 2, 0)


def test_the_state_of_other_parameters_is_refused():
    state = mg.optim.Adam(start([(2,)])).state_dict()
    with pytest.raises(ValueError, match=r"0.m has shape \(2,\), not \(3,\)"):
        mg.optim.Adam(start([(3,)])).load_state_dict(state)


def test_the_state_follows_parameters_whose_arrays_are_replaced():
    def run(dtypes):
        mg.seed(0)
        model = mg.nn.Sequential(*[mg.nn.Linear(3, 3) for _ in range(2)])
        optimizer = mg.optim.Adam(model.parameters(), lr=0.1, weight_decay=0.1)
        for step, dtype in enumerate(dtypes):
            if dtype:
                model.astype(dtype)
            take_steps(optimizer, [step + 10])
        return model.parameters()

    dtypes = [np.float32] * 20 + [np.float64, np.float32, np.float64]
    assert_all_close(run(dtypes), run([None] * len(dtypes)), 1e-4)


@every_optimizer
def test_a_step_leaves_the_gradients_as_they_were(name, settings):
    weights = start(SHAPES[:6])
    take_steps(getattr(mg.optim, name)(weights, **settings), [4, 5], max_norm=1)
    assert_all_close([p.grad for p in weights], [gradient(p, 5) for p in weights], 0)


def test_a_tied_parameter_is_updated_and_clipped_once():
    w = leaf([1.0])
    optimizer = mg.optim.SGD([w, w], lr=0.1)
    (w * 3).backward()
    assert mg.optim.clip_grad_norm([w, w], 10).item() == pytest.approx(3)
    optimizer.step()
    assert_close(w, [0.7])
    optimizer.zero_grad()
    optimizer.step()
    assert_close(w, [0.7])


@pytest.mark.parametrize("size", [1, 1e25])  # the squares of the larger overflow float32
def test_clipping_scales_all_gradients_together(size):
    a, b, unused = start([(1,), (), (2,)], np.float32)
    (3 * size * a + 4 * size * b).backward()
    assert mg.optim.clip_grad_norm([a, b, unused], 0.5).item() == pytest.approx(5 * size)
    assert_all_close([a.grad, b.grad], [[0.3], 0.4], 1e-5)
    assert a.grad.dtype == b.grad.dtype == np.float32 and unused.grad is None


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda w: mg.optim.SGD([]), "no parameters"),
        (lambda w: mg.optim.SGD(w), "list of parameters"),
        (lambda w: mg.optim.SGD([w * 2]), "only leaf"),
        (lambda w: mg.optim.SGD([w], lr=-1), "lr must be at least 0"),
        (lambda w: mg.optim.SGD([w], lr=float("nan")), "lr must be at least 0"),
        (lambda w: mg.optim.Adam([w], betas=(0.9, 1)), "beta2 must be"),
        (lambda w: mg.optim.Adam([w], momentum=0.9), "momentum"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(leaf([1.0]))


def test_a_copied_optimizer_goes_on_as_the_original_does():
    def step(optimizer):
        (optimizer.parameters[0] ** 2).sum().backward()
        optimizer.step()

    original = mg.optim.Adam([leaf(normal(3))])
    step(original)
    copied = copy.deepcopy(original)
    step(original)
    step(copied)
    assert_all_close(copied.state_dict().values(), original.state_dict().values())
