"""The checker catches every planted bug, and raises no alarm over correct ops.

benchmarks/gradcheck.py runs every sample and 10,000 trials; here, every derivative and 300.
"""

import pytest

import minigrad as mg
from benchmarks.gradcheck import WAYS, Bug, derivatives, ours, trial
from minigrad.core.tensors import OPS

CAUSES = {"sign": "the sign is flipped", "1% scale": "off by a factor of 1.01", "one element": None}
FLAT = ("step", "sign", "floor", "rint", "floor_divide")
NOT_ZERO = [
    name
    for name, op in OPS.items()
    if (op.joint_vjp or op.vjps or hasattr(op, "kernel")) and name not in FLAT
]


@pytest.mark.parametrize("name", NOT_ZERO)
def test_each_corrupted_derivative_is_caught_and_blamed(name):
    samples = [sample for sample in mg.SAMPLES.values() if sample.op == name]
    first_with = {i: sample for sample in reversed(samples) for i in derivatives(sample)}
    assert first_with and first_with.keys() >= OPS[name].vjps.keys()
    for bug in [Bug(sample, i, way) for i, sample in first_with.items() for way in WAYS]:
        with bug.planted():
            report = ours(bug.sample.function, bug.sample.inputs())
        assert bug.is_blamed_by(report), (bug, report)
        alone = bug.way == "one element" and name in ("max", "min")  # it may be the only one not 0
        assert report.cause == CAUSES[bug.way] or (alone and report.cause == CAUSES["1% scale"])


def test_a_corrupted_kernel_is_blamed_within_a_model():
    layer, x = mg.nn.GRU(2, 3, layers=2), mg.randn(2, 3, 2)
    bug = Bug(mg.SAMPLES["gru"], 3, "1% scale")
    with bug.planted():
        assert bug.is_blamed_by(mg.gradcheck(layer, x, elements=0, raise_on_failure=False))
        with mg.unfused():
            assert mg.gradcheck(layer, x, elements=0)


@pytest.mark.parametrize("start", range(0, 300, 100))
def test_correct_ops_raise_no_alarm_at_any_scale(start):
    for sample, inputs in map(trial, range(start, start + 100)):
        assert mg.gradcheck(sample.function, *inputs)
