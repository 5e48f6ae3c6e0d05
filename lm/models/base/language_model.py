"""The base of every model. A family writes a few methods, and inherits all that users call."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self, overload

import numpy as np

from lm.display import Rows
from lm.errors import AuditError, UserError
from lm.inference import decoding, evaluation
from lm.inference.audit import audit_failure
from lm.inference.decoding import SampleOptions
from lm.inference.neighbours import Neighbour, nearest
from lm.inference.results import Continuation, Evaluation, Prediction, Score
from lm.models.base.model_file import Arrays, ModelFile, checksum, is_model_file
from lm.options import BaseOptions, Spec, split_options
from lm.outputs import check_output
from lm.tables import brief_list
from lm.text import BOUNDARY, UNKNOWN, FilePath, Source, Text, Vocabulary, load_text
from lm.text.fingerprint import Fingerprint, fingerprint, mostly_seen

BLANK = re.compile("_{3,}")  # what a cloze model fills in
ROUNDING = 1e-3  # the most that float32 rounding changes a sum of probabilities
TOP = Spec("top", int, many=False, optional=False, default=10, limits={"minimum": 1})

log = logging.getLogger("lm")


class LanguageModel:
    """p(text) = Π_t p(x_t | x_1 … x_{t-1}), over a fixed vocabulary of V tokens.

    A family implements `log_probs`, `start`, `advance`, `select`, `arrays` and `from_arrays`.
    A cloze model sees both sides of a token, and has `fill` in place of `start`, `advance` and
    `select`. A state is whatever a model keeps of the tokens it has read, for each row of a batch.
    """

    name: ClassVar[str] = "model"
    equation: ClassVar[str] = ""
    Options: ClassVar[type[Any]] = BaseOptions

    counted: ClassVar[bool] = False  # True if it is trained in one pass, by a class method `fit`
    given_only_history: bool = False  # True if a subclass has no way to see ahead
    causal: bool = True
    markers: bool = True  # False for a table of counts that has no <s> or </s>
    smoothed: bool = True  # False if a context that was never seen has no distribution
    deficient: bool = False  # True if its probabilities may sum to less than 1
    form: str | None = None  # which of several definitions it follows, for a result to name

    _in_zoo: ClassVar[bool] = True  # False for a user's class
    _cloze_families: ClassVar[list[str]] = []  # of the zoo, for a message to suggest
    _audited_weights: str | None = None  # the checksum of those that last passed the audit

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        cls._in_zoo = cls.__module__.startswith("lm.")
        if cls._in_zoo and not cls.causal:
            cls._cloze_families.append(cls.name)

    def __init__(self, vocabulary: Vocabulary, unit: str = "line", options: Any = None) -> None:
        self.vocabulary = vocabulary
        self.unit = unit
        self.options = self.Options() if options is None else options
        self.record: dict[str, Any] = {}  # how it was trained and how that went, fit for JSON
        self.history: list[dict[str, Any]] = []  # step, train_loss, valid_loss... at each check
        self.fingerprint: Fingerprint = {}  # of the text that it has learnt from
        self.recorded_weights: str | None = None  # the checksum of those that `record` describes

    def __repr__(self) -> str:
        return f"<{self.name} with {self.parameter_count:,} parameters, V={len(self.vocabulary):,}>"

    # What a family implements

    def log_probs(self, text: Text) -> np.ndarray:
        """The natural log-probability of each token of the text: float64 (len(text),)."""
        raise NotImplementedError

    def start(self) -> Any:
        """The state of one row that has read nothing, not even the start marker."""
        raise NotImplementedError

    def advance(self, state: Any, ids: np.ndarray) -> tuple[np.ndarray, Any]:
        """Read one token a row, ids (rows,): log-probabilities (rows, V) and the next state.

        The cost must not grow with the text. With unit "line", BOUNDARY starts a row afresh.
        """
        raise NotImplementedError

    def select(self, state: Any, rows: np.ndarray) -> Any:
        """The state with its rows repeated or reordered, for beam search."""
        raise NotImplementedError

    def fill(self, ids: np.ndarray, position: int) -> np.ndarray:
        """A cloze model's log-probabilities (V,) for `ids[position]`, given all the others."""
        raise NotImplementedError

    def arrays(self) -> Arrays:
        """All that was learnt, as NumPy arrays by name."""
        raise NotImplementedError

    @classmethod
    def from_arrays(cls, vocabulary: Vocabulary, unit: str, options: Any, arrays: Arrays) -> Self:
        raise NotImplementedError

    # What a family may refine

    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, Any]:
        """Read one row of ids, the start marker first: what `advance` gives after the last."""
        state = self.start()
        for token in ids:
            log_probs, state = self.advance(state, np.array([token]))
        return log_probs, state

    def expect(self, steps: int, rows: int = 1) -> None:
        """Prepare for about so many calls of `advance`."""

    def compile_summary(self) -> dict[str, Any]:
        """Whether generated code has done its work, and if not, why."""
        return {"compiled": False, "not_compiled_because": "it is no neural model"}

    def all_log_probs(self, ids: np.ndarray) -> np.ndarray:
        """The whole distribution at each position of a short text (len(ids), V), for the audit."""
        return decoding.token_by_token(self, ids)

    def blocks(self) -> dict[str, tuple[int, ...]]:
        """The shape of each block of parameters."""
        return {name: array.shape for name, array in self.arrays().items()}

    @property
    def parameter_count(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.blocks().values())

    def describe(self) -> dict[str, Any]:
        """Anything more that `lm info` should show."""
        return {}

    def embeddings(self) -> np.ndarray | None:
        """The embedding table (V, d), if the model has one."""
        return None

    # Probabilities

    def distribution(self, context: str = "") -> np.ndarray:
        """The next token's probabilities (V,), in the order of `vocabulary.tokens`.

        A cloze model gives them for the blank in `context`, as in "I ___ food".
        """
        if self.causal:
            log_probs = decoding.read_prefix(self, self._encode(context))[0][0]
        else:
            sides = BLANK.split(context)
            if len(sides) != 2:
                raise UserError(f"{self.name} fills in a blank: write ___ once, as in 'I ___ food'")
            if self.vocabulary.kind == "bpe":  # the space is part of the token in the blank
                sides[0] = sides[0].removesuffix(" ")
            before, after = map(self._encode, sides)
            end = [BOUNDARY] * self.vocabulary.tokeniser.line_tokens
            ids = np.array([*before, UNKNOWN, *after, *end], dtype=np.int32)
            log_probs = self.fill(ids, len(before))
        p = np.exp(log_probs, dtype=np.float64)
        # Take out float32's rounding, but let a model that doesn't sum to 1 show it.
        return p / p.sum() if abs(p.sum() - 1) < ROUNDING else p

    def prob(self, token: str, context: str = "") -> float:
        """p(token | context). The end of a line is "</s>".

        For several tokens, as a word is to a model of characters, it is the chain rule's product.
        """
        ids = [self.vocabulary.id_of(token)] if token in self.vocabulary else self._encode(token)
        if len(ids) == 1:
            return float(self.distribution(context)[ids[0]])
        if not len(ids) or not self.causal:
            raise UserError(f"{token!r} is {len(ids)} tokens, not one; `score` takes a sentence")
        log_probs, state = decoding.read_prefix(self, self._encode(context))
        total = 0.0
        for i in ids:
            total += float(log_probs[0, i])
            log_probs, state = self.advance(state, np.array([i]))
        return float(np.exp(total))

    def predict(self, context: str = "", top: int = 10) -> list[Prediction]:
        """The likeliest next tokens, or for a cloze model the likeliest to fill the blank."""
        if self.causal and any(map(BLANK.fullmatch, self.vocabulary.unseen(context))):
            cloze = " or ".join(self._cloze_families)
            raise UserError(f"{self.name} reads left to right; only {cloze} can fill in a blank")
        p = self.distribution(context)
        best = decoding.likeliest(p, TOP.check(top))
        found = [Prediction(self.vocabulary.tokens[i], float(p[i])) for i in best if p[i] > 0]
        return Rows(found, Prediction._fields)

    def score(self, sentence: str) -> Score:
        """The probability of each token of a sentence, and of its end."""
        self.require_audit()
        return evaluation.score(self, sentence)

    def evaluate(
        self, text: Source | Text, split: str | None = None, encoding: str = "utf-8", **reading: Any
    ) -> Evaluation:
        """Perplexity and bits per byte on a text. `reading` is `field` or `raw`, for records."""
        if not isinstance(text, Text):
            text = load_text(text, self.vocabulary, self.unit, split, encoding, **reading)
        text.check_vocabulary(self.vocabulary)
        self.require_audit()
        return evaluation.summarise(self, text, *evaluation.scored(self, text))

    def require_audit(self) -> None:
        """Refuse a user's model that fails `lm.audit`. New weights are audited again."""
        if self._in_zoo:  # the tests audit these
            return
        try:
            weights = self.weights_checksum()
        except NotImplementedError:  # it has no `arrays`
            weights = ""
        if weights != self._audited_weights and (failure := audit_failure(self)):
            raise AuditError(failure)
        self._audited_weights = weights

    def neighbours(self, word: str, top: int = 10) -> list[Neighbour]:
        """The tokens whose embeddings are nearest to the word's, by cosine."""
        table = self.embeddings()
        if table is None:
            raise UserError(f"{self.name} has no embeddings, so its words have no neighbours")
        return Rows(nearest(table, self.vocabulary, word, TOP.check(top)), Neighbour._fields)

    def _encode(self, text: str) -> np.ndarray:
        if unseen := self.vocabulary.unseen(text):
            log.warning("not in the vocabulary, so read as <unk>: %s", brief_list(unseen))
        return self.vocabulary.encode(text)

    # Text. The keywords are those of SampleOptions: the flags of `lm sample`.

    @overload
    def generate(self, prefix: str = "", *, count: None = None, **keywords: Any) -> str: ...
    @overload
    def generate(self, prefix: str = "", *, count: int, **keywords: Any) -> list[str]: ...
    def generate(self, prefix: str = "", *, count: int | None = None, **keywords: Any) -> Any:
        """The prefix and a continuation of it; with `count`, a list of so many."""
        samples = self.streams(prefix, count=1 if count is None else count, **keywords)
        texts = ["".join(pieces) for pieces in samples]
        return texts[0] if count is None else texts

    def stream(self, prefix: str = "", **keywords: Any) -> Iterator[str]:
        """What `generate` returns, piece by piece as it is drawn."""
        return next(self.streams(prefix, **keywords))

    def streams(self, prefix: str = "", **keywords: Any) -> Iterator[Iterator[str]]:
        """A stream for each of `count` samples. They share one seed, so read them in order."""
        options = self._sample_options(keywords)
        if options.beam:
            return (iter([found.text]) for found in self.beam_search(prefix, **keywords))
        ids, rng = self._encode(prefix), np.random.default_rng(options.seed)
        samples = (decoding.sample(self, ids, options, rng) for _ in range(options.count))
        return (self._decode(prefix, tokens) for tokens in samples)

    def beam_search(self, prefix: str = "", beam: int = 5, **keywords: Any) -> list[Continuation]:
        """The likeliest continuations found, with their probabilities. A beam of 1 is greedy."""
        options = self._sample_options(keywords | {"beam": beam})
        tokens = self.vocabulary.tokens
        found = [
            Continuation(
                "".join(self._decode(prefix, iter(ids))), [tokens[i] for i in ids], log_prob
            )
            for ids, log_prob in decoding.beam_search(self, self._encode(prefix), options)
        ]
        return Rows(found, ["text", "probability", "log_prob"])

    def _sample_options(self, keywords: dict[str, Any]) -> SampleOptions:
        if not self.causal:
            raise UserError(
                f"{self.name} is a cloze model and cannot continue a text; "
                "`lm predict` fills in a blank, as in 'I ___ food'"
            )
        (options,) = split_options(keywords, SampleOptions, owner="sampling")
        if needless := [text for text in options.ban if self.vocabulary.unseen(text)]:
            log.warning("not in the vocabulary, so never written anyway: %s", brief_list(needless))
        return options

    def _decode(self, prefix: str, ids: Iterator[int]) -> Iterator[str]:
        if prefix:
            yield prefix
        yield from map(self.vocabulary.decoder(after=prefix), ids)

    # What it has learnt

    def remember(self, text: Text) -> None:
        """Note a text that the model learns from, so that a figure on it is marked."""
        text.check_vocabulary(self.vocabulary)
        self.fingerprint = fingerprint(text.ids, self.fingerprint)

    def has_learnt(self, text: Text) -> bool:
        """Whether most of the text is known to be training data."""
        return mostly_seen(self.fingerprint, text.ids)

    def weights_checksum(self) -> str:
        """It changes when the weights do, which shows that an earlier result is out of date."""
        return checksum("", self.arrays())

    # Files

    def save(self, path: FilePath, force: bool = False) -> Path:
        """Write one safetensors file. It replaces a saved model, but other files need `force`."""
        path = check_output(path, force=force or is_model_file(Path(path).expanduser()))
        self.to_file().write(path)
        return path

    def to_file(self) -> ModelFile:
        """What `save` writes. A validation result is left out if the weights have changed since."""
        if self.recorded_weights and self.recorded_weights != self.weights_checksum():
            kept = {name: value for name, value in self.record.items() if name != "alone"}
            self.record = kept | {"valid": None, "status": "changed since"}
        return ModelFile(
            model=self.name,
            user_class=None if self._in_zoo else type(self).__name__,
            unit=self.unit,
            options=self.options.to_dict(),
            vocabulary=json.loads(self.vocabulary.to_json()),
            record=self.record,
            history=self.history,
            arrays=self.arrays(),
            fingerprint=self.fingerprint,
        )

    @classmethod
    def from_file(cls, file: ModelFile, **keywords: Any) -> Self:
        """Rebuild a model. `keywords` are options that a file cannot hold, such as a function."""
        vocabulary = Vocabulary.from_json(json.dumps(file.vocabulary))
        (options,) = split_options(file.options | keywords, cls.Options, owner=cls.name)
        model = cls.from_arrays(vocabulary, file.unit, options, file.arrays)
        model.record, model.history = file.record, file.history
        model.fingerprint = file.fingerprint
        return model
