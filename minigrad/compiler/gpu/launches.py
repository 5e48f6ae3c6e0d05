"""A program's calls as launches. All the loops that are ready at one time share a launch."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.compiler.calls import Access, Call
from minigrad.compiler.gpu import cublas
from minigrad.compiler.gpu.loops import BLOCK, HEADER
from minigrad.compiler.ir import Unsupported

MOST_ARGUMENTS = 500  # of 8 bytes each. Older cards take 4 kB
MOST_LOOPS = 24


class Launch(NamedTuple):
    """`start` takes an integer for each argument: the address, for an Access."""

    start: Callable[..., None]
    arguments: list[Any]


class Module:
    """The CUDA C of one program. Each function is in it once, however often it is called."""

    def __init__(self) -> None:
        self.loops: dict[str, str] = {}  # the names, by the texts
        self.kernels: dict[str, str] = {}

    def launches(self, calls: list[Call], condition: Access | None) -> list[Launch]:
        """Of calls that don't depend on one another. The updates wait for the condition."""
        groups: list[list[Call]] = []
        for call in [call for call in calls if type(call.recipe) is str]:
            if len(call.arguments) >= MOST_ARGUMENTS:
                raise Unsupported("one of its loops uses more arrays than a GPU's kernel can")
            group = [*groups[-1], call] if groups else []
            if (
                0 < len(group) <= MOST_LOOPS
                and sum(len(c.arguments) for c in group) < MOST_ARGUMENTS
            ):
                groups[-1] = group
            else:
                groups.append([call])
        products = [Launch(call.recipe, call.arguments) for call in calls if callable(call.recipe)]
        waits = [condition] if condition and calls[0].kernel.is_final else []
        return products + [self._together(group, waits) for group in groups]

    def _together(self, calls: list[Call], conditions: list[Access]) -> Launch:
        """Each loop gets a range of the blocks."""
        arguments: list[Any] = list(conditions)
        lines = ["if (!*(bool*)w0) return;"] * len(conditions)
        blocks = 0
        for call in calls:
            name = self.loops.setdefault(call.recipe, f"loop{len(self.loops)}")
            given = "".join(f", w{len(arguments) + i}" for i in range(len(call.arguments)))
            end = blocks + call.extent
            lines.append(f"if (blockIdx.x < {end}) return {name}(blockIdx.x - {blocks}{given});")
            arguments += call.arguments
            blocks = end
        parameters = ", ".join(f"word w{i}" for i in range(len(arguments)))
        text = f"({parameters}) {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"
        name = self.kernels.setdefault(text, f"kernel{len(self.kernels)}")
        return Launch(lambda *given: self.functions[name]((blocks,), (BLOCK,), given), arguments)

    @property
    def source(self) -> str:
        kernel = f'extern "C" __global__ void __launch_bounds__({BLOCK})'
        functions = itertools.chain(
            (f"__device__ inline void {name}{text}" for text, name in self.loops.items()),
            (f"{kernel} {name}{text}" for text, name in self.kernels.items()),
        )
        return "\n".join([HEADER, *functions])

    def compile(self) -> None:
        module = _compiled(self.source)
        self.functions = {name: module.get_function(name) for name in self.kernels.values()}


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    """By NVRTC. CuPy keeps the result on disk, for the next run.

    With a multiply-add fused in one pass and not in another, max(a b) - a b might not be 0.
    """
    return backend.cupy().RawModule(code=source, options=("--fmad=false",))


def launch(run: list[Launch], addresses: list[int]) -> None:
    """By now each argument is the number of an array, and an offset from its address."""
    for start, arguments in run:
        start(*[addresses[slot] + offset for slot, offset in arguments])


@functools.cache
def _capturing_stream(device: int, thread: int) -> Any:
    """The default stream can't be captured."""
    stream = backend.cupy().cuda.Stream(non_blocking=True)
    with stream:
        cublas.handle()  # cuBLAS sets itself up now, and not in the middle of a capture
    return stream


def captured(run: list[Launch], addresses: list[int]) -> Any:
    """The launches as a CUDA graph. None of them runs yet."""
    stream = _capturing_stream(cublas.queue()[1], threading.get_ident())
    with stream:
        stream.begin_capture()
        try:
            launch(run, addresses)
        finally:
            graph = stream.end_capture()
    return graph
