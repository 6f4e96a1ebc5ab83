import shlex
from pathlib import Path
from typing import Any

from ..jobs import kinds
from ..runtime.outputs import write_json
from . import console, flags
from .evaluate import describe


def add_arguments(parser: flags.Parser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    what = "class folders; or train/ with test/ or val/, MIT67 or SUN397"
    add("--data", type=Path, required=True, metavar="DIR", help=what)
    flags.add_output(parser, "--out", metavar="DIR", help="keep the classifier, as a model folder")
    add("--overwrite", action="store_true", help="set aside another model that is in --out")
    flags.add_sweep(parser)
    flags.add_blob(parser)
    add("--svm-c", type=flags.positive, metavar="C", help="default: by cross-validation")
    add("--skip-bad", action="store_true", help="leave out unreadable images")
    add("--no-cache", action="store_true", help="neither use nor keep features of other runs")
    flags.add_output(parser, "--json", kinds.TRANSFER, metavar="F", help="write the figures")


def run(args: flags.Args) -> None:
    from ..jobs.transfer import Transfer, open_transfer_set, transfer

    data = open_transfer_set(args.data)
    job = Transfer(
        how=flags.sweep(args),
        blob=args.blob,
        c=args.svm_c,
        out=args.out,
        overwrite=args.overwrite,
        skips_bad=args.skip_bad,
        caches=not args.no_cache,
    )
    with flags.scoring(args) as scoring:
        found = transfer(scoring, data, job)
    if args.json:
        write_json(args.json, found)
    partitions = found["partitions"]
    if partitions:
        several = (
            f" +- {found['spread']:.2f} over {len(partitions)} partitions" if partitions[1:] else ""
        )
        figure = f"{found['accuracy']:.2f}%{several}"
        print(f"Mean per-class accuracy: {figure} ({_classes(found)})")
    else:
        _print_cross_validation(found)
    costs = ", ".join(dict.fromkeys(f"{part['svm_c']:g}" for part in partitions or [found]))
    chosen = "" if args.svm_c else " by cross-validation"
    print(f"{found['protocol']['blob']}, L2 norm, linear SVM with C = {costs}{chosen}")
    print(describe(found["protocol"]))
    if args.out:
        fitted = "the first training split" if partitions else f"all {found['images']:,} images"
        print(f"Fitted on {fitted}. Use it with --model {shlex.quote(str(args.out))}")


def _classes(found: dict[str, Any]) -> str:
    measured, every = found["measured_classes"], found["classes"]
    return f"{every} classes" if measured == every else f"{measured} of the {every} classes"


def _print_cross_validation(found: dict[str, Any]) -> None:
    def interval(entry: dict[str, Any]) -> str:
        return "{:.0f} to {:.0f}%".format(*entry["interval"])

    rows = [["Class", "Images", "Measured", "Accuracy", "95% interval"]]
    for entry in found["by_class"]:
        is_measured = entry["accuracy"] is not None
        cells = [f"{entry['accuracy']:.0f}%", interval(entry)] if is_measured else ["", "too few"]
        rows.append([entry["name"], f"{entry['images']:,}", f"{entry['measured']:,}", *cells])
    console.print_table(rows)
    print(
        f"Mean per-class accuracy: {found['accuracy']:.2f}% ({interval(found)}; "
        f"{_classes(found)}, {found['folds']}-fold cross-validation)"
    )
