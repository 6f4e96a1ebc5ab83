from pathlib import Path

from . import flags


def add_arguments(parser: flags.Parser) -> None:
    is_test = parser.prog.endswith("test")
    add, named = parser.add_argument, flags.caffe_style
    add(
        *named("model"),
        type=Path,
        required=True,
        metavar="NET",
        help="a prototxt, or a model in any other form",
    )
    add(*named("weights"), type=Path, metavar="W", help="caffemodel")
    add(
        *named("iterations"), type=flags.count, default=50, metavar="N", help="batches; default: 50"
    )
    add(*named("stage"), type=flags.names, default=[], metavar="A,B", help="the net's stages")
    add(*named("level"), type=int, default=0, metavar="N", help="the net's level")
    if is_test:
        parser.set_defaults(phase="TEST", size=None)
    else:
        add(*named("phase"), choices=["TRAIN", "TEST"], default="TRAIN", help="default: TRAIN")
        add("--size", type=flags.size, metavar="N|HxW", help="of a lone caffemodel's input")
    flags.add_engine(parser)


def run(args: flags.Args) -> None:
    from ..engines.tasks import Measurement
    from ..jobs.measure import measure

    job = Measurement(
        args.command, args.model, args.weights, args.iterations, args.phase, args.level, args.stage
    )
    measure(job, flags.engine(args), args.size)
