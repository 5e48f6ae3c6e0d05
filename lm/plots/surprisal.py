"""A text coloured by each token's surprisal, -log₂ p(token | context), under one model or more."""

from collections.abc import Mapping

from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from lm.display import SHADES, Passage, Span
from lm.inference.results import Score
from lm.models.base import LanguageModel
from lm.options import BaseOptions
from lm.plots.coloured import MOST_TOKENS, add_key, coloured_texts
from lm.plots.figure import Plot
from lm.plots.reading import split
from lm.text.spelling import unknown_bits
from lm.text.tokens import Tokeniser

MOST_NUMBERED = 30  # tokens: in a text this short, each has its surprisal written below it

Options = BaseOptions


def draw(models: Mapping[str, LanguageModel], text: str, options: Options) -> Plot:
    for model in models.values():
        split(model, text, MOST_TOKENS)
    scores = {name: model.score(text) for name, model in models.items()}
    passages = [
        Passage(_heading(name, score, models[name].vocabulary.tokeniser), _spans(score))
        for name, score in scores.items()
    ]
    figure, key = coloured_texts("How surprising is each token?", passages)
    shades = ScalarMappable(Normalize(0, len(SHADES)), ListedColormap(list(SHADES.values())))
    add_key(figure, key, shades, "surprisal, −log₂ p (bits)")
    key.set_xticks(range(len(SHADES)), map(str, [0, *SHADES][:-1]))
    figure.values = {name: score.to_dict() for name, score in scores.items()}
    return figure


def _spans(score: Score) -> list[Span]:
    if len(score.tokens) > MOST_NUMBERED:
        return score.spans()
    pairs = zip(score.spans(), score.tokens, strict=True)
    return [span._replace(note=f"{token.surprisal:.1f}") for span, token in pairs]


def _heading(name: str, score: Score, tokeniser: Tokeniser) -> str:
    """The total compares models with different tokens, once the unknown ones are spelt."""
    figures = f"{score.bits:.2f} bits a token"
    if score.causal:
        figures += f", {score.bits * len(score.tokens):,.0f} in all"
    else:
        figures += ", seeing both sides"
    if unknown := [token.token for token in score.tokens if token.unknown]:
        spelling = sum(unknown_bits(token, tokeniser) for token in unknown)
        figures += f"; {len(unknown)} unknown, in italics: {spelling:,.0f} more to spell"
    return f"{name}: {figures}"
