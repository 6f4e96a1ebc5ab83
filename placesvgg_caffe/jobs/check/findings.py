"""The facts, warnings and errors about one training run."""

from dataclasses import dataclass, field
from math import ceil, prod
from pathlib import Path

import numpy as np

from ...data.fed_net import FedNet, labels_of
from ...data.run_inputs import RunInputs
from ...engines.protocol import Engine
from ...formats.hdf5 import naming_problem
from ...model.accounts import contradictions
from ...model.preprocessing import sidecar_of
from ...net.graph import Graph
from ...net.zeros import never_learning
from ...runtime.errors import InputError, some
from ...runtime.generated import was_generated
from ...runtime.outputs import require_writable
from ..recording import preparation_of
from .pairs import compare_data
from .signal import DEAD, weakest_signal
from .survey import survey


@dataclass
class Findings:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError("\n".join(dict.fromkeys(self.errors)))


def check_run(run: RunInputs, engine: Engine) -> Findings:
    replicas = run.solver.replicas(engine.processes())
    found = Findings(errors=list(engine.refusals(run)))
    for named, used in run.solver.moved.items():
        found.warnings.append(f"{run.solver.path} names {named}, which is gone. Using {used}")
    for net in (run.train, *run.tests):
        _sources(net, found)
        _images(net, net is run.train, engine, found)
        _tables(net, net is run.train, found)
    if found.errors and (run.train.graph.unchecked or not run.train.readers):
        return found
    _size(run, replicas, found)
    _weights(run, found)
    _deploy_json(run, found)
    _tests(run, engine.testing_devices(replicas), found)
    names = [spec.name for spec in run.train.graph.specs]
    if run.solver.writes_hdf5 and (problem := naming_problem(names)):
        found.errors.append(f"{run.solver.path}: {problem}. Remove snapshot_format")
    try:
        require_writable(run.solver.log_path)
    except InputError as error:
        found.errors.append(f"the snapshot folder of {run.solver.path} is unusable: {error}")
    return found


def _sources(net: FedNet, found: Findings) -> None:
    graph = net.graph
    if any(layer.kind.source == "caller" for layer in graph.sources):
        found.errors.append(
            f"{graph.origin}: training needs Data, ImageData or HDF5Data layers as input"
        )
    if graph.unchecked:
        names = [spec.name for spec in graph.unchecked]
        found.facts.append(f"Not checked in {graph.origin}: {some(names, 4)}")


def _tables(net: FedNet, training: bool, found: Findings) -> None:
    for layer, table in net.tables:
        source = table.source
        title = "Training" if training else "Test"
        found.facts.append(f"{title} data: {len(source):,} rows in the files of {source.origin}")
        for top in (top for top in layer.tops if any(net.graph.label_limits(top))):
            labels = [source.read(number, [top])[0].ravel() for number in range(len(source.files))]
            if problem := net.label_problem(top, source.origin, np.concatenate(labels)):
                found.errors.append(problem)


def _images(net: FedNet, training: bool, engine: Engine, found: Findings) -> None:
    for layer, feed in net.feeds:
        seen = survey(feed, decode=not (engine.mixes_grey_and_colour or feed.forces_channels))
        origin = feed.source.origin
        found.facts.append(
            f"{'Training' if training else 'Test'} data: {len(feed.source):,} images in {origin}, "
            f"labels {seen.labels.min()} to {seen.labels.max()}"
            + ("" if seen.complete else f" in a sample of {len(seen.in_order)}")
        )
        if problem := net.label_problem(labels_of(layer), origin, seen.labels):
            found.errors.append(problem)
        if problem := feed.backend_problem():
            found.warnings.append(f"{net.graph.origin}: layer {layer.name}: {problem}")
        if seen.mixes_grey_and_colour:
            found.errors.append(
                f"{origin} mixes grey and colour images, on which Caffe aborts. "
                f"Add force_color: true to the transform_param of layer {layer.name}"
            )
        if training and seen.grouped_by_class and not feed.shuffles_at_once:
            found.warnings.append(
                f"{origin} is sorted by class, so each batch holds one class and the net will "
                "hardly learn. Pack it again, shuffled"
            )
        if layer.spec.transform_param.mixup and layer.tops[2] in net.graph.outputs:
            found.errors.append(
                f"{net.graph.origin}: layer {layer.name} mixes images, but no loss takes its top "
                f"{layer.tops[2]} to mix their labels. Add it to SoftmaxWithLoss, or set mixup: 0"
            )
        if not training and layer.spec.transform_param.mirror:
            found.warnings.append(
                f"{net.graph.origin}: layer {layer.name} has mirror: true in the TEST phase, which "
                "flips half the images at random and makes the scores vary. Remove it"
            )


def _size(run: RunInputs, replicas: int, found: Findings) -> None:
    graph, spec = run.train.graph, run.solver.spec
    tops = [top for layer in graph.sources for top in layer.tops]
    counts = [classes for top in tops for _, classes, _ in graph.label_limits(top)]
    found.facts += [f"Classes: {classes}" for classes in counts[:1]]
    if not graph.unchecked:
        activations = sum(prod(shape) for shape in graph.shapes.values())
        # Values, gradients and momentum; and each blob with its gradient.
        memory = 4 * (3 * graph.parameter_count + 2 * activations)
        found.facts += [
            f"Parameters: {graph.parameter_count:,}",
            f"Memory: about {ceil(memory / 2**20):,} MiB per device in float32",
        ]
    for feed in run.train.readers[:1]:
        batch = feed.batch_size * spec.iter_size * replicas
        epochs = spec.max_iter * batch / len(feed.source)
        found.facts += [
            f"Effective batch: {batch} = batch_size {feed.batch_size} x iter_size {spec.iter_size} "
            f"x {replicas} {'devices' if replicas > 1 else 'device'}",
            f"Epochs: {epochs:,.1f} in {spec.max_iter:,} iterations",
        ]


def _weights(run: RunInputs, found: Findings) -> None:
    graph, start = run.train.graph, run.start
    if run.weight_files and not run.state:
        found.facts += [f"Weights from {some(run.weight_files)}", *start.lines()]
    if empty := never_learning(graph, start.fresh):
        found.errors.append(
            f"{graph.origin}: these layers have neither a weight_filler type nor weights, so they "
            f"would start at zero and never learn: {some(empty, 30)}"
        )
    elif start.fresh and (signal := weakest_signal(run.train, start.copied)) < DEAD:
        found.warnings.append(
            f"with this initialisation the signal dies before the last layer (the scores vary by "
            f"about {signal:.0e}), so the loss is likely to stay at chance. Use msra fillers, or "
            "start from a trained shallower net with 'placesvgg transplant'"
        )
    for test in run.tests if not graph.unchecked else ():
        _test_weights(graph, test.graph, found)


def _test_weights(training: Graph, test: Graph, found: Findings) -> None:
    trained = {layer.name: [param.shape for param in layer.params] for layer in training.learned}
    for layer in test.learned:
        if trained.get(layer.name) == [param.shape for param in layer.params]:
            continue
        said = f"{test.origin}: the training net has no layer of the same name and shape as"
        is_constant = not (layer.traits.multiplies or layer.traits.normalises)
        if is_constant and layer.name not in trained:
            found.warnings.append(f"{said} {layer.name}, which keeps its filler's values")
        else:
            found.errors.append(f"{said} {layer.name}, so the test net would never get its weights")


def _deploy_json(run: RunInputs, found: Findings) -> None:
    """A generated net comes with a statement of the images that it is meant for."""
    net = Path(run.train.graph.origin)
    deploy = net.with_name("deploy.prototxt")
    if not was_generated(net):
        return
    for key, (trained, stated) in contradictions(preparation_of(run), deploy).items():
        said = f"{net} would train with {trained}, but {sidecar_of(deploy)} has {stated}"
        if key == "size":
            found.errors.append(f"{said}. Pack the images with that --size, or correct that file")
        else:
            found.warnings.append(f"{said}. Correct or remove that file before scoring")


def _tests(run: RunInputs, replicas: int, found: Findings) -> None:
    for test, rounds in zip(run.tests, run.solver.spec.test_iter):
        for feed in test.readers[:1]:
            source, per_round = feed.source, feed.batch_size * replicas
            seen, size = rounds * per_round, len(source)
            if seen != size:
                effect = "misses" if seen < size else "repeats"
                advice = (
                    f"Set test_iter: {size // per_round}"
                    if size % per_round == 0
                    else f"Make test_iter x batch_size x devices equal {size}"
                )
                found.warnings.append(
                    f"test_iter {rounds} reads {seen:,} of the {size:,} images in {source.origin}, "
                    f"so each test {effect} {abs(seen - size):,}. {advice}"
                )
            for training in run.train.readers[:1]:
                errors, warnings = compare_data(training.source, source)
                found.errors += errors
                found.warnings += warnings
