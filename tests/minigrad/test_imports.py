"""Imports run one way, and importing the engine loads NumPy alone."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad

ROOT = Path(minigrad.__file__).parent.parent
# A module may import from its own layer and from those before it.
LAYERS = [
    ["minigrad.backend", "minigrad.cores", "minigrad.text"],
    ["minigrad.core"],
    ["minigrad.ops", "minigrad.files"],
    ["minigrad.derivatives", "minigrad.numpy_api"],
    ["minigrad.nn", "minigrad.optim"],
    ["minigrad.check", "minigrad.habits", "minigrad.compiler", "minigrad.viz"],
    ["minigrad"],
    ["lm.errors", "lm.options", "lm.tables", "lm.display"],
    ["lm.text"],
    ["lm.inference", "lm.outputs"],
    ["lm.models.base"],
    ["lm.models"],
    ["lm.loading"],
    ["lm.comparison", "lm.gradcheck", "lm.training"],
    ["lm.training.tuning", "lm.plots"],
    ["lm.demos", "lm.course"],
    ["lm"],
    ["lm.cli", "lm.__main__"],
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("minigrad", "lm")
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module):
    """Every module that this one imports, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in FILES else node.module for name in names}
    return found


@pytest.fixture(scope="module")
def imports():
    return {module: imports_of(module) for module in FILES}


def layer(module):
    while not (found := [i for i, names in enumerate(LAYERS) if module in names]):
        module = module.rpartition(".")[0]
    return found[0]


def test_no_module_imports_from_a_later_layer(imports):
    pairs = [(module, other) for module in FILES for other in imports[module] & FILES.keys()]
    assert [(module, other) for module, other in pairs if layer(other) > layer(module)] == []


def test_there_is_no_cycle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) >= len(FILES)


def test_lm_uses_only_minigrads_public_names(imports):
    used = {name for module in FILES if module.startswith("lm") for name in imports[module]}
    assert {name for name in used if name.startswith("minigrad")} == {"minigrad"}


def test_only_the_backend_knows_cupy_and_nothing_imports_a_peer(imports):
    for module, imported in imports.items():
        packages = {name.partition(".")[0] for name in imported}
        assert not packages & {"torch", "jax", "autograd", "nltk", "kenlm"}, module
        assert module.startswith("minigrad.backend") or not packages & {"cupy", "cupyx"}, module


LOADED = """
import sys, numpy.random
before = set(sys.modules)
from {} import *
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""


@pytest.mark.parametrize("package", ["minigrad", "lm"])
def test_importing_loads_numpy_alone(package):
    loaded = subprocess.check_output([sys.executable, "-c", LOADED.format(package)], text=True)
    pythons_own = {"_missing_stdlib_info"}  # from 3.15, and not in sys.stdlib_module_names
    assert set(loaded.split()) - pythons_own - {"numpy"} == {"minigrad", package}
