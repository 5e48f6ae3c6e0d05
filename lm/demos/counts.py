"""Probability from counts: joint, marginal and conditional.

Each (grade, hours) pair is written as a sentence of two words. An unsmoothed bigram model of those
sentences gives p(first) and p(second | first), as exact fractions.
"""

from lm.demos.report import Demo
from lm.models import NGram
from lm.tables import Table
from lm.training import train

GRADES = ["3.8", "3.8", "3.8", "3.8", "3.9", "3.9", "4.0", "4.0", "4.0"]
HOURS = ["10", "10", "10", "12", "10", "12", "10", "12", "12"]


def counted(first: list[str], second: list[str]) -> NGram:
    lines = [f"{a} {b}" for a, b in zip(first, second, strict=True)]
    return train("ngram", lines, order=2, smoothing="none", min_count=1, progress=False)


def run() -> Demo:
    by_grade = counted(GRADES, HOURS).fraction  # by_grade(hours, grade) is p(hours | grade)
    by_hours = counted(HOURS, GRADES).fraction
    after_a_4 = counted(GRADES[:-1], HOURS[:-1]).fraction  # one 4.0 has been drawn already
    answers = {
        "p(3.8)": by_grade("3.8"),
        "p(4.0, 12 hours)": by_grade("4.0") * by_grade("12", "4.0"),
        "p(two drawn are both 4.0)": by_grade("4.0") * after_a_4("4.0"),
        "p(4.0 | 12 hours)": by_hours("4.0", "12"),
        "p(3.9 or more | 10 hours)": by_hours("3.9", "10") + by_hours("4.0", "10"),
        "p(12 hours | 3.9)": by_grade("12", "3.9"),
    }
    pairs = list(zip(GRADES, HOURS, strict=True))
    counts = [[g, *(str(pairs.count((g, h))) for h in ("10", "12"))] for g in sorted(set(GRADES))]
    rows = [[question, str(p), f"{float(p):.4f}"] for question, p in answers.items()]
    parts = [
        f"{len(pairs)} students, by grade and by hours of study:",
        Table(["grade", "10 hours", "12 hours"], counts),
        "A probability is a count over a total. A condition narrows the total to one row or\n"
        "column. Drawing without replacement leaves one student fewer for the second draw.",
        Table(["question", "exactly", "about"], rows),
    ]
    return Demo(parts, answers)
