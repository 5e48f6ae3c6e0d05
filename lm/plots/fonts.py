"""Fonts for users' text, which may be in any script."""

import contextlib
import functools
import logging
import unicodedata
import warnings
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

SANS, MONO = "DejaVu Sans", "DejaVu Sans Mono"  # they come with matplotlib
# The first words of Unicode's names for the characters in Noto Sans CJK.
CJK = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH", "BOPOMOFO"}


def families(text: str, first: str = SANS) -> list[str]:
    """The fonts that draw this text between them. matplotlib tries them in order."""
    others = (_family_with(character) for character in dict.fromkeys(text) if character > "~")
    return list(dict.fromkeys([first, *filter(None, others)]))


@functools.lru_cache(4096)
def width(text: str, first: str = SANS) -> float:
    """How wide the text is, in points for each point of the font's size."""

    def measure(text: str) -> float:
        font = FontProperties(family=families(text, first), size=100)
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 100

    with quiet():  # only ink is measured, so the bars make spaces at the ends count
        return measure(f"|{text}|") - measure("||")


def complaint(text: str) -> str | None:
    """A message that names the fonts to install, if some of the text has none."""
    missing = [c for c in dict.fromkeys(text) if c.isprintable() and not _family_with(c)]
    if not missing:
        return None
    shown = " ".join(missing[:10]) + " …" * (len(missing) > 10)
    fonts = " and ".join(dict.fromkeys(map(_noto_font, missing)))
    return f"no installed font has {shown}, so the plot shows boxes there. Install {fonts}"


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Without matplotlib's remarks on each missing glyph or weight. `complaint` says it once."""
    log = logging.getLogger("matplotlib.font_manager")
    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        yield


def _noto_font(character: str) -> str:
    script = unicodedata.name(character, "?").replace("-", " ").split()[0]
    if script in CJK:
        return "Noto Sans CJK"
    if unicodedata.category(character)[0] in "LM":
        return f"Noto Sans {script.title()}"
    return "Noto Emoji" if ord(character) >= 0x1F300 else "Noto Sans Symbols"


@functools.cache
def _family_with(character: str) -> str | None:
    if ord(character) in _characters(SANS):
        return SANS
    return next((family for family in _installed() if ord(character) in _characters(family)), None)


@functools.cache
def _characters(family: str) -> frozenset[int]:
    try:
        with quiet():
            font = font_manager.get_font(fontManager.findfont(FontProperties(family=[family])))
    except (OSError, RuntimeError):  # it was uninstalled, or holds only bitmaps
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@functools.cache
def _installed() -> list[str]:
    """Sans-serif ones first. matplotlib's own list lacks any installed since it first ran."""
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            fontManager.addfont(path)
    # Last Resort has a box for every character.
    names = {font.name for font in fontManager.ttflist if not font.name.startswith("Last")}
    return sorted(names, key=lambda name: ("Sans" not in name, name))
