"""Hold what we ask of CuPy against its real wheel, which needs no GPU to import."""

import functools
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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


def test_no_cupy_says_what_to_install():
    hidden = "import sys; sys.modules['cupy'] = None; import minigrad; minigrad.set_device('cuda')"
    assert 'DeviceError: the device "cuda" needs CuPy' in python(hidden).stderr


def test_no_gpu_says_so(cupy):
    result = python("import minigrad; minigrad.ones(1).to('cuda')", CUDA_VISIBLE_DEVICES="")
    assert "DeviceError: CuPy found no usable GPU" in result.stderr
