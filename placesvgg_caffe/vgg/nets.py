"""Deploy nets, and the training net that goes with any deploy net."""

from collections.abc import Sequence

from ..formats.dialects import Dialect
from ..formats.schema import Message
from ..net import messages
from ..net.building import build_partly
from ..net.layers import type_of
from .recipe import Recipe

# The names of the last layers.
PROBABILITIES, LOSS = "prob", "loss"


def _fillers(kind: str) -> dict[str, object]:
    weights = {"type": kind} | ({"std": 0.01} if kind == "gaussian" else {})
    return {"weight_filler": weights, "bias_filler": {"type": "constant", "value": 0}}


def vgg_net(name: str, blocks: Sequence[int], recipe: Recipe) -> Message:
    """A deploy net with the authors' layer names. Every Caffe reads its form of input."""
    net = messages.Net(name=name, input=["data"], input_dim=[10, 3, recipe.crop, recipe.crop])

    def add(name: str, kind: str, in_place: bool = False, **fields: object) -> None:
        below = net.layer[-1].top[0] if net.layer else "data"
        top = below if in_place else name
        net.layer.add(name=name, type=kind, bottom=[below], top=[top], **fields)

    fillers = _fillers(recipe.filler)
    for block, (count, width) in enumerate(zip(blocks, recipe.widths), 1):
        for place in range(1, count + 1):
            shape = {"num_output": width, "pad": [1], "kernel_size": [3]}
            add(f"conv{block}_{place}", "Convolution", convolution_param=shape | fillers)
            add(f"relu{block}_{place}", "ReLU", in_place=True)
        add(f"pool{block}", "Pooling", pooling_param={"pool": "MAX", "kernel_size": 2, "stride": 2})
    for number in (6, 7):
        add(
            f"fc{number}",
            "InnerProduct",
            inner_product_param={"num_output": recipe.fc_width} | fillers,
        )
        add(f"relu{number}", "ReLU", in_place=True)
        add(f"drop{number}", "Dropout", in_place=True, dropout_param={"dropout_ratio": 0.5})
    quiet = _fillers("gaussian")  # in any preset: large first scores kill ReLUs in a few steps
    add("fc8", "InnerProduct", inner_product_param={"num_output": recipe.classes} | quiet)
    add(PROBABILITIES, "Softmax")
    return net


def set_rate(layer: Message, factor: float) -> None:
    """Weights learn at `factor` times the rate. Biases learn twice as fast, and do not decay."""
    layer.ClearField("param")
    layer.param.add(lr_mult=factor, decay_mult=1)
    if type_of(layer).settings_of(layer).bias_term:
        layer.param.add(lr_mult=2 * factor, decay_mult=0)


def _data_layer(phase: str, recipe: Recipe, dialect: Dialect) -> Message:
    training = phase == "TRAIN"
    test_batch, _ = recipe.test_rounds(recipe.gpus if dialect.lists_devices else 1)
    layer = messages.Layer(
        name="data", type="Data", top=["data", "label"], include=[{"phase": phase}]
    )
    layer.data_param.source = recipe.train_db if training else recipe.val_db
    layer.data_param.backend = "LMDB"
    layer.data_param.batch_size = recipe.batch_size if training else test_batch
    transform = layer.transform_param
    transform.mirror = training and recipe.mirror
    if recipe.crop:
        transform.crop_size = recipe.crop
    # Or one JPEG of the other kind in an encoded database stops Caffe.
    setattr(transform, "force_gray" if recipe.is_grey else "force_color", True)
    if recipe.mean_file:
        transform.mean_file = recipe.mean_file
    else:
        transform.mean_value.extend(recipe.mean)
    if recipe.scale != 1:
        transform.scale = recipe.scale
    if training and recipe.crop and dialect.accepts("Transform.multi_scale"):
        sides = recipe.regularisation.crop_sides
        transform.multi_scale, transform.fix_crop = recipe.multi_scale, recipe.corners
        transform.max_distort = len(sides) - 1
        transform.scale_ratios.extend(_ratio(side, recipe.short_side) for side in sides)
    return layer


def _ratio(side: int, size: int) -> float:
    """The fork truncates size * ratio, so a ratio that floats cannot hold is rounded up."""
    return side / size if side * 1024 % size == 0 else round((side + 0.25) / size, 5)


def train_val_net(deploy: Message, recipe: Recipe, dialect: Dialect) -> Message:
    net = messages.Net(name=deploy.name)
    net.layer.extend(_data_layer(phase, recipe, dialect) for phase in ("TRAIN", "TEST"))
    for layer in net.layer:
        layer.top[0] = deploy.input[0]
    multiplying = {x.name for x in build_partly(deploy, deploy.name).learned if x.traits.multiplies}
    for spec in deploy.layer[:-1]:
        net.layer.append(spec)
        if spec.name in multiplying and not spec.param:
            set_rate(net.layer[-1], 1)
    bottoms = [deploy.layer[-1].bottom[0], "label"]
    net.layer.add(name=LOSS, type="SoftmaxWithLoss", bottom=bottoms, top=[LOSS])
    for k in (1, 5) if recipe.classes > 5 else (1,):
        layer = net.layer.add(name=f"top{k}", type="Accuracy", bottom=bottoms, top=[f"top{k}"])
        layer.include.add(phase="TEST")
        layer.accuracy_param.top_k = k
    return net
