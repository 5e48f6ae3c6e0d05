"""Running Graphviz. It comes inside pygraphviz's wheel, so no program is needed."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Graphviz and standard error are each shared by the whole process.
_ONE_AT_A_TIME = threading.Lock()
NOT_INSTALLED = (
    "A picture needs pygraphviz, which has no wheel for some systems, such as Alpine and Windows "
    "on ARM. Install Graphviz with its headers and a C compiler, and then `pip install "
    "pygraphviz`; or save the graph as .dot"
)
ON_BARE_LINUX = (
    "On a Linux with no desktop, add the libraries that it expects "
    "(apt install libglib2.0-0 libxrender1 libxext6), or save the graph as .dot"
)


def lay_out(source: str, format: str) -> bytes:
    """From DOT to the contents of an SVG, PNG or PDF file."""
    try:
        import pygraphviz
    except ModuleNotFoundError as error:
        raise OSError(NOT_INSTALLED) from error
    except ImportError as error:
        raise OSError(f"Graphviz can't be loaded ({error}). {ON_BARE_LINUX}") from error

    with _ONE_AT_A_TIME:
        graph = pygraphviz.AGraph(string=source)
        if format == "png":
            graph.graph_attr.update(dpi="144", size="60,60")  # sharp, and within cairo's limit
        with _quietly():
            return graph.draw(format=format, prog=graph.graph_attr.get("layout") or "dot")


@contextmanager
def _quietly() -> Iterator[None]:
    """Drop what C code writes to standard error.

    The wheel's own Fontconfig warns there about any setting of the system's that is newer than it.
    """
    with open(os.devnull, "w") as nowhere, open(os.dup(2), "w") as standard_error:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error.fileno(), 2)
