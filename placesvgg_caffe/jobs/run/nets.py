"""A model's prototxts in a run. They stay as they are, edits included, while the settings do."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...data.run_inputs import RunInputs
from ...data.views import as_stored
from ...formats import prototxt
from ...model.accounts import contradictions
from ...model.preprocessing import read_preprocessing, render_preprocessing, sidecar_of
from ...model.provenance import Provenance, as_typed
from ...net import messages
from ...runtime import outputs
from ...runtime.errors import InputError
from ...runtime.files import fingerprint, read_json, text_as_written
from ...runtime.generated import is_unedited, sealed, was_generated
from ...vgg.generate import ModelPaths
from ...vgg.nets import LOSS, PROBABILITIES
from .folder import RunFolder

Texts = Mapping[Path, str]  # by their place in the run
_SEED = re.compile(r"^([^#\n]*\brandom_seed\s*:\s*)(-?\d+)", re.MULTILINE)

log = logging.getLogger(__name__)


def _key(texts: Texts) -> str:
    return fingerprint(list(texts.values()))


def seed_in(solver: Path) -> int | None:
    found = _SEED.search(text_as_written(solver)) if solver.is_file() else None
    return int(found[2]) if found else None


def generate(
    run: RunFolder, name: str, render: Callable[..., Texts], basis: dict[str, Any], seed: int
) -> None:
    """`render` gives the files for a seed and a `basis`: the class names and the number of
    validation images. A change in those alone is no reason to give up edits."""
    stage, places = f"generate {name}", ModelPaths.standard(name).files()
    before, texts = run.stages.get(stage, {}), render(seed, **basis)
    present = {place: run.path / place for place in places if (run.path / place).is_file()}
    unedited = [place for place, path in present.items() if is_unedited(path)]
    if not before:  # the index was lost, but the unedited files still show their settings
        fit = unedited and all(
            text_as_written(present[place]) == texts.get(place)
            for place in unedited
            if place.stem != "deploy"  # which follows an edited training net
        )
        before = {"key": _key(texts)} if fit else {}
    if before.get("key") != _key(texts) and "basis" in before and len(unedited) < len(present):
        solvers = [path for path in present.values() if _is_solver(path)]
        old_seed = before.get("seed", next(filter(None, map(seed_in, solvers)), 0))
        is_shelved = old_seed != seed and _key(texts) in run.record["superseded"]
        if not is_shelved and before["key"] == _key(render(old_seed, **before["basis"])):
            basis = before["basis"]
            texts = render(seed, **basis)
            before = {"key": _key(texts)}
            for path in solvers if old_seed != seed else ():
                _set_seed(path, seed)
    if before.get("key") != _key(texts):
        cause = "has other settings now"
        if len(unedited) < len(present):
            cause += ", and new files without your edits"
        _shelve(run, name, list(present.values()), before.get("key"), cause)
        _take_back(run, texts)
    run.stages[stage] = {"key": _key(texts), "basis": basis, "seed": seed}
    run.save()
    for place, text in texts.items():
        path = run.path / place
        if path.is_file() and _is_damaged(path, text):
            _shelve(run, name, [path], None, f"had a damaged {path.name}")
        if not path.exists():
            outputs.write_text(path, text)


def _set_seed(solver: Path, seed: int) -> None:
    text, count = _SEED.subn(rf"\g<1>{seed}", text_as_written(solver))
    text += "" if count else f"\nrandom_seed: {seed}\n"
    outputs.write_text(solver, sealed(text) if is_unedited(solver) else text)


def _shelve(run: RunFolder, name: str, paths: list[Path], key: str | None, cause: str) -> None:
    if not paths:
        return
    shelf = run.new_shelf(f"generate {name}")
    for path in paths:
        outputs.move(path, shelf / path.name)
    if key:
        run.record["superseded"][key] = shelf.name
    log.info(f"{name} {cause}. What was there is now in {shelf}")


def _take_back(run: RunFolder, texts: Texts) -> None:
    if not (name := run.record["superseded"].pop(_key(texts), None)):
        return
    shelf = run.superseded / name
    for place in texts:
        if (shelf / place.name).is_file():
            outputs.move(shelf / place.name, run.path / place)
    outputs.remove_if_empty(shelf)
    log.info(f"Took the files in {shelf} back")


def _is_damaged(path: Path, whole: str) -> bool:
    """Cut off or overwritten. A slip in an edit is the user's to mend, and is reported later."""
    text = text_as_written(path)
    if is_unedited(path):
        return False
    is_cut_off = whole.startswith(text) or "\0" in text
    if is_cut_off:
        return not _is_complete(path)
    return not was_generated(path) and _parsed(path) is None


def _parsed(path: Path) -> Any:
    with suppress(InputError):
        if path.suffix == ".json":
            return read_json(path)
        return prototxt.parse(path, messages.Solver() if _is_solver(path) else messages.Net())
    return None


def _is_solver(path: Path) -> bool:
    return path.parent.name == "solvers"


def _is_complete(path: Path) -> bool:
    """Whether a file can do without the lines that are missing from its end."""
    content = _parsed(path)
    if content is None or path.suffix == ".json":
        return content is not None
    if _is_solver(path):
        return content.HasField("random_seed")
    return any(layer.name in (PROBABILITIES, LOSS) for layer in content.layer)


def follow_training(deploy: Path, inputs: RunInputs, used: Provenance) -> None:
    """Bring deploy.json in line with an edited training net, unless it was edited too."""
    sidecar, stored = sidecar_of(deploy), read_preprocessing(deploy)
    differences = contradictions(used, deploy)
    if not (stored and differences):
        return
    if not is_unedited(sidecar):
        trained, edited = next(iter(differences.values()))
        raise InputError(
            f"{inputs.train.graph.origin} trains with {trained}, but {sidecar} was edited and has "
            f"{edited}. Correct one of them, or remove {sidecar.name} to have it written again"
        )
    transform = inputs.train.feeds[0][1].spec.transform_param
    mean: str | list[float] = [as_typed(value) for value in transform.mean_value] or [0]
    if transform.mean_file:
        mean = os.path.relpath(inputs.solver.base / transform.mean_file, deploy.parent)
    size = used.size and as_stored(used.size)
    wanted = {"mean": mean, "scale": used.scale, "size": size, "classes": used.classes}
    wanted["resize"] = used.resize
    changed = replace(stored, **{key: wanted[key] for key in differences})  # type: ignore[arg-type]
    outputs.write_text(sidecar, sealed(render_preprocessing(changed)))
    log.info(
        f"{sidecar} now has {', '.join(then for then, _ in differences.values())}, as in training"
    )
