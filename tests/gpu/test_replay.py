"""A replayed step must be the step that Python would have run."""

import gc

import numpy as np
import pytest

import minigrad as mg


@pytest.fixture(autouse=True)
def _needs_gpu(device):
    if device == "cpu":
        pytest.skip("run with --device cuda or --device stand-in")


def lookup(choose=lambda ids: ids):
    table, calls = mg.nn.Parameter(np.arange(5.0)[:, None]), []

    def both_passes(ids, carried):
        calls.append(ids)
        table.grad = None
        total = (mg.embedding(table, choose(ids)) * carried).sum()
        total.backward()
        return [total]

    return table, calls, mg.Replay(both_passes, [table], 5)


def test_a_replay_reads_new_ids_tensors_and_weights():
    table, calls, step = lookup()
    results = []
    for i in range(5):
        results += step(np.array([i, 4]), mg.tensor(i + 1.0))
        assert table.grad.numpy()[i] == (i + 1) * (1 + (i == 4))
        with mg.no_grad():
            table += 1
        gc.collect()
    assert [total.item() for total in results] == [(3 * i + 4) * (i + 1) for i in range(5)]
    assert len(calls) == 3
    with pytest.raises(IndexError, match="between 0 and 4"):
        step(np.array([0, 5]), mg.tensor(1.0))


def test_ids_worked_out_on_the_host_are_never_replayed():
    _, _, step = lookup(lambda ids: 4 - ids)
    assert [step(np.array([i]), mg.tensor(1.0))[0].item() for i in range(5)] == [4, 3, 2, 1, 0]


def test_an_observer_sees_every_op():
    _, _, step = lookup()
    seen = []
    with mg.observe(lambda event: seen.append(event.op.name)):
        for _ in range(5):
            step(np.array([1]), mg.tensor(1.0))
    assert seen.count("embedding") == 10
