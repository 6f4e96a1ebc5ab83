"""Losses, and the layers that only report on scores."""

from math import prod

from ...formats.schema import Message
from ..shapes import axis_of, show
from ..traits import Labels, Traits
from .record import Given, LayerType, Setup, require, support


def _labels(given: Given, axis: int, ignoring: Message) -> Labels:
    scores, labels = given.inputs[:2]
    axis = axis_of(axis, scores)
    require(
        prod(scores) == scores[axis] * prod(labels),
        f"{show(labels)} labels do not fit {show(scores)} scores",
    )
    return Labels(axis, ignoring.ignore_label if ignoring.HasField("ignore_label") else None)


def _softmax_loss(given: Given) -> Setup:
    labels = _labels(given, given.spec.softmax_param.axis, given.settings)
    require(0 <= given.settings.label_smoothing < 1, "label_smoothing must lie in [0, 1)")
    if len(given.inputs) > 2:
        are_partners = given.inputs[2] == (prod(given.inputs[1]), 2)
        support(are_partners, "SoftmaxWithLoss with a third bottom that is not mixup's")
    return Setup([()], Traits(labels=labels))


def _against_values(given: Given) -> Setup:
    support(not given.spec.loss_param.label_smoothing, f"label_smoothing in {given.spec.type}")
    first, second = given.inputs
    require(prod(first) == prod(second), "its bottoms differ in size")
    return Setup([()])


def _on_rows(given: Given) -> Setup:
    scores, labels = given.inputs
    axis = axis_of(1, scores)
    require(
        prod(scores) == scores[0] * scores[axis] and prod(labels) == scores[0],
        f"needs a row of scores for each label, not {show(scores)} for {show(labels)}",
    )
    return Setup([()], Traits(labels=Labels(axis, ignored=None)))


def _accuracy(given: Given) -> Setup:
    labels = _labels(given, given.settings.axis, given.settings)
    top_k, classes = given.settings.top_k, given.inputs[0][labels.axis]
    require(1 <= top_k <= classes, f"top_k is {top_k}, but there are {classes} classes")
    by_class = [(classes,)] if len(given.spec.top) > 1 else []
    return Setup([(), *by_class], Traits(labels=labels))


def _arg_max(given: Given) -> Setup:
    settings, shape = given.settings, given.inputs[0]
    if settings.HasField("axis"):
        axis = axis_of(settings.axis, shape)
        values, output = shape[axis], (*shape[:axis], settings.top_k, *shape[axis + 1 :])
    else:
        rows = 2 if settings.out_max_val else 1
        values, output = prod(shape[1:]), (shape[0], rows, settings.top_k, *[1] * (len(shape) - 3))
    require(1 <= settings.top_k <= values, f"top_k is {settings.top_k}, of {values} values")
    return Setup([output])


TYPES = [
    LayerType(
        "SoftmaxWithLoss",
        _softmax_loss,
        "loss_param",
        bottoms=(2, 3),
        is_loss=True,
        applies="Softmax",
    ),
    LayerType("MultinomialLogisticLoss", _on_rows, bottoms=(2, 2), is_loss=True),
    LayerType("EuclideanLoss", _against_values, bottoms=(2, 2), is_loss=True),
    LayerType(
        "SigmoidCrossEntropyLoss",
        _against_values,
        "loss_param",
        bottoms=(2, 2),
        is_loss=True,
        applies="Sigmoid",
    ),
    LayerType(
        "HingeLoss",
        _on_rows,
        "hinge_loss_param",
        "norm:HingeNorm@1=L1",
        enums={"HingeNorm": "L1@1 L2@2"},
        bottoms=(2, 2),
        is_loss=True,
    ),
    LayerType(
        "Accuracy",
        _accuracy,
        "accuracy_param",
        "top_k:uint32@1=1 axis:int32@2=1 ignore_label:int32@3",
        bottoms=(2, 2),
        only_reports=True,
    ),
    LayerType(
        "ArgMax",
        _arg_max,
        "argmax_param",
        "out_max_val:bool@1 top_k:uint32@2=1 axis:int32@3",
        only_reports=True,
    ),
]
