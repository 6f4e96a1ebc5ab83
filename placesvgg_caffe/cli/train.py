import shlex
from dataclasses import replace
from pathlib import Path

from ..runtime.errors import InputError
from . import flags
from .guard import keeping_results_true


def add_arguments(parser: flags.Parser) -> None:
    flags.add_start(parser)
    flags.add_engine(parser, training=True)
    flags.add_devices(parser)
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
    from ..formats.solver import read_solver
    from ..jobs.train import Training, caffe_command, train
    from ..runtime.signals import Effects

    effects = Effects(args.sigint_effect, args.sighup_effect)
    training = Training(args.solver, args.weights, args.snapshot, effects=effects)
    if not args.dry_run:
        with keeping_results_true(read_solver(args.solver).log_path) as begun:
            train(replace(training, on_start=begun), flags.compute(args))
    elif args.engine == "caffe":
        solver = read_solver(args.solver)
        move = "" if solver.base == Path() else f"cd {shlex.quote(str(solver.base))} && "
        print(move + shlex.join(caffe_command(solver, training, flags.compute(args))))
    else:
        raise InputError("--dry-run goes with --engine caffe. 'placesvgg check' examines any run")
