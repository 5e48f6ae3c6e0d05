"""Small graphs to draw, and ways to read a drawing back as its viewer would see it."""

import atexit
import functools
import itertools
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import matplotlib
import numpy as np
import pytest

import minigrad as mg


def use_one_font():
    """Sizes depend on the font. So Graphviz gets Matplotlib's DejaVu Sans, whatever is installed.

    It is wider than the Helvetica or Arial that a system without Fontconfig would use.
    """
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf"):
        shutil.copy(Path(matplotlib.get_data_path(), "fonts", "ttf", name), folder)
    places = "".join(f"<{tag}>{escape(str(folder))}</{tag}>" for tag in ("dir", "cachedir"))
    (folder / "fonts.conf").write_text(f"<fontconfig>{places}</fontconfig>", encoding="utf-8")
    os.environ["FONTCONFIG_FILE"] = str(folder / "fonts.conf")


use_one_font()
pygraphviz = pytest.importorskip("pygraphviz")

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = [
    "w\\",
    'a"b',
    "<s>",
    "rnn:0",
    "&lt;",
    "</script>",
    "two\nlines",
    "\\N",
    "]]>",
    "$x",
]
NUMBER = r"(?<![\w.])-?\d+\.?\d*(?:e-?\d+)?"


class Shape(NamedTuple):
    lines: list[str]
    fill: str
    left: float
    right: float
    top: float
    bottom: float


@functools.lru_cache(maxsize=4)
def shapes(drawing):
    """Each node that has text, from the SVG."""
    found = []
    for group in ElementTree.fromstring(drawing.render("svg")).iter(SVG + "g"):
        if "node" in group.get("class", "").split() and group.get("id", "").startswith("n"):
            outline = next(e for e in group if e.tag[len(SVG) :] in ("path", "polygon", "ellipse"))
            if points := outline.get("d") or outline.get("points"):
                x, y = np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", points), float).T
                lines = [text.text.replace("\xa0", " ") for text in group.iter(SVG + "text")]
                if "op" in group.get("class").split():  # its title may take several lines
                    n = sum(text.get("font-size") == "15.00" for text in group.iter(SVG + "text"))
                    lines[:n] = [re.sub(r"(?<=\w) \(", "(", " ".join(lines[:n]))]
                found.append(Shape(lines, outline.get("fill"), x.min(), x.max(), y.min(), y.max()))
    return found


def titles(drawing):
    return [shape.lines[0] for shape in shapes(drawing)]


def shape_titled(drawing, title):
    """By its whole title, or the name before its "="."""
    (shape,) = (s for s in shapes(drawing) if title in (s.lines[0], s.lines[0].split(" = ")[0]))
    return shape


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(SVG + "text")]


def lay_out(source):
    """What someone who has only the .dot file gets."""
    graph = pygraphviz.AGraph(string=source)
    return graph.draw(format="svg", prog="dot")


def overlaps(drawing):
    return [
        (a.lines, b.lines)
        for a, b in itertools.combinations(shapes(drawing), 2)
        if a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom
    ]


def on_a_slide(drawing):
    """How much it is scaled to fit 1280 × 720. Its font is a tenth wider than most systems'."""
    width, height = size(drawing)
    return min(1280 * 1.1 / width, 720 / height)


def size(drawing):
    """Width and height in points."""
    box = ElementTree.fromstring(drawing.render("svg")).get("viewBox").split()
    return float(box[2]), float(box[3])


def player_steps(drawing):
    page = drawing.render("html").decode()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])


def numbers_in(text):
    return [float(number) for number in re.findall(NUMBER, text.replace("−", "-"))]


def neuron():
    """L = (h - 1)² + h w, where h = tanh(w x + b). Both h and w are used twice."""
    w, b = mg.tensor(2.0, True, "w"), mg.tensor(5.5, True, "b")
    h = mg.tanh(w * mg.tensor(-3.0, name="x") + b).named("h")
    return ((h - 1) ** 2 + h * w).named("L"), w, b, h


def written_rnn(steps, named_inputs=False):
    """A recurrent network as a student writes it. Gives the loss and every h."""
    W, U, b = (
        mg.nn.Parameter(0.2 * mg.randn(*shape), name)
        for name, shape in [("W", (5, 6)), ("U", (6, 6)), ("b", (6,))]
    )
    hs = [mg.zeros(1, 6, name="h0")]
    for t in range(1, steps + 1):
        x = mg.randn(1, 5, name=f"x{t}" if named_inputs else None)
        hs.append(mg.tanh(mg.affine(x, W, b) + hs[-1] @ U).named(f"h{t}"))
    return hs[-1].sum(), hs[1:]


def awkward(name):
    return (mg.tensor(3.0, True, name) * 2).named(name + "!").tanh()
