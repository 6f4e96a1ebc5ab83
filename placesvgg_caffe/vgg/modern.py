"""The modern recipe's training net and solver, made from those of the paper's."""

from ..formats.schema import Message, clone
from ..net import messages
from ..net.building import build_partly
from ..net.layers.sources import PARTNERS
from ..net.passes import batch_norm_names, with_batch_norm
from .nets import LOSS, set_rate
from .recipe import Modern, Regularisation

# Caffe's default, 0.999, would still remember weights of thousands of iterations ago.
_STATISTICS_RETENTION = 0.95
_STATISTICS_BATCHES = 60  # after which a twentieth of the earlier ones is left


def modern_net(
    train_val: Message, deploy: Message, modern: Modern, regularisation: Regularisation
) -> Message:
    hidden = build_partly(deploy, deploy.name).learned[:-1]
    net = with_batch_norm(train_val, [layer.name for layer in hidden])
    named = {spec.name: spec for spec in net.layer}
    for layer in hidden:
        spec, settings = named[layer.name], layer.kind.settings_of(named[layer.name])
        # A colour image has too few channels for an identity to be of use.
        takes_features = layer.convolves and layer is not hidden[0]
        filler = messages.Filler(type=modern.filler if takes_features else "msra")
        settings.weight_filler.CopyFrom(filler)
        settings.bias_term = False  # BatchNorm would take it away again
        settings.ClearField("bias_filler")
        set_rate(spec, 1)
        statistics, scale = (named[name] for name in batch_norm_names(layer.name))
        statistics.batch_norm_param.moving_average_fraction = _STATISTICS_RETENTION
        scale.param.extend([messages.Param(decay_mult=0)] * 2)
    for spec in net.layer:
        if spec.HasField("dropout_param"):
            spec.dropout_param.dropout_ratio = regularisation.dropout
    _augment(net, modern, regularisation)
    return net


def _augment(net: Message, modern: Modern, regularisation: Regularisation) -> None:
    """The validation loss stays plain, and so comparable with the paper's recipe."""
    data = net.layer[0]
    data.top.append(PARTNERS)
    data.data_param.shuffle = True  # or an image would have the same partner in every epoch
    data.transform_param.jitter = regularisation.jitter
    data.transform_param.mixup = regularisation.mixup
    place = [spec.name for spec in net.layer].index(LOSS)
    training = clone(net.layer[place])
    training.bottom.append(PARTNERS)
    training.include.add(phase="TRAIN")
    training.loss_param.label_smoothing = modern.label_smoothing
    net.layer[place].include.add(phase="TEST")
    net.layer.insert(place, training)


def modern_solver(plain: Message, modern: Modern) -> Message:
    solver = clone(plain)
    solver.ClearField("gamma")
    solver.ClearField("stepsize")
    solver.lr_policy, solver.power = "poly", 1
    solver.warmup_iter = round(modern.warmup * solver.max_iter)
    solver.statistics_iter = min(_STATISTICS_BATCHES, solver.max_iter // 4)
    solver.MergeFrom(messages.Solver(**modern.solver))
    return solver
