"""Grades, and the forms that they go out in: feedback, a table, CSV, JSON and Gradescope's."""

import csv
import io
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from lm.course.parts import out_of
from lm.tables import Table, visible


@dataclass(frozen=True)
class PartGrade:
    name: str
    score: float
    max_score: float
    feedback: str


@dataclass(frozen=True)
class Grade:
    """One submission's. `notes` are about it as a whole: which file was graded, how it imported."""

    name: str
    path: str
    parts: list[PartGrade]
    notes: list[str]

    @property
    def score(self) -> float:
        return round(sum(part.score for part in self.parts), 2)

    @property
    def max_score(self) -> float:
        return round(sum(part.max_score for part in self.parts), 2)

    def __repr__(self) -> str:
        """The feedback for the student."""
        sections = [f"{visible(self.name)}: {out_of(self.score, self.max_score)}", *self.notes]
        for part in self.parts:
            heading = f"{part.name}: {out_of(part.score, part.max_score)}"
            sections.append(f"{heading}\n{textwrap.indent(part.feedback, '    ')}".rstrip())
        return visible("\n\n".join(sections), keep="\n")

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "score": self.score, "max_score": self.max_score} | asdict(self)

    def to_gradescope(self) -> dict[str, Any]:
        """The contents of results.json. Everything is marked as text, and so never read as HTML."""
        tests = [
            {
                "name": part.name,
                "score": part.score,
                "max_score": part.max_score,
                "status": "passed" if part.score == part.max_score else "failed",
                "output": part.feedback,
            }
            for part in self.parts
        ]
        formats = dict.fromkeys(["output_format", "test_output_format", "test_name_format"], "text")
        return {"score": self.score, "output": "\n\n".join(self.notes), **formats, "tests": tests}


@dataclass(frozen=True)
class Grades:
    """A class's, in the order in which the submissions were given."""

    assignment: str
    seed: int
    submissions: list[Grade]

    def __repr__(self) -> str:
        rows = [
            [each.name, _parts_lost(each), out_of(each.score, each.max_score)]
            for each in self.submissions
        ]
        notes = [f"{each.name}: {note}" for each in self.submissions for note in _headlines(each)]
        return str(Table(["submission", "points lost in", "score"], rows, left=2, notes=notes))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"submissions": [each.to_dict() for each in self.submissions]}

    def to_csv(self) -> str:
        """A row for each submission, and a column for each part."""
        writer = csv.writer(text := io.StringIO())
        parts = [part.name for each in self.submissions[:1] for part in each.parts]
        writer.writerow(["name", "score", "max_score", *parts, "notes"])
        for each in self.submissions:
            scores = [each.score, each.max_score, *(part.score for part in each.parts)]
            notes = " ".join(_headlines(each))
            writer.writerow([_as_text(each.name), *(f"{x:g}" for x in scores), _as_text(notes)])
        return text.getvalue()


def _parts_lost(grade: Grade) -> str:
    lost = [part.name for part in grade.parts if part.score < part.max_score]
    if len(lost) == len(grade.parts):
        return "every part"
    return ", ".join(lost[:3]) + (f" and {len(lost) - 3} more" if len(lost) > 3 else "")


def _headlines(grade: Grade) -> list[str]:
    """The first line of each note."""
    return [note.partition("\n")[0] for note in grade.notes]


def _as_text(cell: str) -> str:
    """A spreadsheet would run =1+1, and read 007 as 7. An apostrophe in front stops both."""
    return visible(f"'{cell}" if cell and not cell[0].isalpha() else cell)
