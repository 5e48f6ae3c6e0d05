"""A job that is too large is refused, in a container too."""

import pytest

from lm.errors import UserError
from lm.models.base import memory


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
