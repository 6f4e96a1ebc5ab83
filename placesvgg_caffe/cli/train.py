import shlex
from dataclasses import replace
from pathlib import Path

from ..runtime.errors import InputError
from ..runtime.signals import Effects
from . import flags
from .guard import keeping_results_true


def add_arguments(parser: flags.Parser) -> None:
    flags.add_start(parser)
    flags.add_engine(parser, training=True, ranks=True)
    flags.add_keeping(parser)
    for name, default in (("sigint", "stop"), ("sighup", "snapshot")):
        effects = ["stop", "snapshot", "none"]
        parser.add_argument(
            *flags.caffe_style(f"{name}_effect"),
            choices=effects,
            default=default,
            help=f"default: {default}",
        )
    parser.add_argument(
        "--dry-run", action="store_true", help="with --engine caffe: only print its command"
    )


def run(args: flags.Args) -> None:
    from ..jobs.train import resolved, train
    from ..net.solver import read_solver

    if args.dry_run and args.engine != "caffe":
        raise InputError("--dry-run goes with --engine caffe. 'placesvgg check' examines any run")
    engine, solver = flags.engine(args), read_solver(args.solver)
    training = flags.training(args, Effects(args.sigint_effect, args.sighup_effect))
    training = replace(training, keep=args.keep_snapshots)
    if args.dry_run:
        move = "" if solver.base == Path() else f"cd {shlex.quote(str(solver.base))} && "
        print(move + shlex.join(engine.command(solver, resolved(training))))
        return
    with keeping_results_true(solver.log_path) as begun:
        train(training, engine, on_start=begun)
