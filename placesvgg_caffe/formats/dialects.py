"""What each Caffe rejects. The torch engine takes both, and has a dialect of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .schema import Message


@dataclass(frozen=True)
class Dialect:
    title: str
    suffix: str  # of the files generated for it
    lacks_fields: frozenset[str]
    lacks_layers: frozenset[str]
    single_valued: frozenset[str]  # fields that only the other dialect repeats
    lacks_types: frozenset[str]  # of solvers and fillers, in capitals

    @property
    def lists_devices(self) -> bool:
        """Whether the solver names the devices, each of which then takes part in testing."""
        return "Solver.device_id" not in self.single_valued

    def accepts(self, field: str) -> bool:
        return field not in self.lacks_fields

    def rejected(self, message: Message) -> list[str]:
        """The fields and types in a net or solver that this Caffe would abort on."""
        return list(dict.fromkeys(self._walk(message)))

    def _walk(self, message: Message) -> Iterator[str]:
        owner = message.DESCRIPTOR.name
        if owner in ("Solver", "Filler") and message.type.upper() in self.lacks_types:
            yield message.type
        for field, value in message.ListFields():
            if not self.accepts(f"{owner}.{field.name}"):
                yield field.name
            elif f"{owner}.{field.name}" in self.single_valued and len(value) > 1:
                yield f"more than one {field.name}"
            elif field.message_type:
                for child in value if hasattr(value, "extend") else [value]:
                    yield from self._walk(child)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TORCH_FIELDS = """Solver.warmup_iter Solver.muon_lr_mult Solver.muon_weight_decay
    Solver.statistics_iter Transform.jitter Transform.mixup Loss.label_smoothing"""
_TORCH_TYPES = _names("MUON DIRAC")
_OTHER_FORKS_FIELDS = """Pooling.ceil_mode BatchNorm.scale_bias BatchNorm.scale_filler
    BatchNorm.bias_filler BatchNorm.engine Layer.norm_param Layer.shuffle_channel_param"""
_OTHER_FORKS_LAYERS = (
    "Axpy ConvolutionDepthwise DepthwiseConvolution Normalize ReLU6 ShuffleChannel"
)

BVLC = Dialect(
    title="BVLC Caffe",
    suffix="_bvlc",
    lacks_fields=_names(f"""Transform.fix_crop Transform.more_fix_crop Transform.multi_scale
        Transform.scale_ratios Transform.max_distort Data.shuffle Net.mem_param Solver.richness
        Solver.group_id Layer.bn_param {_OTHER_FORKS_FIELDS} {_TORCH_FIELDS}"""),
    lacks_layers=_names(f"BN {_OTHER_FORKS_LAYERS}"),
    single_valued=_names("Solver.device_id"),
    lacks_types=_TORCH_TYPES,
)
FORK = Dialect(
    title="the multi-GPU fork",
    suffix="",
    lacks_fields=_names(f"""Layer.input_param Layer.batch_norm_param Loss.normalization
        Data.prefetch Pooling.round_mode InnerProduct.transpose Convolution.axis
        Convolution.force_nd_im2col Solver.type Solver.snapshot_format Solver.momentum2
        Solver.rms_decay Solver.layer_wise_reduce Solver.weights
        {_OTHER_FORKS_FIELDS} {_TORCH_FIELDS}"""),
    lacks_layers=_names(f"Input BatchNorm {_OTHER_FORKS_LAYERS}"),
    single_valued=_names(
        "Convolution.pad Convolution.kernel_size Convolution.stride Convolution.dilation"
    ),
    lacks_types=_TORCH_TYPES,
)
DIALECTS = (FORK, BVLC)  # of real Caffe
TORCH = Dialect("the torch engine", "", frozenset(), frozenset(), frozenset(), frozenset())


def needs_torch(rejected: Sequence[str]) -> bool:
    """Whether no Caffe has one of these fields or types."""
    own = {field.partition(".")[2] for field in _names(_TORCH_FIELDS)}
    return any(name in own or name.upper() in _TORCH_TYPES for name in rejected)
