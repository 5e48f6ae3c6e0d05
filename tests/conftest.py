"""`pytest --device cuda` runs the suite on a GPU, and `--device stand-in` on a strict imitation."""

import gc

import pytest

import minigrad as mg


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda", "stand-in"], default="cpu")


def pytest_configure(config):
    chosen = config.getoption("device")
    if chosen == "stand-in":
        from tests.gpu import standin

        standin.install()
    mg.set_device("cpu" if chosen == "cpu" else "cuda")


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """A recording that stops searches every object, which would include all of earlier tests'."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def device(request):
    """Every test starts on the device that was asked for, with the same random numbers."""
    name = "cpu" if request.config.getoption("device") == "cpu" else "cuda"
    mg.set_device(name)
    mg.seed(0)
    return name
