"""A job that is too large is refused, in a container too; and checkpoints need little memory."""

import gc
import tracemalloc

import pytest

import lm
from lm.errors import UserError
from lm.models.base import memory
from lm.training import Interrupted
from lm.training.callbacks.checkpoints import Checkpoints
from tests.lm.test_training import LINES, stopping


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/", {"memory.max": "500000000"}),
        ("0::/job/step", {"job/memory.max": "500000000", "job/step/memory.max": "max"}),
        ("1:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "500000000"}),
    ],
    ids=["a container", "a batch job", "a container with cgroup v1"],
)
def test_the_limit_of_a_control_group_counts(own, limits, tmp_path, monkeypatch):
    for name, content in (limits | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    memory.check_memory(4e8, "it", "")
    with pytest.raises(UserError, match=r"0\.6 GB .* limited to 0\.5 GB"):
        memory.check_memory(6e8, "it", "")


def test_saving_copies_only_the_weights_and_resuming_keeps_no_copy(tmp_path, monkeypatch, device):
    if device != "cpu":
        pytest.skip("all that is on a GPU has to be copied")
    held, added, save = [], [], Checkpoints.save_unfinished

    def measured(self, *args, **keywords):
        gc.collect()  # the earlier run
        tracemalloc.reset_peak()
        held.append(tracemalloc.get_traced_memory()[0])
        save(self, *args, **keywords)
        added.append(tracemalloc.get_traced_memory()[1] - held[-1])

    monkeypatch.setattr(Checkpoints, "save_unfinished", measured)
    options = {"dim": 4, "hidden": 1000, "layers": 2, "batch": 1, "steps": 9, "compile": False}
    options |= {"output": tmp_path / "m", "resume": True, "trainer": stopping(1)}
    tracemalloc.start()
    try:
        for _ in range(2):
            with pytest.raises(Interrupted):
                lm.train("feedforward", LINES[:5], **options)
    finally:
        tracemalloc.stop()
    weights = 4 * lm.load(tmp_path / "m").parameter_count
    assert max(added) < 2 * weights
    assert held[-1] < held[0] + weights
