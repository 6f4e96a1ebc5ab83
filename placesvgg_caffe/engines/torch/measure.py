"""`caffe test` and `caffe time`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ...data.fed_net import FedNet
from ...formats.log import output_lines, solver_log
from ...formats.weights import Weights
from ...net.matching import initialise
from ..tasks import Measurement
from .devices import Device, memory_advice
from .fast import rewrites
from .inputs import feed
from .module import Net, Step, as_list, lower, rounded, tensors_of


def measure(
    job: Measurement, net: FedNet, given: Weights, device: Device, dtype: torch.dtype
) -> None:
    solver_log.info(f"Running on {device.describe(dtype)}")
    graph = net.graph
    with memory_advice(f"Lower the batch size in {job.model}"):
        exact = tensors_of(graph, initialise(graph, given, seed=0), device.where)
        tensors = rounded(graph, exact, dtype)
        for layer in graph.learned:
            for param, tensor in zip(layer.params, tensors[layer.name]):
                tensor.requires_grad_(param.lr_mult != 0)
        steps = rewrites.for_training(lower(graph, tensors))
        run = _score_batches if job.command == "test" else _time_layers
        run(net, steps, job.iterations, device)


@torch.no_grad()
def _score_batches(net: FedNet, steps: list[Step], iterations: int, device: Device) -> None:
    module = Net(steps, keep=net.graph.outputs)
    solver_log.info(f"Running for {iterations} iterations.")
    sums: dict[str, np.ndarray] = {}
    loss = 0.0
    for index, batch in enumerate(feed(net, range(iterations), 0, device)):
        blobs, batch_loss = module(batch)
        loss += batch_loss.item()
        outputs = {name: blobs[name].double().ravel().cpu().numpy() for name in net.graph.outputs}
        sums = {name: values + sums.get(name, 0) for name, values in outputs.items()}
        for line in output_lines(outputs, {}):
            solver_log.info(f"Batch {index}, {line}")
    solver_log.info(f"Loss: {loss / iterations:g}")
    means = {name: total / iterations for name, total in sums.items()}
    for line in output_lines(means, net.graph.loss_weights):
        solver_log.info(line)


def _time_layers(net: FedNet, steps: list[Step], iterations: int, device: Device) -> None:
    spent = np.zeros((iterations + 1, len(steps), 2))

    def now() -> float:
        device.wait()
        return time.perf_counter() * 1000

    @contextmanager
    def timed(*cell: int) -> Iterator[None]:
        start = now()
        yield
        spent[cell] = now() - start

    solver_log.info("*** Benchmark begins ***")
    solver_log.info(f"Testing for {iterations} iterations.")
    for turn, blobs in enumerate(feed(net, range(iterations + 1), 0, device)):
        for index, step in enumerate(steps):
            # Cut off from the layers below, so that its backward pass is its own.
            given = (blobs[name] for name in step.layer.bottoms)
            inputs = [x.detach().requires_grad_(x.requires_grad).clone() for x in given]
            with timed(turn, index, 0):
                outputs = as_list(step.module(*inputs))
            blobs.update(zip(step.layer.tops, outputs))
            if ends := [y for y in outputs if y.requires_grad]:
                gradients = [torch.ones_like(y) for y in ends]
                with timed(turn, index, 1):
                    torch.autograd.backward(ends, gradients)
    means = spent[1:].mean(0)  # the first turn only warms up
    solver_log.info("Average time per layer: ")
    for step, (forward, backward) in zip(steps, means):
        solver_log.info(f"{step.layer.name:>10}\tforward: {forward:g} ms.")
        solver_log.info(f"{step.layer.name:>10}\tbackward: {backward:g} ms.")
    solver_log.info(f"Average Forward pass: {means[:, 0].sum():g} ms.")
    solver_log.info(f"Average Backward pass: {means[:, 1].sum():g} ms.")
    solver_log.info(f"Average Forward-Backward: {means.sum():g} ms.")
    solver_log.info(f"Total Time: {spent[1:].sum():g} ms.")
    solver_log.info("*** Benchmark ends ***")
