"""The real text that an assignment trains on."""

import numpy as np

from lm.text import BUILT_IN, CORPORA

TEXT_FILE = "text.txt"
HELD_OUT = 8000  # characters in the sample that a model is scored on


def built_in_text() -> str:
    """The prose of Python's language reference, in lower case, with a paragraph on each line."""
    paragraphs = CORPORA[BUILT_IN].read()["train"].lower().split("\n\n")
    words = [paragraph.encode("ascii", "ignore").decode().split() for paragraph in paragraphs]
    prose = [each for each in words if sum(map(str.isalpha, each)) > max(5, len(each) / 2)]
    return "".join(" ".join(each) + "\n" for each in prose)


class Text:
    """A text's lines, with each tenth one held out, and windows of its V characters as ids."""

    def __init__(self, text: str, rng: np.random.RandomState) -> None:
        lines = [line for line in text.splitlines() if line.strip()]
        self.train = [line for i, line in enumerate(lines) if i % 10 != 9]
        self.valid = lines[9::10]
        parts = ["\n".join(self.train), "\n".join(self.valid)]
        characters, ids = np.unique(list(map(ord, "".join(parts))), return_inverse=True)
        self.V, self._rng = len(characters), rng
        self._train_ids, self._valid_ids = np.split(ids, [len(parts[0])])

    def batches(self, count: int, size: int, length: int) -> list[np.ndarray]:
        """`count` arrays (size, length), whose rows come from anywhere in the training text."""
        starts = self._rng.randint(len(self._train_ids) - length + 1, size=(count, size, 1))
        return list(self._train_ids[starts + np.arange(length)])

    def held_out(self, length: int) -> np.ndarray:
        """An array (rows, length), whose rows are spread evenly over the held-out text."""
        starts = np.linspace(0, len(self._valid_ids) - length, HELD_OUT // length, dtype=int)
        return self._valid_ids[starts[:, None] + np.arange(length)]
