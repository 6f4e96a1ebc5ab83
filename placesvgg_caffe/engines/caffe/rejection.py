"""What a Caffe would abort on. An installed one has the last word, since it may be any fork."""

from collections.abc import Iterator

from ...data.run_inputs import RunInputs
from ...formats.dialects import DIALECTS, Dialect, needs_torch
from ...formats.foreign import foreign_names
from ...formats.schema import Message
from ...net.solver import SolverFile
from ...runtime.errors import some
from .install import Caffe


def rejected_by(dialect: Dialect, caffe: Caffe | None, run: RunInputs) -> Iterator[str]:
    solver = run.solver
    files = {str(solver.path): solver.spec}
    files |= {net.origin: net.written for net in (solver.train, *solver.tests)}
    for origin, message in files.items():
        rejected = dialect.rejected(message)
        if needs_torch(rejected):
            yield (
                f"{origin}: {dialect.title} rejects {some(rejected, 30)}. It is in the torch "
                "dialect, which only --engine torch trains"
            )
            continue
        if caffe and (rejected or foreign_names(message)):
            rejected = _confirmed(caffe, solver, message, rejected)
        if rejected:
            yield f"{origin}: {dialect.title} rejects {some(rejected)}{_hint(dialect, solver)}"
    types = {spec.type for net in (run.train, *run.tests) for spec in net.graph.specs}
    if caffe and caffe.layer_types:
        lacking = types - caffe.layer_types
    else:
        lacking = types & dialect.lacks_layers
    if lacking:
        layers = some([f"the {name} layer" for name in sorted(lacking)], 30)
        yield f"{run.train.graph.origin}: {dialect.title} rejects {layers}"


def _confirmed(caffe: Caffe, solver: SolverFile, message: Message, doubted: list[str]) -> list[str]:
    is_solver = message is solver.spec
    complaint = caffe.complaint(solver.without_nets() if is_solver else message, is_solver)
    if complaint is None:
        return []
    # Its parser stops at the first.
    return doubted if any(name.split()[-1] in complaint for name in doubted) else [complaint]


def _hint(dialect: Dialect, solver: SolverFile) -> str:
    stem = solver.path.stem
    for other in DIALECTS:
        stem = stem.removesuffix(other.suffix)
    twin = solver.path.with_stem(stem + dialect.suffix)
    return f". Use {twin}" if twin != solver.path and twin.exists() else ""
