"""A Caffe net, put together from a checkpoint's tensors. Their shapes give every size."""

import numpy as np

from ...formats.weights import Weights
from ...net import messages

Tensors = dict[str, np.ndarray]

# Caffe's sums of statistics settle at about this weight, so training goes on from them gently. As a
# power of two it changes no digit.
_BATCHES = 1024


def take(tensors: Tensors, module: str, *parts: str) -> list[np.ndarray]:
    """Some of a module's tensors, which are then no longer in `tensors`."""
    return [tensors.pop(f"{module}.{part}") for part in parts]


class Assembly:
    """Each method adds layers above a blob and returns the new blob. A layer has the name of its
    PyTorch module, with underscores for dots. Tensors are taken out as they are used."""

    def __init__(self, tensors: Tensors, channels: int) -> None:
        self.tensors, self.layers = dict(tensors), messages.Net().layer
        self.weights: Weights = {}
        self.channels = {"data": channels}

    def has(self, module: str) -> bool:
        return f"{module}.weight" in self.tensors

    def children(self, pattern: str, first: int = 0) -> list[str]:
        """The modules that a pattern such as 'layer1.{}' names, counting up until one is absent."""
        names: list[str] = []
        while any(key.startswith(pattern.format(first + len(names)) + ".") for key in self.tensors):
            names.append(pattern.format(first + len(names)))
        return names

    def kernel(self, module: str) -> int:
        return self.tensors[f"{module}.weight"].shape[-1]

    def _own(self, module: str) -> list[np.ndarray]:
        has_bias = f"{module}.bias" in self.tensors
        return take(self.tensors, module, "weight", *["bias"] * has_bias)

    def add(
        self,
        name: str,
        kind: str,
        *bottoms: str,
        blobs: list[np.ndarray] | None = None,
        in_place: bool = False,
        channels: int | None = None,
        **settings: object,
    ) -> str:
        name = name.replace(".", "_")
        top = bottoms[0] if in_place else name
        self.layers.add(name=name, type=kind, bottom=bottoms, top=[top], **settings)
        self.channels[top] = channels or self.channels[bottoms[0]]
        if blobs:
            self.weights[name] = blobs
        return top

    def convolve(self, x: str, module: str, stride: int = 1) -> str:
        """Padded so that a stride of 1 keeps the size."""
        blobs = self._own(module)
        outputs, inputs, kernel, _ = blobs[0].shape
        settings = {"num_output": outputs, "kernel_size": [kernel], "bias_term": len(blobs) > 1}
        usual = {"pad": [0], "stride": [1], "group": 1}
        found = {"pad": [kernel // 2], "stride": [stride], "group": self.channels[x] // inputs}
        settings |= {key: value for key, value in found.items() if value != usual[key]}
        return self.add(
            module, "Convolution", x, blobs=blobs, channels=outputs, convolution_param=settings
        )

    def normalise(self, x: str, module: str, then: str | None, in_place: bool = True) -> str:
        """`then` is the type of the activation that follows, if any."""
        sums = [
            _BATCHES * blob for blob in take(self.tensors, module, "running_mean", "running_var")
        ]
        sums.append(np.array([_BATCHES], np.float32))
        self.tensors.pop(f"{module}.num_batches_tracked", None)
        x = self.add(module, "BatchNorm", x, blobs=sums, in_place=in_place)
        scale, biased = take(self.tensors, module, "weight", "bias"), {"bias_term": True}
        self.add(f"{module}_scale", "Scale", x, blobs=scale, in_place=True, scale_param=biased)
        return self.add(f"{module}_relu", then, x, in_place=True) if then else x

    def unit(self, x: str, convolution: str, norm: str, then: str | None, stride: int = 1) -> str:
        return self.normalise(self.convolve(x, convolution, stride), norm, then)

    def halve(self, x: str, name: str, method: str, kernel: int) -> str:
        """PyTorch's pooling rounds down."""
        settings = {"pool": method, "kernel_size": kernel, "stride": 2, "ceil_mode": False}
        padding = {"pad": (kernel - 1) // 2} if kernel > 2 else {}
        return self.add(name, "Pooling", x, pooling_param=settings | padding)

    def classify(self, x: str) -> bool:
        """By the one matrix that is left, whatever it is called. Returns whether there was one."""
        x = self.add("avgpool", "Pooling", x, pooling_param={"pool": "AVE", "global_pooling": True})
        x = self.add("flatten", "Flatten", x)
        matrices = [key for key, tensor in self.tensors.items() if tensor.ndim == 2]
        if len(matrices) != 1:
            return False
        module = matrices[0].removesuffix(".weight")
        blobs = self._own(module)
        settings = {"num_output": len(blobs[0]), "bias_term": len(blobs) > 1}
        x = self.add(module, "InnerProduct", x, blobs=blobs, inner_product_param=settings)
        self.add("prob", "Softmax", x)
        return True
