"""minigrad: reverse-mode automatic differentiation on NumPy or CuPy, small enough to read."""

import importlib
from typing import TYPE_CHECKING, Any

from minigrad import habits, nn, numpy_api, optim
from minigrad.backend import DeviceError, choose_gpu, get_device, set_device, synchronize
from minigrad.compiler import compile
from minigrad.core.creation import arange, ones, rand, randn, tensor, zeros
from minigrad.core.fusion import fused
from minigrad.core.graph import GraphError
from minigrad.core.modes import enable_grad, no_grad, observe, unfused
from minigrad.core.operation import op
from minigrad.core.random import get_rng_state, seed, set_rng_state
from minigrad.core.sizing import shapes_only
from minigrad.core.tensors import Tensor
from minigrad.core.traits import Traits
from minigrad.cores import get_num_cores, get_num_threads, set_num_threads
from minigrad.derivatives import grad, gradients, hessian, hvp, jacobian, jvp
from minigrad.files import load, replacing, save, scratch_files
from minigrad.ops.activations import (
    elu,
    gelu,
    log_softmax,
    maxout,
    prelu,
    relu,
    sigmoid,
    softmax,
    step,
    tanh,
)
from minigrad.ops.arithmetic import log, matmul
from minigrad.ops.attention import attention
from minigrad.ops.convolution import conv1d
from minigrad.ops.elementwise import abs, clip, cos, exp, maximum, minimum, sin, sqrt, where
from minigrad.ops.indexing import embedding, sparse_matvec
from minigrad.ops.layers import affine, dropout, layer_norm
from minigrad.ops.logarithms import logsigmoid, softplus
from minigrad.ops.losses import (
    affine_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
)
from minigrad.ops.pooling import avg_pool1d, max_pool1d, running_max, running_mean
from minigrad.ops.recurrent import gru, gru_cell, lstm, lstm_cell, rnn, rnn_cell
from minigrad.ops.reductions import argmax, cummax, cumsum, logsumexp, max, mean, min, sum
from minigrad.ops.shapes import (
    broadcast_to,
    concatenate,
    flip,
    pad,
    reshape,
    split,
    stack,
    transpose,
)
from minigrad.text import jsonable

if TYPE_CHECKING:
    from minigrad.check.anomaly import AnomalyError, detect_anomaly
    from minigrad.check.functions import gradcheck
    from minigrad.check.handwritten import check_backward
    from minigrad.check.profiling import profile
    from minigrad.check.report import GradcheckError, Report
    from minigrad.check.samples import SAMPLES
    from minigrad.viz import draw, explain

__version__ = "0.1.0"

habits.install(globals())

# The tools load on first use. Each module is listed with the names that it gives.
_TOOLS = {
    "check.anomaly": ("AnomalyError", "detect_anomaly"),
    "check.functions": ("gradcheck",),
    "check.handwritten": ("check_backward",),
    "check.profiling": ("profile",),
    "check.report": ("GradcheckError", "Report"),
    "check.samples": ("SAMPLES",),
    "viz": ("draw", "explain"),
}


def __getattr__(name: str) -> Any:
    for module, names in _TOOLS.items():
        if name in names:
            return getattr(importlib.import_module(f"minigrad.{module}"), name)
    ours = habits.OF_MINIGRAD.get(name) or habits.elsewhere(name)
    raise habits.missing("module 'minigrad'", name, ours)


def __dir__() -> list[str]:
    return sorted([*globals(), *(name for names in _TOOLS.values() for name in names)])
