"""What inference needs of a model. `LanguageModel` has all of it, and describes each part."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from lm.text import Text, Vocabulary


@runtime_checkable
class Model(Protocol):
    vocabulary: Vocabulary
    unit: str
    options: Any
    given_only_history: bool
    causal: bool
    markers: bool
    smoothed: bool
    deficient: bool
    form: str | None

    def log_probs(self, text: Text) -> np.ndarray: ...
    def all_log_probs(self, ids: np.ndarray) -> np.ndarray: ...
    def start(self) -> Any: ...
    def expect(self, steps: int, rows: int = 1) -> None: ...
    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, Any]: ...
    def advance(self, state: Any, ids: np.ndarray) -> tuple[np.ndarray, Any]: ...
    def select(self, state: Any, rows: np.ndarray) -> Any: ...
    def fill(self, ids: np.ndarray, position: int) -> np.ndarray: ...
    def has_learnt(self, text: Text) -> bool: ...
