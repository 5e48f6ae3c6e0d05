"""The options of `ngram`."""

from dataclasses import dataclass

from lm.errors import UserError
from lm.options import BaseOptions, flag, option

INTERPOLATIONS = ("interpolation", "plain-interpolation")
SMOOTHINGS = (
    "modified-kneser-ney",
    "kneser-ney",
    "katz",
    "witten-bell",
    *INTERPOLATIONS,
    "add-k",
    "none",
)

# The options that only some smoothings have: (those smoothings, the default)
_OWNERS = {
    "k": (("add-k",), 1),
    "discount": (("kneser-ney",), 0.75),
    "threshold": (("katz",), 5),
    "weights": (INTERPOLATIONS, None),
}


@dataclass(frozen=True)
class NGramOptions(BaseOptions):
    order: int = option(3, "n, so n - 1 tokens of history; 6 for characters", minimum=1)
    smoothing: str = option(SMOOTHINGS[0], "how unseen n-grams get their share", choices=SMOOTHINGS)
    k: float | None = option(None, "what add-k adds to each count (default: 1)", above=0)
    discount: float | None = option(
        None, "what kneser-ney takes from each count (default: 0.75)", above=0, maximum=1
    )
    threshold: int | None = option(
        None,
        "the highest count that katz discounts by Good-Turing (default: 5)",
        minimum=2,
        maximum=100,
    )
    weights: tuple[float, ...] | None = option(
        None,
        "interpolation's weight for each order from the unigram up, with one more in front "
        "for the uniform distribution if wanted (default: fitted on held-out text)",
        minimum=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (owners, default) in _OWNERS.items():
            given = getattr(self, name) is not None
            if given and self.smoothing not in owners:
                suited = " or ".join(owners)
                raise UserError(f"{flag(name)} is for --smoothing {suited}, not {self.smoothing}")
            if not given and self.smoothing in owners:
                object.__setattr__(self, name, default)
        if self.weights is None:
            return
        if len(self.weights) not in (self.order, self.order + 1):
            raise UserError(
                f"--weights needs {self.order} values for --order {self.order}, from the unigram "
                f"up, or {self.order + 1} with the uniform first; not {len(self.weights)}"
            )
        if abs(sum(self.weights) - 1) > 0.02:  # 0.33 three times will do: only ratios matter
            raise UserError(f"--weights must add up to 1, not {sum(self.weights):g}")
