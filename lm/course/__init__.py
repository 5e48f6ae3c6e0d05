"""Assignments and their grading. docs/course.md is the instructor's guide.

There are three layers, each built on the one before:

    assignments/   a folder for each, with the solution, its tests and a README (assignment.py)
    plugin.py      what the tests run on, for student and grader alike. `check` (checks.py) holds
                   results to recorded answers (answers.py), and says where to look (lines.py)
    grading.py     `grade`: each submission (submissions.py) is tested in a process (worker.py)
                   under limits (process.py). `homework` (handout.py) records its answers so too
"""

from lm.course.parts import part
