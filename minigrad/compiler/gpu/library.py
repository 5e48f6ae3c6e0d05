"""A stand-in for CuPy itself, so that a new array on the GPU is recorded like any other."""

import functools
from types import ModuleType
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler.interpreter import map_leaves
from minigrad.compiler.tracers import dispatch


class GpuLibrary:
    """What `backend.xp` gives for the GPU during a recording. Its functions give stand-ins."""

    def __init__(self, trace: Any) -> None:
        self.trace = trace

    def __getattr__(self, name: str) -> Any:
        found = getattr(backend.cupy(), name)
        if isinstance(found, ModuleType) or not hasattr(np, name):
            self.trace.stop(f"it uses cupy.{name}")
            return found
        is_function = callable(found) and not isinstance(found, type)
        if not is_function or type(getattr(np, name)) is np.ufunc:
            return found if self.trace.is_settled else getattr(np, name)
        return functools.partial(self._call, name)

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self.trace.stopped:
            return self.trace.plainly(getattr(backend.cupy(), name), args, kwargs)
        if name not in ("array", "asarray") or not backend.is_array(args[0]):
            return map_leaves(self._on_gpu, getattr(np, name)(*args, **kwargs))
        dtype = kwargs.get("dtype", args[1] if len(args) > 1 else None)
        if name == "asarray" and backend.device_of(args[0]) == "cuda":
            return args[0].astype(dtype or args[0].dtype, copy=False)
        return dispatch(backend.copy_to, args[0], "cuda", dtype)

    def _on_gpu(self, result: Any) -> Any:
        is_on_host = isinstance(result, np.ndarray | np.generic)
        return dispatch(backend.copy_to, result, "cuda", None) if is_on_host else result
