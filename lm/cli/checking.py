"""`lm gradcheck` and `lm audit`."""

import itertools
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence

from lm.cli.arguments import add_loading, add_model_file, add_model_options, load_model, use_device
from lm.cli.parser import Parser
from lm.cli.printing import say, say_json
from lm.errors import UserError
from lm.gradcheck import Check, check_model, check_ops, check_zoo, small_model
from lm.inference.audit import audit
from lm.loading import find_model
from lm.models import MODELS, NeuralModel
from lm.tables import Table
from lm.text import load_text


def gradcheck_arguments(parser: Parser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a name in the zoo, FILE.py:CLASS or a saved model (default: every op and model)",
    )
    parser.add_argument("--second-order", action="store_true", help="check second derivatives too")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the random inputs")
    parser.add_json()
    add_loading(parser)
    add_model_options(parser)


def gradcheck_command(args: Namespace) -> int:
    use_device(args.device)
    order = 2 if args.second_order else 1
    if args.seed < 0:
        raise UserError(f"--seed must be at least 0, not {args.seed}")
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
    if args.options:
        raise UserError(f"{args.model} is a saved model, and its options are fixed")
    model = load_model(args, args.model)
    if not isinstance(model, NeuralModel):
        raise UserError(f"{args.model} is no neural model, so it has no gradients to check")
    return model


def _op_rows(checks: list[Check]) -> Iterator[Sequence[str]]:
    for name, group in itertools.groupby(sorted(checks, key=_name), _name):
        cases = list(group)
        ways = [check.fused for check in cases], [check.unfused for check in cases]
        worst = [_error(max(r.worst_error for r in way), all(way)) for way in ways]
        yield [name, str(len(cases)), *worst]


def _name(check: Check) -> str:
    return check.name


def _parameter_rows(check: Check) -> Iterator[Sequence[str]]:
    ways = [{each.name: each for each in way.inputs} for way in (check.fused, check.unfused)]
    parameters = [each for each in (ways[0] | ways[1]).values() if each.name != "grad"]
    for i, parameter in enumerate(parameters):
        found = [way.get(parameter.name) for way in ways]
        worst = [_error(each.worst_error, not each.wrong) if each else "FAILED" for each in found]
        yield ["" if i else check.name, parameter.name, "×".join(map(str, parameter.shape)), *worst]
    if not parameters:
        yield [check.name, "", "", "FAILED", "FAILED"]


def _error(worst: float, passed: bool) -> str:
    return f"{worst:.1e}" if passed else f"FAILED {worst:.1e}"


def audit_arguments(parser: Parser) -> None:
    add_model_file(parser)
    parser.add_argument(
        "text", nargs="?", metavar="TEXT", help="a file or corpus (default: tokens drawn at random)"
    )
    parser.add_argument("--length", type=int, default=48, metavar="N", help="tokens (default: 48)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the random tokens")
    parser.add_argument("--encoding", default="utf-8", help="of the text (default: utf-8)")
    parser.add_json()


def audit_command(args: Namespace) -> int:
    model = load_model(args)
    text = args.text and load_text(args.text, model.vocabulary, model.unit, None, args.encoding)
    result = audit(model, text, length=args.length, seed=args.seed)
    (say_json if args.json else say)(result)
    return int(not result)
