"""Hold what we ask of CuPy against its real wheel, which needs no GPU to import."""

import functools
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from minigrad import backend
from minigrad.compiler import layouts
from minigrad.core import versions

EXERCISE = """
import json
import numpy as np
from tests.gpu import standin
standin.install()
import minigrad as mg
from minigrad.check.samples import SAMPLES

mg.set_device("cuda")
for dtype in (np.float32, np.float64):
    for sample in SAMPLES.values():
        inputs = [mg.tensor(x, requires_grad=True) for x in sample.inputs(dtype=dtype)]
        for create_graph in (False, True):
            mg.gradients(sample.function(*inputs).sum(), inputs, create_graph=create_graph)
    for method in (mg.optim.SGD, mg.optim.Adam, mg.optim.AdamW, mg.optim.Adadelta):
        w = mg.ones(3, dtype=dtype, requires_grad=True)
        w.sum().backward()
        method([w], weight_decay=0.1).step(max_norm=1.0)
print(json.dumps(sorted(standin.used)))
"""


def python(program, **environment):
    root, environment = Path(__file__).parents[2], os.environ | environment
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def cupy(request):
    if request.config.getoption("device") == "stand-in":
        pytest.skip("needs the real CuPy")
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def asked(cupy):
    result = python(EXERCISE)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_every_name_and_keyword_exists(cupy, asked):
    assert len(asked) > 40
    for name, keywords in asked:
        function = functools.reduce(getattr, name.split("."), cupy)
        if isinstance(function, cupy.ufunc):
            accepted = {"out", "dtype", "casting"}
        elif inspect.isfunction(function):
            parameters = inspect.signature(function).parameters
            accepted = {*parameters, *(keywords if "kwargs" in parameters else ())}
        else:  # compiled: its docstring opens with its signature
            accepted = set(re.findall(r"\w+", (function.__doc__ or "").strip().partition("\n")[0]))
        assert set(keywords) <= accepted, name


def test_its_arrays_behave_as_the_compiler_takes_them_to(cupy):
    """Views need no driver, if the memory is only said to be there."""
    memory = cupy.cuda.UnownedMemory(1 << 20, 4000, None, 0)
    x = cupy.ndarray((10, 100), "f", cupy.cuda.MemoryPointer(memory, 0))
    with mock.patch.multiple(backend, cupy=lambda: cupy, _gpu_arrays={cupy.ndarray}):
        view = layouts.strided(x, layouts.Layout((10, 50), 99, (100, -2)))
        assert (view.strides, view.data.ptr) == (x[:, ::-2].strides, x[:, ::-2].data.ptr)
        assert (layouts.span(view).size, layouts.span(view).data.ptr) == (999, x.data.ptr + 4)
        assert versions.block(view) == versions.block(x[3]) == versions.block(x)
    for size in (0, 8):  # as the host's arrays lie in their box
        assert x.view("u1")[0, 16 : 16 + size].view("i8").reshape((size // 8, 1)).shape[1] == 1


@pytest.mark.parametrize(
    ("card", "cuda", "works"), [(70, 13, False), (61, 12, True), (75, 13, True)]
)
def test_an_old_card_is_told_which_extra_it_needs(card, cuda, works):
    result = python(f"""
from tests.gpu import standin
standin.install({card}, {cuda})
import minigrad
minigrad.set_device("cuda")""")
    assert (not result.stderr) if works else ("V100" in result.stderr and "cuda12" in result.stderr)


def test_no_cupy_says_what_to_install():
    hidden = "import sys; sys.modules['cupy'] = None; import minigrad; minigrad.set_device('cuda')"
    assert 'DeviceError: the device "cuda" needs CuPy' in python(hidden).stderr


def test_no_gpu_says_so(cupy):
    result = python("import minigrad; minigrad.ones(1).to('cuda')", CUDA_VISIBLE_DEVICES="")
    assert "DeviceError: CuPy found no usable GPU" in result.stderr
