"""The table of sample inputs covers every op."""

import pytest

import minigrad as mg
from minigrad.check.samples import SAMPLES
from minigrad.core.tensors import OPS

WITH_DERIVATIVES = [
    name for name, op in OPS.items() if op.joint_vjp or op.vjps or hasattr(op, "kernel")
]


@pytest.mark.parametrize("name", WITH_DERIVATIVES)
def test_a_sample_runs_the_backward_pass_of(name):
    events = []
    with mg.observe(events.append):
        for sample in (sample for sample in SAMPLES.values() if sample.op == name):
            out = sample.function(*[mg.tensor(x, requires_grad=True) for x in sample.inputs()])
            out.backward(mg.ones(out.shape))
    assert any(event.phase == "backward" and event.op is OPS[name] for event in events)


def test_inputs_follow_the_seed_and_the_scale():
    sample = SAMPLES["divide"]
    (a, b), (same, _), (large, _) = sample.inputs(1), sample.inputs(1), sample.inputs(1, scale=100)
    assert (a == same).all() and (large == a * 100).all() and (b > 0).all()
    assert (sample.inputs(2)[0] != a).all()
