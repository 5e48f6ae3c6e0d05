"""Hold what we ask of CuPy against its real wheel, which needs no GPU to import."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from minigrad import backend
from minigrad.compiler import layouts
from minigrad.core import versions

pytestmark = pytest.mark.heavy


def python(program, **environment):
    root, environment = Path(__file__).parents[2], os.environ | environment
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def cupy(request):
    if request.config.getoption("device") == "stand-in":
        pytest.skip("needs the real CuPy")
    return pytest.importorskip("cupy")


def test_it_accepts_all_our_calls(cupy, tmp_path):
    if not shutil.which("g++") or not cupy.__version__.startswith("14."):
        pytest.skip("the mock needs g++, and is of CuPy 14's internals")
    result = python("import tests.gpu.on_the_mock", CUPY_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr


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
