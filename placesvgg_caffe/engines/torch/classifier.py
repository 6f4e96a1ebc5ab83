"""A model as a plain PyTorch module, for its users' own code."""

from copy import deepcopy

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from ...data.preparation import Preparation
from ...formats.weights import Weights
from ...net.graph import Graph
from ...runtime.errors import InputError, some
from .module import Net, lower, tensors_of

_LUMINANCE = (0.299, 0.587, 0.114)


class Classifier(Net):
    """From N x 3 x H x W RGB in 0 to 1, to class scores before the softmax. Its children are
    Caffe's layers, under their names; only a dot becomes an underscore."""

    pixel_mean: Tensor
    colours: Tensor

    def __init__(self, graph: Graph, weights: Weights, preparation: Preparation) -> None:
        own = deepcopy({layer.name: weights[layer.name] for layer in graph.learned})
        super().__init__(lower(graph, tensors_of(graph, own, torch.device("cpu"))))
        self._input, self._scores = graph.sources[0].tops[0], graph.layers[-1].tops[0]
        self._scale = preparation.scale
        self._names = {x.name: wiring.name for x, wiring in zip(graph.computed, self._wiring)}
        mean = preparation.for_crops().mean.transpose(2, 0, 1)
        self.register_buffer("pixel_mean", torch.tensor(mean.copy()), persistent=False)
        grey = torch.tensor(_LUMINANCE).view(3, 1, 1) if preparation.channels == 1 else None
        self.register_buffer("colours", grey, persistent=False)
        self.requires_grad_().eval()

    def _plain_name(self, name: str) -> str:
        return name.replace(".", "_")

    def layer(self, name: str) -> nn.Module:
        """By its exact name in the prototxt."""
        if name not in self._names:
            raise InputError(f"there is no layer {name}. The last are {some([*self._names][::-1])}")
        return getattr(self, self._names[name])

    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        if images.dim() != 4 or not images.is_floating_point():
            raise InputError("the module takes N x 3 x H x W floats: RGB from 0 to 1")
        if self.colours is not None and images.shape[1] == 3:
            images = (images * self.colours).sum(1, keepdim=True)
        pixels = (images.flip(1) * 255 - self.pixel_mean) * self._scale
        blobs, _ = super().forward({self._input: pixels})
        return blobs[self._scores].flatten(1)


def unwrapped(module: object) -> Classifier:
    """Without what torch.compile or DataParallel put around it."""
    children = module.modules() if isinstance(module, nn.Module) else ()
    found = next((child for child in children if isinstance(child, Classifier)), None)
    sizes = [len(list(m.parameters())) for m in (module, found) if isinstance(m, nn.Module)]
    if found is None or sizes[0] != sizes[1]:
        raise InputError(
            "only a module from Model.module(), with no layers around it, can be saved"
        )
    return found


def weights_of(module: Classifier, graph: Graph) -> Weights:
    weights = {}
    for layer in graph.learned:
        state, roles = module.layer(layer.name).state_dict(), [p.role for p in layer.params]
        if not set(roles) <= set(state):
            raise InputError(
                f"the module's layer {layer.name} must have its own {' and '.join(roles)}. Make "
                "any pruning or parametrization permanent first"
            )
        weights[layer.name] = [_array(state[role]) for role in roles]
    return weights


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).numpy().copy(order="C")


@torch.no_grad()
def scores_of(module: Classifier, crops: np.ndarray) -> np.ndarray:
    """Of N x H x W x C bytes in RGB order, in float32 and without changing the module."""
    tested = deepcopy(module).to("cpu", torch.float32).eval()
    return tested(torch.from_numpy(crops).permute(0, 3, 1, 2) / 255).numpy()


def to_safetensors(module: Classifier, about: dict[str, str]) -> bytes:
    """Its state dict. The format allows no two names for one tensor."""
    tensors = {name: tensor.contiguous().clone() for name, tensor in module.state_dict().items()}
    return save(tensors, about)


def from_safetensors(module: Classifier, data: bytes) -> None:
    module.load_state_dict(load(data))
