"""Losses, and Accuracy."""

from math import prod

from ...formats.schema import Message
from ..shapes import axis_of, show
from ..traits import Labels, Traits
from .record import Given, LayerType, Setup, require


def _labels(given: Given, axis: int, ignoring: Message) -> Labels:
    scores, labels = given.inputs
    axis = axis_of(axis, scores)
    require(
        prod(scores) == scores[axis] * prod(labels),
        f"{show(labels)} labels do not fit {show(scores)} scores",
    )
    return Labels(axis, ignoring.ignore_label if ignoring.HasField("ignore_label") else None)


def _softmax_loss(given: Given) -> Setup:
    labels = _labels(given, given.spec.softmax_param.axis, given.settings)
    return Setup([()], Traits(labels=labels))


def _against_values(given: Given) -> Setup:
    first, second = given.inputs
    require(prod(first) == prod(second), "its bottoms differ in size")
    return Setup([()])


def _hinge_loss(given: Given) -> Setup:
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
    return Setup([()], Traits(labels=labels, only_reports=True))


TYPES = [
    LayerType("SoftmaxWithLoss", _softmax_loss, "loss_param", bottoms=(2, 2), is_loss=True),
    LayerType("EuclideanLoss", _against_values, bottoms=(2, 2), is_loss=True),
    LayerType(
        "SigmoidCrossEntropyLoss", _against_values, "loss_param", bottoms=(2, 2), is_loss=True
    ),
    LayerType(
        "HingeLoss",
        _hinge_loss,
        "hinge_loss_param",
        "norm:HingeNorm=L1",
        enums={"HingeNorm": "L1 L2"},
        bottoms=(2, 2),
        is_loss=True,
    ),
    LayerType(
        "Accuracy",
        _accuracy,
        "accuracy_param",
        "top_k:uint32=1 axis:int32=1 ignore_label:int32",
        bottoms=(2, 2),
    ),
]
