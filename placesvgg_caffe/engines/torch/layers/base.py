"""What the modules of all layer types have in common."""

from collections.abc import Sequence

from torch import Tensor, nn

from ....net.graph import Layer


class LayerModule(nn.Module):
    """A subclass has the name of its layer type, and its `forward` takes the bottoms.

    `read` turns the layer into plain values, because `torch.compile` cannot look into a message.
    """

    # Whether its output is a new tensor that its backward pass can do without.
    may_be_overwritten = False

    def __init__(self, layer: Layer, blobs: Sequence[Tensor]) -> None:
        super().__init__()
        self.training = layer.training
        for param, blob in zip(layer.params, blobs):
            if isinstance(blob, nn.Parameter):
                self.register_parameter(param.role, blob)
            else:
                self.register_buffer(param.role, blob)
        self.read(layer)

    def read(self, layer: Layer) -> None:
        pass

    def optional(self, *roles: str) -> None:
        """Make these None where the layer lacks them."""
        for role in roles:
            if not hasattr(self, role):
                self.register_parameter(role, None)
