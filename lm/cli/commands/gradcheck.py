"""`lm gradcheck`: gradients against finite differences."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence

from lm.cli.arguments import add_loading, add_model_options, load_neural_model, use_device
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.errors import UserError
from lm.gradcheck import Check, check_model, check_ops, check_zoo, small_model
from lm.loading import find_model
from lm.models import MODELS, NeuralModel
from lm.options import at_least
from lm.tables import Table


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a name in the zoo, FILE.py:CLASS or a saved model (default: every op and model)",
    )
    parser.add_argument("--second-order", action="store_true", help="check second derivatives too")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the random inputs")
    add_loading(parser)
    add_model_options(parser)


def run(args: Namespace) -> int:
    use_device(args, args.device)
    order = 2 if args.second_order else 1
    at_least(0, seed=args.seed)
    if args.model is not None:
        ops, models = [], [check_model(_model_to_check(args), order, args.seed)]
    elif args.options:
        raise UserError("options of a model need its name, as in `lm gradcheck gru --layers 3`")
    else:
        ops, models = list(check_ops(order, args.seed)), list(check_zoo(order, args.seed))
    failed = [check for check in ops + models if not check.passed]
    if args.json:
        say_json({"passed": not failed, "ops": ops, "models": models})
        return int(bool(failed))
    if ops:
        say(Table(["op", "cases", "fused", "unfused"], list(_op_rows(ops))), end="\n\n")
    rows = [row for check in models for row in _parameter_rows(check)]
    say(Table(["model", "parameter", "shape", "fused", "unfused"], rows, left=3), end="\n\n")
    # One faulty op fails every model that uses it, and one report of it is enough.
    reports = [check.unfused if check.fused else check.fused for check in failed]
    for report in {report.op or report.function: report for report in reports[::-1]}.values():
        say(report, end="\n\n")
    total = len(ops + models)
    verdict = f"{len(failed)} of {total} FAILED" if failed else f"{total} of {total} passed"
    say(f"The figures are worst relative errors against finite differences. Checks: {verdict}.")
    return int(bool(failed))


def _model_to_check(args: Namespace) -> NeuralModel:
    if args.model in MODELS or not os.path.isfile(args.model):
        return small_model(find_model(args.model), args.options, args.seed)
    return load_neural_model(args, "gradients to check")


def _op_rows(checks: list[Check]) -> Iterator[Sequence[str]]:
    for name in sorted({check.name for check in checks}):
        cases = [check for check in checks if check.name == name]
        ways = [check.fused for check in cases], [check.unfused for check in cases]
        worst = [_error(max(r.worst_error for r in way), all(way)) for way in ways]
        yield [name, str(len(cases)), *worst]


def _parameter_rows(check: Check) -> Iterator[Sequence[str]]:
    ways = [{each.name: each for each in way.inputs} for way in (check.fused, check.unfused)]
    parameters = [each for each in (ways[0] | ways[1]).values() if each.name != "grad"]
    for i, parameter in enumerate(parameters):
        found = [way.get(parameter.name) for way in ways]
        worst = [_error(each.worst_error, each.passed) if each else "FAILED" for each in found]
        yield ["" if i else check.name, parameter.name, "×".join(map(str, parameter.shape)), *worst]
    if not parameters:
        yield [check.name, "", "", "FAILED", "FAILED"]


def _error(worst: float, passed: bool) -> str:
    return f"{worst:.1e}" if passed else f"FAILED {worst:.1e}"
