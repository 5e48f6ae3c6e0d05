"""Two ways to write the same mathematics: as plain text, and as LaTeX within Markdown."""

import re
from collections.abc import Mapping
from unicodedata import normalize

from minigrad.text import printable
from minigrad.viz.measuring import Numbers, nested, number

# A word, with "(" if it is being called; an exponent in brackets; or any other character.
TOKEN = re.compile(r"(?P<word>[A-Za-z_][A-Za-z0-9_]*)(?P<call>\()?|\^\((?P<exponent>[^()]*)\)|.")


class Bracketed(str):
    """An expression in brackets, which it doesn't need where it stands alone."""


class Plain:
    def name(self, name: str) -> str:
        return printable(name)

    def words(self, text: str) -> str:
        return printable(text)

    def numbers(self, numbers: Numbers) -> str:
        if numbers.values is None:
            return f"⟨{numbers.shape} array of norm {number(numbers.norm)}⟩"
        return nested(numbers.values)

    def derivative(self, of: str, by: str) -> str:
        return f"∂{of}/∂{by}"

    def formula(self, formula: str, values: Mapping[str, str]) -> str:
        """Put values in for the variables, in one pass, so that none is read as a formula."""

        def write(token: re.Match) -> str:
            if (exponent := token["exponent"]) is not None:
                return self.power(self.formula(exponent, values), " " in exponent)
            if token["call"]:
                return self.function(token["word"]) + "("
            if token["word"] in values:
                value, (start, stop) = values[token["word"]], token.span()
                alone = formula[start - 1 : start] in "(" and formula[stop : stop + 1] in ",)"
                return value[1:-1] if alone and isinstance(value, Bracketed) else value
            return self.symbol(token[0])

        return TOKEN.sub(write, formula).replace("ᵀᵀ", "")

    def power(self, exponent: str, compound: bool) -> str:
        return f"^({exponent})" if compound else f"^{exponent}"

    def function(self, name: str) -> str:
        return name

    def symbol(self, symbol: str) -> str:
        return symbol

    def section(self, heading: str, lines: list[list[str]]) -> str:
        width = min(max(len(left) for left, *_ in lines), 24)
        rows = [
            "  " + " = ".join([left.ljust(width), *dict.fromkeys(rest)]) for left, *rest in lines
        ]
        return "\n".join([heading, *rows])


SYMBOLS = {
    **{"@": r"\,", "−": "-", "²": "^2", "ᵀ": r"^\top", "≤": r"\le"},
    **{"Σ": r"\sum", "σ": r"\sigma", "∂": r"\partial"},
}
# Mathematics ignores spaces, so the words in a formula bring their own.
PROSE = {"along", "dimension", "far", "its", "like", "of", "part", "slice", "so"}
# Inside \text, these would be read as LaTeX, or would end the block of mathematics.
ESCAPES = {
    **{c: rf"}}\{c}\text{{" for c in "{}$&#%_"},
    **{"\\": r"}\backslash\text{", "^": r"}\hat{}\text{", "~": r"}\sim\text{"},
    **{"<": r"}\lt\text{", ">": r"}\gt\text{", "`": r"}\grave{}\text{"},
}


class Latex(Plain):
    def __init__(self, arrays: bool) -> None:
        """Between two matrices, a dot would be read as their matrix product."""
        self.symbols = SYMBOLS | {"·": r"\odot" if arrays else r"\cdot"}

    def name(self, name: str) -> str:
        """W_z and v1 get subscripts. Any name that is not a symbol is set as text."""
        if marked := re.fullmatch(r"(.+)⁽(\w+)⁾", name):
            return f"{{{self.name(marked[1])}}}^{{({self.words(normalize('NFKC', marked[2]))})}}"
        if symbol := re.fullmatch(r"([A-Za-z])(?:_([A-Za-z0-9]+)|([0-9]+))?", name):
            index = symbol[2] or symbol[3]
            return f"{symbol[1]}_{{{index}}}" if index else name
        return self.words(name)

    def words(self, text: str) -> str:
        escaped = "".join(ESCAPES.get(c, c) for c in printable(text))
        return rf"\text{{{escaped}}}".replace(r"\text{}", "")

    def numbers(self, numbers: Numbers) -> str:
        values = numbers.values
        if values is None or not values.size:
            return self.words(f"({numbers.shape} array of norm {number(numbers.norm)})")
        if not values.ndim:
            return _latex_number(float(values))
        rows = [" & ".join(map(_latex_number, row)) for row in values.reshape(-1, values.shape[-1])]
        return r"\begin{bmatrix}" + r" \\ ".join(rows) + r"\end{bmatrix}"

    def derivative(self, of: str, by: str) -> str:
        return rf"\frac{{\partial {of}}}{{\partial {by}}}"

    def power(self, exponent: str, compound: bool) -> str:
        return f"^{{{exponent}}}"

    def function(self, name: str) -> str:
        return rf"\operatorname{{{name}}}".replace("_", r"\_")

    def symbol(self, symbol: str) -> str:
        if len(symbol) > 1:
            return self.words(f" {symbol} ") if symbol in PROSE else self.name(symbol)
        return self.symbols[symbol] + " " if symbol in self.symbols else symbol

    def section(self, heading: str, lines: list[list[str]]) -> str:
        rows = [f"{left} &= {' = '.join(dict.fromkeys(rest))}" for left, *rest in lines]
        body = " \\\\\n".join(rows)
        return f"**{heading}**\n\n$$\n\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n$$"


def _latex_number(value: float) -> str:
    text = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", number(float(value)))
    return text.replace("inf", r"\infty").replace("nan", r"\text{NaN}")
