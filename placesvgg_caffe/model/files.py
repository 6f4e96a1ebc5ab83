"""Finding a model's files, in whichever form it was given."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ..formats.solverstate import SNAPSHOT_NAME
from ..runtime import runs
from ..runtime.errors import InputError, some

DEPLOY_FILE, TRAIN_VAL_FILE = "deploy.prototxt", "train_val.prototxt"
WEIGHTS_FILE = "weights.caffemodel"
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors", ".tar", ".ckpt")  # PyTorch's


@dataclass(frozen=True)
class ModelFiles:
    weights: Path
    net: Path | None = None  # None if the weights must hold their own
    folder: Path | None = None  # if that is what was given, so that all of its files belong


def find_files(model: Path, weights: Path | None = None) -> ModelFiles:
    if model.is_dir():
        return _in_folder(model, weights)
    if weights:
        return ModelFiles(weights, model)
    if not model.is_file():
        raise InputError(f"model {model} does not exist")
    if is_prototxt(model):
        beside = [path.name for path in _caffemodels(model.parent)]
        hint = f". Beside it: {some(beside, 4)}" if beside else ""
        raise InputError(f"{model} is text, so it needs its caffemodel as --weights{hint}")
    if model.suffix in CHECKPOINT_SUFFIXES:
        raise InputError(f"{model} is not a Caffe model. 'placesvgg import' makes one of it")
    return ModelFiles(model)


def is_prototxt(path: Path) -> bool:
    # A failed download is text too, and is named as such later.
    if not path.is_file() or {".caffemodel", ".prototxt"} & set(path.suffixes):
        return ".prototxt" in path.suffixes
    with path.open("rb") as file:
        return b"\0" not in file.read(1 << 16)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _caffemodels(folder: Path) -> list[Path]:
    return [p for p in _visible(folder) if p.name.endswith((".caffemodel", ".caffemodel.h5"))]


def holds_caffe_files(folder: Path) -> bool:
    is_run = (folder / runs.INDEX).is_file()
    return is_run or bool(_caffemodels(folder)) or any(folder.glob("*.prototxt"))


def _in_folder(folder: Path, weights: Path | None) -> ModelFiles:
    if (folder / runs.INDEX).is_file():
        models = sorted(path.parent for path in folder.glob(f"models/*/{WEIGHTS_FILE}"))
        if len(models) != 1:
            choice = f"Choose one: {some(models)}" if models else "It has not finished"
            raise InputError(f"{folder} is a run with {len(models)} trained models. {choice}")
        folder = models[0]
    return ModelFiles(weights or _weights_in(folder), net_in(folder), folder)


def _weights_in(folder: Path) -> Path:
    """The only caffemodel, or the latest of one training's snapshots."""
    found = _caffemodels(folder)
    if folder / WEIGHTS_FILE in found:
        return folder / WEIGHTS_FILE
    if len(found) == 1:
        return found[0]
    if not found:
        raise InputError(f"{folder} holds no caffemodel. Give one as --weights")
    snapshots = [SNAPSHOT_NAME.fullmatch(path.name) for path in found]
    if not all(snapshots) or len({match[1] for match in snapshots if match}) > 1:
        names = some([path.name for path in found])
        raise InputError(f"{folder} holds several models: {names}. Choose one with --weights")
    return folder / max(filter(None, snapshots), key=lambda match: int(match[2]))[0]


def nets_in(folder: Path) -> list[Path]:
    return [
        p for p in _visible(folder) if p.suffix == ".prototxt" and "solver" not in p.name.lower()
    ]


def net_in(folder: Path) -> Path | None:
    """Its deploy file, or else its only net. Without either, the weights may hold the layers."""
    nets = nets_in(folder)
    for likely in (
        [path for path in nets if path.name == DEPLOY_FILE],
        [path for path in nets if "deploy" in path.name.lower()],
        [path for path in nets if path.name == TRAIN_VAL_FILE],
        nets,
    ):
        if len(likely) == 1:
            return likely[0]
    return None


def folders_above(file: Path) -> list[Path]:
    """A net's paths start where Caffe was run, which is usually one of these."""
    return list(file.resolve().parents[:4])


def find_named(name: str, beside: Path) -> Path | None:
    """A file that a net names. DIGITS keeps a data set's files in a folder next to the model's."""
    folder, parts = beside.resolve().parent, PureWindowsPath(name).parts
    places = [place / name for place in folders_above(beside)]
    moved = [folder.joinpath(*parts[-1:]), folder.parent.joinpath(*parts[-2:])][: len(parts)]
    return next((path for path in (*places, *moved) if path.is_file()), None)
