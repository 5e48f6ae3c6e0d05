"""`lm.tune`: train a model many times, with hyperparameters that Optuna chooses."""

import json
import logging
import math
import os
import shlex
import subprocess
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from lm.errors import UserError
from lm.inference.results import measure_key, perplexity_of
from lm.loading import Family, Vocab, find_model
from lm.models import MODELS
from lm.models.base import LanguageModel, Settings
from lm.options import BaseOptions, as_flags, option, split_options
from lm.tables import Table
from lm.text import Dataset, FilePath, Files, Source, as_source, hold_out
from lm.text.fingerprint import fingerprint, mostly_seen
from lm.training import Diverged, defaults, split_v1, train
from lm.training.callbacks.progress import notebook_bar
from lm.training.plan import checksum
from lm.training.pretrained import read_inputs
from lm.training.settings import option_groups
from lm.training.tuning.spaces import propose
from lm.training.tuning.studies import is_url, open_study, quiet_optuna, subject_of

TRIAL_SECONDS = 20  # about how long a trial takes on two cores, if no budget is given
TRIAL_EPOCHS = 20  # at most, likewise
RANDOM_TRIALS = 6  # before the sampler starts to learn from the scores

log = logging.getLogger("lm")


@dataclass(frozen=True)
class SearchOptions(BaseOptions):
    trials: int = option(20, "go on until the study has this many", minimum=1)
    study: str = option("lm", "the study's name, so that one storage can hold several")


@dataclass(frozen=True)
class Tuned:
    """The best trial. `lm.train(model, text, **options)` trains it again, and so does `command`."""

    loss: float  # on the validation text, in nats a token
    options: Settings  # those that were fixed, and those that were found
    command: str | None  # None if the model, the text or an option exists only in Python
    default_loss: float | None  # with the defaults of `lm train`, on the same budget
    trials: list[Settings]  # the number, options and loss of each
    storage: str | None  # the file
    causal: bool
    interrupted: bool

    @property
    def perplexity(self) -> float:
        return perplexity_of(self.loss)

    def table(self) -> Table:
        """The best trials, and how to train the first of them again."""
        best = sorted(self.trials, key=lambda trial: trial["loss"])[:10]
        flags = [" ".join(as_flags(trial["options"])) or "the defaults" for trial in best]
        rows = [
            [str(trial["number"]), options, f"{trial['loss']:.4f}"]
            for trial, options in zip(best, flags, strict=True)
        ]
        notes = [f"The best of {len(self.trials)} trials has a loss of {self.loss:.4f}."]
        if self.default_loss is not None:
            notes[0] += f" The defaults have {self.default_loss:.4f}."
        return Table(["trial", "options", "loss"], rows, 2, notes=[*notes, self.command or ""])

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table().html()

    def to_dict(self) -> Settings:
        fields = asdict(self)
        return {measure_key(fields.pop("causal")): self.perplexity} | fields


def tune(
    model: Family | str,
    text: Source = None,
    *,
    valid: Source = None,
    vocab: Vocab = None,
    storage: FilePath | bool | None = None,
    device: str | None = None,
    **keywords: Any,
) -> Tuned:
    """Search for the options with the lowest validation loss. The test text is never scored.

    `keywords` are `trials` and `study`, and any options of `lm.train`, which then stay fixed.
    `storage` is a file, a database's URL, or True for a file named after the search. A search
    with storage goes on where it stopped, and workers may share it. Ctrl-C returns the best so far.
    """
    family = find_model(model)
    counted = family.counted
    given = {name: value for name, value in keywords.items() if value is not None}
    groups = (SearchOptions, *option_groups(family))
    search, reading, shape, training = split_options(given, *groups, owner=family.name)
    checked = reading.to_dict() | shape.to_dict() | training.to_dict()
    checked |= {k: v for k, v in given.items() if isinstance(v, type | LanguageModel)}  # not names
    given = {name: value for name, value in given.items() if name not in search.to_dict()}
    fixed = {name: checked.get(name, given[name]) for name in given}
    if "minutes" in fixed:
        log.warning("--minutes is for each trial, and the clock makes scores vary from run to run")
    with quiet_optuna() as optuna, notebook_bar(family.name) as bar:
        text, valid = as_source(text), as_source(valid)
        dataset, pretrained = read_inputs(family, text, valid, vocab, given, strict=False)
        begun = _begun_by_version_1(optuna, storage, search.study, family, dataset, fixed)
        if begun and vocab is None:
            dataset, fixed = begun
            data, held_out_already = dataset, {"holdout": None}
        else:
            data, fixed = _split(dataset, fixed, counted, pretrained.model)
            held_out_already = {}
        subject = _subject(family, data, fixed)
        storage = _storage(storage, family, subject)
        study = open_study(optuna, storage, search.study, subject)

        def score(options: Settings) -> float:
            settings: Settings = fixed | options | held_out_already
            trained = train(family, dataset, device=device, progress=False, **settings)
            result = trained.record["valid"]
            if result and data.valid and result["text"] == data.valid.name:
                return result["loss"]
            return trained.evaluate(data.valid).loss  # whole, even if --minutes left no time

        def choose(trial: Any) -> Settings:
            # A seed for each trial: workers don't repeat one another, nor a search itself.
            seed = (training.seed * 1_000_003 + trial.number) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            return propose(trial, family, dataset.vocabulary.wordlike, pretrained.fixed() | fixed)

        interrupted = False
        try:
            while len(done := _finished(study)) < search.trials:
                bar(len(done) / search.trials, f"trial {len(done) + 1} of {search.trials}")
                # The last trial takes the defaults, if the worker that had them was killed.
                overdue = len(done) == search.trials - 1 and all(each["options"] for each in done)
                _try_one(optuna, study, (lambda trial: {}) if overdue else choose, score)
            bar(1, f"{len(done)} trials")
        except KeyboardInterrupt:
            if not _finished(study):
                raise
            interrupted = True
        trials = _finished(study)

    best = min(trials, key=lambda trial: trial["loss"])
    if best["loss"] == math.inf:
        raise UserError(
            f"none of the {len(trials)} trials has a finite loss. Fix fewer of the options, "
            "such as --lr or --smoothing"
        )
    options = fixed | best["options"]
    return Tuned(
        loss=best["loss"],
        options=options,
        command=_command(model, text, valid, {"vocab": vocab, "device": device} | options),
        default_loss=next((trial["loss"] for trial in trials if not trial["options"]), None),
        trials=trials,
        storage=str(storage) if storage and not is_url(storage) else None,
        causal=family.causal,
        interrupted=interrupted,
    )


def _split(
    dataset: Dataset, fixed: Settings, counted: bool, init: LanguageModel | None
) -> tuple[Dataset, Settings]:
    """The texts that every trial will have, and the fixed options with what they need for that."""
    if dataset.objection:
        raise UserError(dataset.objection)
    data = hold_out(dataset, fixed.get("holdout"))
    if dataset.valid is None and "holdout" not in fixed and (counted or data.valid is None):
        data, fixed = hold_out(dataset, 0.1), fixed | {"holdout": 0.1}
    if data.valid is None:
        raise UserError("tuning needs a text to validate on: give --valid, or --holdout 0.1")
    if mostly_seen(fingerprint(data.train.ids, init.fingerprint if init else None), data.valid.ids):
        raise UserError(
            f"most of {data.valid.name} is training data, on which the options that memorise best "
            "would win. Give --valid a text that is not trained on"
        )
    return data, fixed if counted else fixed | _budget(data, fixed)


def _begun_by_version_1(
    optuna: Any, storage: Any, study: str, family: Family, dataset: Dataset, fixed: Settings
) -> tuple[Dataset, Settings] | None:
    """The texts and fixed options that lm 0.1 would have had, if the stored study has them."""
    counted = family.counted
    if counted and dataset.valid is None:
        fixed = {"holdout": 0.1} | fixed
    data = split_v1.hold_out(dataset, fixed.get("holdout"), int(dataset.train.ids.max()) + 1)
    fixed = fixed if counted else fixed | _budget(data, fixed)
    subject = _subject(family, data, fixed)
    stored = subject_of(optuna, _storage(storage, family, subject), study)
    return (data, fixed) if stored == subject else None


def _storage(storage: FilePath | bool | None, family: Family, subject: Settings) -> FilePath | None:
    if storage is True:
        digest = zlib.crc32(json.dumps(subject, sort_keys=True).encode())
        return f"tune-{family.name}-{digest:08x}.journal"
    return storage or None


def _budget(dataset: Dataset, fixed: Settings) -> Settings:
    """The same number of passes for every trial. A budget in minutes could not be repeated."""
    if fixed.keys() & {"steps", "epochs", "minutes"}:
        return {}
    tokens = TRIAL_SECONDS * defaults.SPEED / (128 * len(dataset.vocabulary) + 10 * 128**2)
    return {"epochs": float(f"{min(tokens / len(dataset.train), TRIAL_EPOCHS):.2g}")}


def _subject(family: Family, dataset: Dataset, fixed: Settings) -> Settings:
    """The model, text and fixed options of a study, as JSON. It has no paths, which may differ."""
    tokens = zlib.crc32(dataset.vocabulary.to_json().encode())
    text = f"{checksum(dataset.train, dataset.valid)} {len(dataset.train)} {tokens:08x}"
    fixed = {name: value for name, value in fixed.items() if name != "raw"}  # `text` shows that
    saved = json.dumps(fixed, default=lambda value: getattr(value, "__qualname__", "in Python"))
    name = family.name if family in MODELS.values() else family.__name__
    return {"model": name, "text": text, "fixed": json.loads(saved)}


def _finished(study: Any) -> list[Settings]:
    return [
        {"number": trial.number, "options": trial.user_attrs["options"], "loss": trial.value}
        for trial in study.get_trials(deepcopy=False)
        if trial.state.name == "COMPLETE"
    ]


def _try_one(
    optuna: Any, study: Any, choose: Callable[[Any], Settings], score: Callable[[Settings], float]
) -> None:
    """Run one trial. The first takes the defaults, so the search ends with nothing worse."""
    trial = study.ask()
    try:
        earlier = study.get_trials(deepcopy=False)[: trial.number]
        first = all(each.state.name == "FAIL" for each in earlier)
        options = {} if first else choose(trial)
        trial.set_user_attr("options", options)
        known = (each["loss"] for each in _finished(study) if each["options"] == options)
        loss = next(known, None)
        outcome = "tried before"
        if loss is None:
            loss, outcome = _outcome(score, options)
    except BaseException:
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        raise
    study.tell(trial, loss)
    log.info(
        "trial %s  %s  %s", trial.number, outcome, " ".join(as_flags(options)) or "the defaults"
    )


def _outcome(score: Callable[[Settings], float], options: Settings) -> tuple[float, str]:
    """A trial that cannot be trained scores infinity, which steers the search away from it."""
    try:
        loss = score(options)
    except Diverged:
        return math.inf, "diverged"
    except UserError as error:
        if not options:  # the fault is in what the user fixed
            raise
        return math.inf, f"refused ({error})"
    return loss, f"loss {loss:.4f}"


def _command(model: Family | str, text: Source, valid: Source, options: Settings) -> str | None:
    """The `lm train` command, quoted for this system's shell."""
    name = next((name for name, family in MODELS.items() if family is model), model)
    typable = str | os.PathLike | None
    texts, valids = ([*each] if isinstance(each, Files) else [each] for each in (text, valid))
    if not all(isinstance(each, typable) for each in (name, *texts, *valids, options["vocab"])):
        return None
    if not all(isinstance(value, typable | int | float | list) for value in options.values()):
        return None
    names = [str(each) for each in (name, *texts) if each is not None]
    names = [os.path.join(os.curdir, each) if each.startswith("-") else each for each in names]
    valid_flags = [word for each in valids for word in as_flags({"valid": each})]
    words = ["lm", "train", *names, *valid_flags, *as_flags(options)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
