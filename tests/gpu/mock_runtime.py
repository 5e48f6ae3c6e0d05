"""Importing this imports the real CuPy, on a mock of CUDA's runtime.

Its memory is the host's, and copies work. Kernels and cuBLAS do nothing. CuPy's modules call the
runtime through tables of C functions, so those are replaced as each table is loaded.
"""

import ctypes
import os
import subprocess
import sys
from importlib.machinery import ExtensionFileLoader
from types import ModuleType

from minigrad import backend

SOURCE = """
#include <cstdlib>
#include <cstring>
extern "C" {
extern char _Py_NoneStruct;
void Py_IncRef(void*);
long graphs;
void* nothing() { Py_IncRef(&_Py_NoneStruct); return &_Py_NoneStruct; }
void* launch_graph() { graphs++; return nothing(); }
long zero() { return 0; }
long one() { return 1; }
long version() { return 13000; }
long major_version() { return 13; }
long handle() { static long last = 4096; return last += 8; }
int limit() { return 1024; }
int attribute(int which) { return which == 75 ? 9 : which == 76 ? 0 : 1024; }  // capability 9.0
void* allocate(size_t n) { return memset(aligned_alloc(512, (n + 511) / 512 * 512), 0, n); }
void* copy(void* to, void* from, size_t n) { memmove(to, from, n); return nothing(); }
void* fill(void* to, int byte, size_t n) { memset(to, byte, n); return nothing(); }
}
"""
REPLACED = {
    "nothing": """_ensure_context setDevice free freeHost deviceSynchronize launchKernel
        moduleUnload eventDestroy eventRecord eventSynchronize funcSetAttribute graphDestroy
        graphExecDestroy streamBeginCapture streamDestroy streamSynchronize streamWaitEvent""",
    "launch_graph": "graphLaunch",
    "zero": "getDevice streamIsCapturing ctxGetDevice pointerGetMemoryType streamGetPriority",
    "one": "getDeviceCount streamGetFlags",
    "version": "driverGetVersion runtimeGetVersion",
    "major_version": "_getCUDAMajorVersion",
    "handle": """eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags ctxGetCurrent
        streamCreateWithPriority streamEndCapture graphInstantiate moduleGetFunction""",
    "limit": "funcGetAttribute",
    "attribute": "deviceGetAttribute",
    "allocate": "malloc hostAlloc",
    "copy": "memcpy memcpyAsync",
    "fill": "memset memsetAsync",
}
PROPERTIES = {"warpSize": 32, "multiProcessorCount": 132, "name": b"mock"}

path = os.path.join(os.environ["CUPY_CACHE_DIR"], "runtime.so")
command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
subprocess.run(command, input=SOURCE, text=True, check=True)
mock = ctypes.CDLL(path)
functions = {name: getattr(mock, key) for key, names in REPLACED.items() for name in names.split()}
giving = ctypes.PYFUNCTYPE(ctypes.py_object)
functions["eventQuery"] = giving(lambda: 0)
functions["getDeviceProperties"] = giving(lambda: PROPERTIES)
functions["pointerGetAttributes"] = giving(lambda: cupy.cuda.runtime.PointerAttributes(0, 0, 0, 0))


def load_and_replace(loader, module, load=ExtensionFileLoader.exec_module):
    load(loader, module)
    if module.__name__ in ("cupy_backends.cuda.api.runtime", "cupy_backends.cuda.api.driver"):
        for name in functions.keys() & module.__pyx_capi__.keys():
            capsule = ctypes.py_object(module.__pyx_capi__[name])
            ctypes.pythonapi.PyCapsule_SetPointer(capsule, functions[name])
    if module.__name__ == "cupy_backends.cuda.api.runtime":  # and the same, for Python's callers
        vars(module).update(
            getDevice=lambda: 0,
            setDevice=lambda device: None,
            getDeviceCount=lambda: 1,
            runtimeGetVersion=mock.version,
            driverGetVersion=mock.version,
            streamIsCapturing=lambda stream: False,
            getDeviceProperties=lambda device: PROPERTIES,
            deviceGetAttribute=lambda which, device: mock.attribute(which),
        )


class Blas(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return 0 if name.isupper() else lambda *args: int(name == "create")


def graphs_launched():
    return ctypes.c_long.in_dll(mock, "graphs").value


ExtensionFileLoader.exec_module = load_and_replace
os.environ["CUPY_ACCELERATORS"] = ""
import cupy  # noqa: E402
from cupy_backends.cuda import libs  # noqa: E402

cupy.cuda.compiler._compile_module_with_cache = lambda *args, **kwargs: cupy.cuda.function.Module()
cupy.cuda.set_allocator(None)  # with no pool, a result that is never written is all zeros
libs.cublas = sys.modules["cupy_backends.cuda.libs.cublas"] = Blas("cublas")
backend.cublas = lambda: libs.cublas
__name__ = "cupy.mock"  # the compiler tells CuPy's code from a user's by the name of its module
