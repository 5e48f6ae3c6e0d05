"""PyTorch's habits that we don't share. Each gets a message that gives our spelling.

The engine knows nothing of them: `install` adds these messages to its classes from outside.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from minigrad import nn
from minigrad.core import operands
from minigrad.core.creation import tensor
from minigrad.core.tensors import NUMPY, OPS, Tensor
from minigrad.nn.layers import Layer

IN_PLACE = "`with mg.no_grad(): x[...] = values`, or `x -= step` there"
KEYWORDS = {
    "dim": "axis=",
    "dims": "axis=",
    "keepdim": "keepdims=",
    "unbiased": "ddof=1 for the unbiased estimate",
    "correction": "ddof=",
    "start_dim": "start=",
    "end_dim": "end=",
    "in_features": "n_in=",
    "in_channels": "n_in=",
    "input_size": "n_in=",
    "out_features": "n_out=",
    "out_channels": "n_out=",
    "hidden_size": "hidden=",
    "num_layers": "layers=",
    "kernel_size": "width=",
    "num_embeddings": "size=",
    "num_features": "size=",
    "embedding_dim": "dim=",
    "batch_first": "no such option, since sequences are always (batch, time, channels)",
    "attn_mask": "mask=",
    "is_causal": "causal=",
}
OF_TENSORS = {
    "view": "x.reshape(...)",
    "view_as": "x.reshape(other.shape)",
    "permute": "x.transpose(...)",
    "t": "x.T",
    "mT": "x.swapaxes(-1, -2)",
    "contiguous": "x itself",
    "expand": "mg.broadcast_to(x, shape)",
    "expand_as": "mg.broadcast_to(x, other.shape)",
    "repeat": "np.tile(x, reps) for PyTorch's repeat, or np.repeat(x, repeats, axis) for NumPy's",
    "repeat_interleave": "np.repeat(x, repeats, axis)",
    "gather": "np.take_along_axis(x, indices, axis)",
    "index_select": "np.take(x, indices, axis)",
    "chunk": "mg.split(x, pieces, axis)",
    "split": "mg.split(x, pieces, axis), which takes the number of pieces and not their size",
    "unbind": "list(x), or list(np.moveaxis(x, axis, 0))",
    "topk": "np.argsort(-x)[..., :k], and np.take_along_axis for the values",
    "values": "x itself, since max and min give the values alone",
    "indices": "x.argmax(axis), since max and min give the values alone",
    "norm": "np.linalg.norm(x)",
    "dim": "x.ndim",
    "numel": "x.size",
    "nelement": "x.size",
    "clone": "x.copy()",
    "clamp": "x.clip(min, max)",
    "pow": "x ** p",
    "eq": "x == y",
    "ne": "x != y",
    "float": 'x.astype("float32")',
    "double": 'x.astype("float64")',
    "long": 'x.astype("int64")',
    "int": 'x.astype("int32")',
    "bool": "x != 0",
    "type_as": "x.astype(other.dtype)",
    "cpu": 'x.to("cpu"); x.numpy() works on any device',
    "cuda": 'x.to("cuda")',
    "data": f"x.detach() to read it, and {IN_PLACE} to change it",
    "grad_fn": "x.node",
    "is_leaf": "x.node is None",
    "requires_grad_": "x.requires_grad = True",
    "masked_fill_": "x = x.masked_fill(mask, value)",
    "register_hook": "x.retain_grad(), or mg.observe",
    "new_zeros": "np.zeros_like(x, shape=shape)",
    **dict.fromkeys(["mm", "bmm", "matmul"], "x @ y"),
    **dict.fromkeys(["normal_", "uniform_"], "mg.nn.init.normal(x) or mg.nn.init.uniform(x, a, b)"),
    **dict.fromkeys(["copy_", "fill_", "zero_", "add_", "sub_", "mul_", "div_"], IN_PLACE),
}
OF_MODULES = {
    "register_buffer": "self.name = mg.nn.Buffer(values)",
    "register_parameter": "self.name = mg.nn.Parameter(values)",
    "add_module": "self.name = module",
    "requires_grad_": "module.freeze() or module.unfreeze()",
    "cpu": 'module.to("cpu")',
    "cuda": 'module.to("cuda")',
    "float": 'module.astype("float32")',
    "double": 'module.astype("float64")',
    **dict.fromkeys(["apply", "modules", "children"], "a loop over module.named_modules()"),
}
OF_MINIGRAD = {
    "cat": "mg.concatenate",
    "clamp": "mg.clip",
    "manual_seed": "mg.seed",
    "inference_mode": "mg.no_grad",
    "autograd": "mg.gradients, mg.grad or mg.op",
    "unsqueeze": "x.unsqueeze(axis)",
    "flatten": "x.flatten(start)",
    "masked_fill": "x.masked_fill(mask, value)",
    "scaled_dot_product_attention": "mg.attention",
    "binary_cross_entropy": "mg.binary_cross_entropy_with_logits, on the logits",
    "leaky_relu": "mg.prelu(x, 0.01)",
    "linear": "mg.affine(x, W, b), where W is (in, out)",
    "one_hot": "mg.tensor(ids)[..., None] == mg.arange(V)",
    **{name: OF_TENSORS[name] for name in ("gather", "topk", "norm", "mm", "bmm")},
    **dict.fromkeys(["from_numpy", "as_tensor", "FloatTensor", "LongTensor"], "mg.tensor(data)"),
    **{name: f"np.{name}" for name in ("float32", "float64", "int64", "eye", "full", "linspace")},
    "long": "np.int64",
}
OF_NN = {
    "ModuleList": "a list",
    "ParameterList": "a list",
    "ModuleDict": "a dict",
    "BatchNorm1d": "mg.nn.BatchNorm, with the channels last",
    "MultiheadAttention": "mg.attention, between Linear layers",
    "CrossEntropyLoss": "mg.cross_entropy",
    "NLLLoss": "mg.cross_entropy",
    "BCEWithLogitsLoss": "mg.binary_cross_entropy_with_logits",
    "MSELoss": "((y - targets) ** 2).mean()",
    "MaxPool1d": "mg.max_pool1d",
    "functional": "mg itself, as in mg.softmax",
    "utils": "mg.optim.clip_grad_norm to clip, and layer(x, lengths=lengths) for padding",
    **{name: f"mg.{name.lower()}" for name in ("ReLU", "Tanh", "Sigmoid", "GELU", "Softmax")},
}


def missing(owner: str, name: str, ours: str | None) -> AttributeError:
    return AttributeError(f"{owner} has no attribute {name!r}" + (f". Use {ours}" if ours else ""))


def elsewhere(name: str) -> str | None:
    """Our spelling of what someone looked for as mg.name or x.name."""
    function = vars(np).get(name)
    return f"np.{name}, which takes tensors" if callable(function) and function in NUMPY else None


def _tensor_attribute(self: Tensor, name: str) -> NoReturn:
    ours = OF_TENSORS.get(name) or elsewhere(name) or (f"mg.{name}" if name in OPS else None)
    raise missing(f"{type(self).__name__!r} object", name, ours)


def _module_attribute(self: nn.Module, name: str) -> Any:
    ours = OF_MODULES.get(name)
    if isinstance(self, Layer) and self.uses and name.startswith(("weight", "bias")):
        ours = f"{' and '.join(self.uses)}; a matrix is (in, out), the transpose of PyTorch's"
    if ours is None:
        return object.__getattribute__(self, name)  # its own error, which may be a property's
    raise missing(f"{type(self).__name__!r} object", name, ours)


def _nn_attribute(name: str) -> NoReturn:
    raise missing("module 'minigrad.nn'", name, OF_NN.get(name))


def _init_attribute(name: str) -> NoReturn:
    plain = name.removesuffix("_")
    ours = f"mg.nn.init.{plain}" if plain in vars(nn.init) else None
    ours = "mg.nn.init.constant(w, value)" if plain in ("zeros", "ones") else ours
    raise missing("module 'minigrad.nn.init'", name, ours)


def _advised(error: Exception) -> Exception:
    """The same error, with our spelling if it is about one of PyTorch's keywords."""
    found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    if found and found[1] in KEYWORDS:
        error.args = (f"{str(error)[: found.end()]}. Use {KEYWORDS[found[1]]}",)
    return error


def advising(function: Callable) -> Callable:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            _advised(error)
            raise

    return call


class Size(int):
    """The number of elements, which PyTorch's users call. In all else it is a plain int."""

    __class__ = property(lambda self: int)  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy would take a subclass of int for an int64, which widens float32."""
        return getattr(ufunc, method)(*[int(x) if type(x) is Size else x for x in args], **kwargs)

    def __call__(self, axis: Any = None) -> NoReturn:
        ours = "x.shape" if axis is None else f"x.shape[{axis}]"
        raise TypeError(f"x.size is the number of elements, as in NumPy. Use {ours}")

    def __reduce__(self) -> tuple:
        return int, (int(self),)


def _checking_data(initialise: Callable) -> Callable:
    @functools.wraps(initialise)
    def checked(self: Tensor, array: Any, requires_grad: bool = False, node: Any = None) -> None:
        if type(array) in (list, tuple, int, float):
            raise TypeError("mg.Tensor wraps an array as it is. Use mg.tensor(data), or mg.zeros")
        initialise(self, array, requires_grad, node)

    return checked


def _taking_arrays(slot: Any) -> property:
    """`p.grad = array` works: the array is copied into a tensor like p."""

    def assign(self: Tensor, grad: Any) -> None:
        if grad is not None and not isinstance(grad, Tensor):
            grad = tensor(grad, dtype=self.dtype, device=self.device)
        slot.__set__(self, grad)

    return property(slot.__get__, assign)


def install(minigrad: dict[str, Any]) -> None:
    """Add the messages to the classes, and to the functions among the package's names."""
    explained = operands.explained
    changes: list[tuple[Any, str, Any]] = [
        (Tensor, "__getattr__", _tensor_attribute),
        (Tensor, "__init__", _checking_data(Tensor.__init__)),
        (Tensor, "size", property(lambda self: Size(self.array.size))),
        (Tensor, "grad", _taking_arrays(vars(Tensor)["grad"])),
        (nn.Module, "__getattr__", _module_attribute),
        (nn, "__getattr__", _nn_attribute),
        (nn.init, "__getattr__", _init_attribute),
        (operands, "explained", lambda *args: _advised(explained(*args))),
    ]
    methods = ["squeeze", "unsqueeze", "flatten", "var", "std", "prod", "cumprod", "any", "all"]
    for name in [*methods, "argmin", "argsort"]:
        changes.append((Tensor, name, advising(getattr(Tensor, name))))
    for layer in (getattr(nn, name) for name in nn.__all__):
        if isinstance(layer, type) and issubclass(layer, Layer):
            changes.append((layer, "__init__", advising(layer.__init__)))
    for owner, name, value in changes:
        setattr(owner, name, value)
    for name in ("concatenate", "stack", "split", "attention", "max_pool1d", "avg_pool1d"):
        minigrad[name] = advising(minigrad[name])
        minigrad[name].__module__ = "minigrad"  # where pickle will look for it
