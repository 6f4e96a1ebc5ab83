import argparse
import tempfile
import time
from pathlib import Path

from . import costs, growth, inference, layers, tools, training
from .bench import Bench
from .tables import Table

_BESIDE_PEERS = ("Job", "Ours", "Best peer", "Ratio", "Difference")
SPEED = Table(
    "speed",
    _BESIDE_PEERS,
    {
        "score": inference.score,
        "train": training.train,
        "feed": training.feed,
        "pack": tools.pack,
        "svm": tools.svm,
        "transplant": tools.transplant,
    },
)
COSTS = Table(
    "costs",
    ("Job", "Cost"),
    {
        "start": costs.start_up,
        "commands": costs.commands,
        "threads": costs.feed_threads,
        "shared": costs.shared_machine,
    },
)
GROWTH = Table(
    "growth",
    ("Job", "Cost", "At ten times the input", "Factor"),
    {
        "images": growth.images,
        "photographs": growth.photographs,
        "lists": growth.lists,
        "copies": growth.copies,
        "transfer": growth.transfer,
        "runs": growth.runs,
        "layers": layers.layers,
        "solvers": layers.solvers,
    },
)
GPU = Table(
    "gpu", _BESIDE_PEERS, {"gpu-train": training.train_on_gpu, "gpu-score": inference.score_on_gpu}
)
TABLES = (SPEED, COSTS, GROWTH, GPU)


def main() -> None:
    known = [name for table in TABLES for name in (table.name, *table.jobs)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    what = f"tables or their jobs: {', '.join(known)}; default: speed costs"
    parser.add_argument("names", nargs="*", default=[SPEED.name, COSTS.name], help=what)
    parser.add_argument("--data", type=Path, help="class folders of JPEGs; default: drawn scenes")
    parser.add_argument("--deploy", type=Path, nargs="+", default=[], help="other nets to score")
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="placesvgg-bench-") as folder:
        bench = Bench(Path(folder), args.data, args.deploy)
        for table in TABLES:
            bench.use_gpu = table is GPU
            if table.name in args.names:
                table.write(table.measure(bench, table.jobs), bench)
            elif jobs := [name for name in table.jobs if name in args.names]:
                table.measure(bench, jobs)
    print(f"\nThis took {(time.monotonic() - start) / 60:.1f} minutes.")


main()
