"""What an install asks for on each platform, and what the lowest versions must be able to do."""

from pathlib import Path

import numpy as np
import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging import tags

import minigrad as mg


@pytest.mark.parametrize(
    ("platforms", "has_wheels"),
    [
        (
            [
                "manylinux_2_36_x86_64",
                "manylinux_2_28_x86_64",
                "manylinux_2_27_x86_64",
                "linux_x86_64",
            ],
            True,
        ),
        (["macosx_14_0_arm64", "macosx_11_0_arm64"], True),
        (["win_amd64"], True),
        (["musllinux_1_2_x86_64", "linux_x86_64"], False),
        (["win_arm64"], False),
    ],
)
def test_pygraphviz_and_llvmlite_are_asked_for_only_where_they_have_wheels(
    monkeypatch, platforms, has_wheels
):
    monkeypatch.setattr(tags, "platform_tags", lambda: platforms)
    project = ProjectMetadata(str(Path(__file__).parent.parent), PluginManager())
    names = {requirement.name for requirement in project.core.dependencies_complex.values()}
    assert "numpy" in names and ("pygraphviz" in names) == ("llvmlite" in names) == has_wheels


def test_a_header_too_large_to_read_is_never_written(tmp_path):
    with pytest.raises(Exception, match="too large"):
        mg.save({"x" * 100_000_001: np.ones(1)}, tmp_path / "large.safetensors")
    assert not list(tmp_path.iterdir())
