"""Which of a student's lines to show: those behind an error, or behind a wrong result."""

import ast
import functools
import inspect
import linecache
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from types import FrameType

MOST = 6  # lines that are worth listing


def quote(file: str, number: int) -> str:
    return f"  {Path(file).name}, line {number}: {linecache.getline(file, number).strip()[:160]}"


def trail(stack: Iterable[tuple[FrameType, int]], folder: Path) -> list[str]:
    """The lines of a stack that are in the student's folder, but for those of tests."""
    places = [(frame.f_code.co_filename, number) for frame, number in stack]
    own = [place for place in dict.fromkeys(places) if is_students(place[0], folder)]
    return [quote(*place) for place in own[-MOST:]]


@functools.cache
def is_students(file: str, folder: Path) -> bool:
    path = Path(file)
    # Their folder may hold an environment too, or a clone of this project.
    is_library = {"site-packages", "minigrad", "lm"} & set(path.parts[len(folder.parts) :])
    return path.is_relative_to(folder) and not is_library and not path.name.startswith("test_")


class Source:
    """A function's source, read for what flows into each of the values that it returns.

    `outputs` holds their expressions. `return loss, (dW, db)` has three.
    """

    def __init__(self, function: Callable) -> None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.file = code.co_filename if code else ""
        tree = ast.parse("".join(linecache.getlines(self.file)))
        functions = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]
        body = [each.body for each in functions if code and _start(each) == code.co_firstlineno]
        self.statements = list(_in_order(body[0])) if body else []
        returns = [each for each in self.statements if isinstance(each, ast.Return)]
        only = returns[0].value if len(set(returns)) == 1 else None
        self.outputs = list(_flattened(only)) if only else []

    def names(self) -> list[str | None]:
        """The variable that each output is, if it is one."""
        return [each.id if isinstance(each, ast.Name) else None for each in self.outputs]

    def suspects(self, wrong: Collection[int], right: Collection[int]) -> list[str]:
        """The lines that feed the wrong outputs and no right one. At best, they feed them all."""
        if not wrong or max([*wrong, *right]) >= len(self.outputs):
            return []
        cleared = set().union(*(self._feeding(self.outputs[i]) for i in right))
        lines = [self._feeding(self.outputs[i]) - cleared for i in wrong]
        found = set.intersection(*lines) or set.union(*lines)
        found |= {self.outputs[i].lineno for i in wrong if not self.names()[i]}
        return [quote(self.file, number) for number in sorted(found)] if len(found) <= MOST else []

    def feeds_first(self, output: int) -> bool:
        """Whether the first output is computed from this one, as from a gate but not a gradient."""
        return self._feeding(self.outputs[output]) <= self._feeding(self.outputs[0])

    def _feeding(self, output: ast.expr) -> set[int]:
        """A backward slice, by the names of variables."""
        needed, lines = _names(output), set()
        for statement in reversed(self.statements):
            if _written(statement) & needed:
                needed |= _names(statement)
                if not ast.unparse(statement).endswith(" = cache"):  # that line is given
                    lines.add(statement.lineno)
        return lines


def _start(function: ast.FunctionDef) -> int:
    return min([function.lineno, *(each.lineno for each in function.decorator_list)])


def _in_order(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Simple statements as they might run. A loop runs twice, since one turn feeds the next."""
    for statement in body:
        if not hasattr(statement, "body"):
            yield statement
        elif not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            if isinstance(statement, ast.For):  # its first line sets a variable, and may be wrong
                yield ast.Assign([statement.target], statement.iter, lineno=statement.lineno)
            inner = [*statement.body, *getattr(statement, "orelse", [])]
            for _ in range(2 if isinstance(statement, ast.For | ast.While) else 1):
                yield from _in_order(inner)


def _flattened(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.Tuple):
        for each in node.elts:
            yield from _flattened(each)
    else:
        yield node


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - {"np"}


def _written(statement: ast.stmt) -> set[str]:
    """The variables that a statement sets or changes."""
    match statement:
        case ast.Assign(targets=targets):
            return {name for target in targets for name in _bases(target)}
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            return set(_bases(target))
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner), args=arguments)):
            # states.append(h) changes its owner, and np.add.at(dM, ...) its first argument.
            is_numpy = not _names(owner)
            return set(_bases(arguments[0] if is_numpy and arguments else owner))
    return set()


def _bases(target: ast.expr) -> Iterator[str]:
    """dW, for each of `dW`, `dW[k]` and `dW.flat`."""
    match target:
        case ast.Name(id=name):
            yield name
        case ast.Subscript(value=base) | ast.Attribute(value=base) | ast.Starred(value=base):
            yield from _bases(base)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            for each in targets:
                yield from _bases(each)
