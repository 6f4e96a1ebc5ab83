"""GPUs that compute real values on the CPU, and hold a program to CUDA's rules.

Memory is marked with the card that it is on. It cannot be mixed with the host's or another card's,
or used while a copy into it is under way. Whatever would make the host wait is listed in `waits`.
This cannot stand in for cuDNN, NCCL itself, or timings.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor, distributed
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

READS = {"item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__index__", "__format__"}
COLLECTIVES = {"all_reduce", "all_gather", "broadcast"}


def _marks(tensor):
    with torch._C.DisableTorchFunction():
        return {} if tensor.is_mkldnn else vars(tensor.untyped_storage())


def card_of(tensor):
    return _marks(tensor).get("card")


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _pinned(tensor):
    with torch._C.DisableTorchFunction():
        copy = tensor.clone()
        _marks(copy)["is_pinned"] = True
    return copy


class Stream:
    def __init__(self, gpus):
        self.gpus, self.copies = gpus, []

    def begin_copy(self, tensor):
        _marks(tensor)["is_under_way"] = True
        self.copies.append(_marks(tensor))

    def _take_copies(self):
        copies, self.copies = self.copies, []
        return copies

    def wait_stream(self, other):
        for marks in other._take_copies():
            marks["is_under_way"] = False

    def record_event(self):
        copies = self._take_copies()

        def synchronize():
            self.gpus.waits.append("event")
            for marks in copies:
                marks["is_under_way"] = False

        return SimpleNamespace(synchronize=synchronize)


class PretendGpus(TorchFunctionMode):
    def __init__(self, count=1, capability=(8, 0)):
        super().__init__()
        self.count, self.capability = count, capability
        self.current, self.nccl = 0, None
        self.waits, self.uploads, self.calls = [], [], []
        self.computing = self.stream = Stream(self)

    def patches(self):
        """Each is an object, the name of an attribute, and its new value."""
        cuda = {
            "is_available": lambda: True,
            "device_count": lambda: self.count,
            "set_device": lambda device: setattr(self, "current", device.index),
            "device": lambda device: nullcontext(),
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "sm_120", "compute_120"],
            "get_device_capability": lambda device: self.capability,
            "get_device_name": lambda device: "pretend",
            "get_device_properties": lambda device: SimpleNamespace(uuid=f"card {device.index}"),
            "manual_seed": torch.default_generator.manual_seed,
            "synchronize": lambda device: self.waits.append("synchronize"),
            "Stream": lambda device: Stream(self),
            "current_stream": lambda device: self.stream,
            "stream": self._on_stream,
        }
        yield from ((torch.cuda, name, value) for name, value in cuda.items())
        yield Tensor, "pin_memory", _pinned  # a mode does not reach other threads
        yield Tensor, "record_stream", lambda tensor, _: _marks(tensor).update(is_foreign=False)
        new_group = distributed.new_group

        def gloo_for_nccl(backend, timeout):
            assert backend == "nccl"
            self.nccl = new_group(backend="gloo", timeout=timeout)
            return self.nccl

        yield distributed, "new_group", gloo_for_nccl

    def install(self):
        """For the rest of this process."""
        for patch in self.patches():
            setattr(*patch)
        self.__enter__()

    @contextmanager
    def _on_stream(self, stream):
        self.stream = stream
        yield
        self.stream = self.computing

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if torch.compiler.is_exporting():  # which traces a copy of the net on the CPU
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        tensors = _tensors(args, kwargs)
        for marks in map(_marks, tensors):
            assert not marks.get("is_under_way"), f"{name} comes before its tensor has arrived"
            assert not marks.get("is_foreign"), f"{name} needs record_stream"
        self.calls.append(name)
        if name in ("to", "cpu", "copy_"):
            return self._copy(function, name, args, kwargs)
        card = self._common_card(name, tensors)
        if name == "register_post_accumulate_grad_hook":
            args = (args[0], self._hook(args[1], card))
        if name in COLLECTIVES:
            is_nccl = kwargs.get("group") is not None and kwargs["group"] is self.nccl
            assert is_nccl == (card is not None), f"{name} is given the wrong group"
        if card is not None and name in ("numpy", "__array__"):
            raise TypeError("a tensor on a GPU cannot become a NumPy array")
        if card is not None and name in READS:
            self.waits.append(name)
        if kwargs.get("device") is not None:
            card = self._card_named(kwargs["device"])
            kwargs["device"] = kwargs["device"] if card is None else "cpu"
        if kwargs.pop("pin_memory", False):
            return _pinned(function(*args, **kwargs))
        return self._marked(function(*args, **kwargs), card)

    def _attribute(self, getter, tensor):
        card = card_of(tensor)
        if getter.__self__ is Tensor.device and card is not None:
            return torch.device("cuda", card)
        return card is not None if getter.__self__ is Tensor.is_cuda else getter(tensor)

    def _card_named(self, device):
        device = torch.device(device)
        if device.type != "cuda":
            return None
        assert device.index < self.count, "invalid device ordinal"
        return device.index

    def _common_card(self, name, tensors):
        # A scalar on the host goes with anything.
        cards = {card_of(t) for t in tensors if t.dim() or card_of(t) is not None}
        if len(cards) > 1:
            raise RuntimeError(f"{name}: tensors on several devices: {cards}")
        return cards.pop() if cards else None

    def _marked(self, result, card):
        for tensor in _tensors(result) if card is not None else ():
            _marks(tensor)["card"] = card
        return result

    def _hook(self, hook, card):
        def marking(leaf):
            self._marked(leaf.grad, card)
            self.calls.append("hook")
            with self:
                return hook(leaf)

        return marking

    def _copy(self, function, name, args, kwargs):
        source = args[1] if name == "copy_" else args[0]
        devices = [a for a in (*args, kwargs.get("device")) if isinstance(a, torch.device)]
        if name == "cpu":
            target = None
        else:
            target = self._card_named(devices[0]) if devices else card_of(args[0])
        args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (args, kwargs))
        result = function(*args, **kwargs)
        if target == card_of(source):
            return self._marked(result, target)
        result = self._marked(result if name == "copy_" else result.clone(), target)
        if target is not None:
            self.uploads.append((source.dtype, tuple(source.shape)))
        on_host = result if target is None else source
        if not (kwargs.get("non_blocking") and _marks(on_host).get("is_pinned")):
            self.waits.append(name)
        elif target is None or self.stream is not self.computing:
            self.stream.begin_copy(result)
            _marks(result)["is_foreign"] = target is not None
        return result
