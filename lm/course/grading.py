"""Grading: the solution gives the answers, and each submission is tested against them."""

import json
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import minigrad as mg
from lm.course.answers import ANSWERS_FILE
from lm.course.assignment import Assignment, Files, find_assignment
from lm.course.grades import Grade, Grades, PartGrade
from lm.course.jobs import TRAINING, Job, Run
from lm.course.parts import Outcome
from lm.course.submissions import Submission, names_of, read_submission
from lm.errors import UserError
from lm.options import BaseOptions, option, split_options
from lm.text import FilePath

REPLACED = "This ran with the solution's earlier parts in place of yours."


@dataclass(frozen=True)
class GradingOptions(BaseOptions):
    seed: int = option(0, "for the tests' inputs; no seed gives the handout's", minimum=0)
    timeout: float = option(
        10.0, f"seconds for each test, and {TRAINING} times as many if it trains", above=0
    )
    memory: int = option(1024, "megabytes for each submission", minimum=1)
    training: bool = option(True, "run the tests that train on real text")
    jobs: int | None = option(None, "submissions at a time (default: one a core)", minimum=1)


def grade(
    assignment: FilePath,
    submissions: Iterable[FilePath] | FilePath,
    on_grade: Callable[[Grade], None] | None = None,
    **options: object,
) -> Grades:
    """Grade files or folders. The options are those of `lm grade`; `on_grade` gets each in turn."""
    (settings,) = split_options(options, GradingOptions, owner="grade")
    given = [submissions] if isinstance(submissions, str | os.PathLike) else submissions
    paths = [Path(path).expanduser() for path in given]
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"there is no submission {missing[0]}")
    grader = Grader(find_assignment(assignment), str(settings.seed), settings)
    names, grades = names_of(paths, grader.assignment.file), []
    with ThreadPoolExecutor(settings.jobs or mg.get_num_threads()) as pool:
        try:
            for each in pool.map(grader.grade, names, paths):
                grades.append(each)
                if on_grade:
                    on_grade(each)
        finally:
            grader.cancel.set()  # after Ctrl-C, the workers must not run on
    return Grades(grader.assignment.name, settings.seed, grades)


class Grader:
    """An assignment, with the answers that its solution gives for one seed."""

    def __init__(self, assignment: Assignment, seed: str, options: GradingOptions) -> None:
        self.assignment, self.cancel, self.answers = assignment, threading.Event(), b"{}"
        self.job = Job(assignment.file, seed, options.timeout, options.memory, options.training)
        run = self.run(self.job, {assignment.file: assignment.solution})
        _check_solution(run, assignment.name)
        self.tests, self.answers = run.tests, json.dumps(run.answers).encode()
        self.parts = list(dict.fromkeys(worth.part for worth in self.tests.values()))

    def grade(self, name: str, path: Path) -> Grade:
        submission = read_submission(path, self.assignment, self.parts)
        outcomes = dict.fromkeys(self.tests, Outcome(0, ""))
        notes = list(submission.notes)
        if submission.files:
            runner = _TestRunner(self, submission)
            outcomes, notes = runner.best_outcomes(), notes + runner.notes
        return Grade(name, str(path), [self._part(each, outcomes) for each in self.parts], notes)

    def _part(self, name: str, outcomes: dict[str, Outcome]) -> PartGrade:
        tests = [(w.points, outcomes[test]) for test, w in self.tests.items() if w.part == name]
        score = sum(points * outcome.credit for points, outcome in tests)
        feedback = dict.fromkeys(outcome.feedback for _, outcome in tests if outcome.feedback)
        max_score = sum(points for points, _ in tests)
        return PartGrade(name, round(score, 2), round(max_score, 2), "\n\n".join(feedback))

    def earlier_parts(self, test: str) -> list[str]:
        return self.parts[: self.parts.index(self.tests[test].part)]

    def run(self, job: Job, work: Files) -> Run:
        from lm.course.process import run_worker  # here, so that `import lm` needs no psutil

        given = self.assignment.files
        files = {f"tests/{name}": each for name, each in given.items()}
        data = {name: each for name, each in given.items() if not name.startswith("test_")}
        files |= {f"work/{name}": each for name, each in (data | work).items()}
        files |= {f"tests/{ANSWERS_FILE}": self.answers, "solution.py": self.assignment.solution}
        return run_worker(job, files, self.cancel)


def _check_solution(run: Run, name: str) -> None:
    """If the solution can't earn everything, neither could a student."""
    if run.stopped:
        raise UserError(
            f"the solution of {name} itself {run.stopped} in {run.test or 'its import'}. "
            "`lm grade` has --timeout and --memory."
        )
    failed = [f"{test}: {each.feedback}" for test, each in run.outcomes.items() if each.credit < 1]
    if faults := run.notes + failed:
        raise UserError(f"the solution of {name} does not pass its own tests.\n{faults[0]}")
    if not run.tests:
        raise UserError(f"test_{name}.py has no test to run. Mark each with @part(NAME, points).")


class _TestRunner:
    """One submission's tests, in as many processes as it takes to get through them."""

    def __init__(self, grader: Grader, submission: Submission) -> None:
        self.grader, self.files, self.job = grader, submission.files, grader.job
        self.notes: list[str] = []
        self.fatal: set[str] = set()  # the tests that ended their process

    def best_outcomes(self) -> dict[str, Outcome]:
        """Test the file as it is. Then give each failed test the solution's earlier parts.

        The second try keeps a mistake from costing the parts that build on it. The first lets a
        student's parts agree among themselves in their own way, as on what a cache holds.
        """
        tests, earlier = self.grader.tests, self.grader.earlier_parts
        outcomes = self._outcomes({test: [] for test in tests})
        failed = [test for test in tests if outcomes[test].credit < 1]
        faulty = {tests[test].part for test in failed}
        after_fault = {test for test in failed if faulty & set(earlier(test))}
        # A test that hung though all earlier parts are right would only hang again. One that
        # trains is the exception, since a right earlier part may be too slow to train with.
        skipped = {test for test in self.fatal - after_fault if not tests[test].trains}
        again = {test: earlier(test) for test in failed if earlier(test) and test not in skipped}
        for test, second in self._outcomes(again).items():
            first = outcomes[test]
            # In a tie, the second try's feedback is free of the earlier parts' mistakes.
            is_clearer = second.credit == first.credit and test in after_fault
            if second.credit > first.credit or is_clearer:
                note = f"\n{REPLACED}" if second.feedback not in ("", first.feedback) else ""
                outcomes[test] = Outcome(second.credit, second.feedback + note)
        return outcomes

    def _outcomes(self, tests: dict[str, list[str]]) -> dict[str, Outcome]:
        """Run tests, each with the named parts replaced. A crash or a hang costs only its test."""
        outcomes: dict[str, Outcome] = {}
        while tests:
            run = self.grader.run(replace(self.job, tests=tests), self.files)
            outcomes |= run.outcomes
            self.notes += [note for note in run.notes if note not in self.notes]
            if run.test is None and run.line == self.job.stop_at:  # there is no less to import
                outcomes |= dict.fromkeys(tests, Outcome(0, ""))
            elif run.test is None:
                self._stop_import(run)
            elif run.test not in outcomes:
                outcomes[run.test] = Outcome(0, _why_it_stopped(run, run.test))
                self.fatal.add(run.test)
                # Later parts would call the same function, and each wait for the time limit.
                part, earlier = self.grader.tests[run.test].part, self.grader.earlier_parts
                tests = {
                    t: [*names, part] if part in earlier(t) else names for t, names in tests.items()
                }
            tests = {test: names for test, names in tests.items() if test not in outcomes}
        return outcomes

    def _stop_import(self, run: Run) -> None:
        """Next time, import only what is above the statement that the worker died in."""
        self.job = replace(self.job, stop_at=run.line)
        self.notes.append(
            _why_it_stopped(run, "Importing the file")
            + f"\nOnly what is above line {run.line} was graded. "
            'Put trial runs under `if __name__ == "__main__":`.'
        )


def _why_it_stopped(run: Run, what: str) -> str:
    place = "\nIt was last seen at:" if run.at else ""
    return "\n".join([f"{what} {run.stopped or 'ended the tests'}.{place}", *run.at])
