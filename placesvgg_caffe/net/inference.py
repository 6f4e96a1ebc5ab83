"""A deploy net in which an image's scores depend on that image alone."""

from ..formats import schema
from ..formats.schema import Message


def for_inference(net: Message) -> Message:
    """Deploy files that were cut from a training net often keep its dropout or batch statistics."""
    net = schema.clone(net)
    for layer in net.layer:
        layer.ClearField("phase")
        statistics = layer.batch_norm_param
        if statistics.HasField("use_global_stats") and not statistics.use_global_stats:
            statistics.ClearField("use_global_stats")
    return net
