"""minigrad: reverse-mode automatic differentiation on NumPy or CuPy, small enough to read."""

import importlib
from typing import TYPE_CHECKING, Any

from minigrad import nn, optim
from minigrad.backend import DeviceError, get_device, set_device, synchronize
from minigrad.core.arithmetic import log, matmul
from minigrad.core.creation import (
    get_rng_state,
    ones,
    rand,
    randn,
    seed,
    set_rng_state,
    shapes_only,
    tensor,
    zeros,
)
from minigrad.core.derivatives import grad, gradients, hessian, hvp, jacobian, jvp
from minigrad.core.fusion import fused
from minigrad.core.graph import GraphError, enable_grad, no_grad, observe, unfused
from minigrad.core.operation import op
from minigrad.core.structure import broadcast_to, reshape, transpose
from minigrad.core.tensors import Tensor
from minigrad.files import load, replacing, save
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
from minigrad.ops.elementwise import abs, clip, cos, exp, maximum, minimum, sin, sqrt, where
from minigrad.ops.fused.convolution import conv1d
from minigrad.ops.fused.losses import affine_cross_entropy, cross_entropy
from minigrad.ops.fused.normalisation import layer_norm
from minigrad.ops.fused.pooling import avg_pool1d, cummax, max_pool1d, running_max, running_mean
from minigrad.ops.fused.recurrent import gru, lstm, rnn
from minigrad.ops.layers import affine, dropout, embedding
from minigrad.ops.reductions import argmax, cumsum, logsumexp, max, mean, min, sum
from minigrad.ops.shapes import concatenate, flip, pad, split, stack
from minigrad.replay import Replay
from minigrad.text import jsonable

if TYPE_CHECKING:
    from minigrad.check.anomaly import AnomalyError, detect_anomaly
    from minigrad.check.blame import gradcheck
    from minigrad.check.handwritten import check_backward
    from minigrad.check.profiling import profile
    from minigrad.check.report import GradcheckError, Report
    from minigrad.check.samples import SAMPLES
    from minigrad.viz import draw, explain

__version__ = "0.1.0"

# The tools load on first use. Each module is listed with the names that it gives.
_TOOLS = {
    "check.anomaly": ("AnomalyError", "detect_anomaly"),
    "check.blame": ("gradcheck",),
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
    raise AttributeError(f"module 'minigrad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *(name for names in _TOOLS.values() for name in names)])
