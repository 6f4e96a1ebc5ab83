"""The `placesvgg` program: the only code that sees arguments or prints.

Each command's module imports its job inside `run`, so that start-up stays quick.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..runtime.errors import InputError, Interrupted
from . import console, process

COMMANDS = {
    "demo": "run the whole recipe, small, on scenes that it draws itself",
    "reproduce": "pack, train, transplant, evaluate and transfer, in one go",
    "generate": "write the VGG nets and their solvers",
    "pack": "pack images into an LMDB, with their mean",
    "check": "find the mistakes in a solver, its net, data and weights",
    "train": "train or resume a solver",
    "test": "score a net's TEST phase, like 'caffe test'",
    "time": "time each layer, like 'caffe time'",
    "transplant": "start a deeper net from VGG-11's layers",
    "evaluate": "measure top-1 and top-5 accuracy over ten views",
    "features": "write a layer's values for every image",
    "transfer": "fit a linear SVM to a model's features, measure it and keep it",
    "predict": "name the scene in photographs",
    "import": "make a model folder of a Caffe model or a PyTorch checkpoint",
    "export": "write a model as ONNX, as a torch.export program or as a state dict",
    "report": "write an HTML page about a run or some logs",
    "compare": "put runs in one table, with the settings that differ and paired tests",
}
_MODULES = {"import": "importer", "test": "measure", "time": "measure"}
_SHARED_AMONG_RANKS = ("train", "evaluate", "features", "check")


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="placesvgg",
        description="Reproduce and use the Places205-VGGNet scene models, on Caffe or on PyTorch.",
        epilog="'placesvgg COMMAND --help' explains one command.",
    )
    parser.add_argument("--version", action="version", version=f"placesvgg {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if name == chosen:
            module = import_module(f".{_MODULES.get(name, name)}", __name__)
            command.set_defaults(run=module.run, outputs={})
            module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    process.configure()
    args = _parser(arguments[0]).parse_args(arguments)
    args.arguments = arguments
    from ..runtime.launchers import find_place
    from .cores import take_share_of_cores
    from .guard import guarded

    who, leads = "", True
    try:
        place = find_place()
        who = f" on rank {place.rank}" if place.size > 1 else ""
        if place.size > 1 and args.command not in _SHARED_AMONG_RANKS:
            raise InputError(
                f"{args.command} runs as one process, but {place.launcher} makes it {place.size}"
            )
        take_share_of_cores(place)
        leads, caffe_log = place.rank == 0, args.command in ("train", "test", "time")
        with console.attached(leads, caffe_log), guarded(args, writes=leads):
            args.run(args)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        console.drop_output()
        return 128 + signal.SIGPIPE
    except (InputError, OSError, MemoryError) as error:
        console.say(f"Error{who}: {_cause(error)}")
        return 1
    except Interrupted as stop:
        again = args.command in ("reproduce", "demo")
        if leads:
            console.say("Stopped. The same command continues the run." if again else stop)
        return 128 + stop.signal
    except KeyboardInterrupt:
        console.say("Stopped.")
        return 128 + signal.SIGINT
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
