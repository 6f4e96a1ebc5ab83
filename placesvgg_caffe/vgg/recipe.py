"""The paper's recipe and a modern one as numbers, each also shrunk for a laptop."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..runtime.errors import InputError

# Convolutions in each of the five blocks.
BLOCKS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
# The deeper nets take VGG-11's first four convolutions and first two fully connected layers.
TRANSPLANTED = ("conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7")
ITERATION_LIMIT = 2**31 - 1
_VALUES_PER_PASS = 1 << 27
_MANY_EPOCHS = 20  # from which a net starts to learn its images by heart


@dataclass(frozen=True)
class Schedule:
    base_lr: float
    stepsize: int  # the rate falls tenfold this often
    max_iter: int
    snapshot: int
    test_interval: int
    display: int

    def stretched(self, factor: float) -> "Schedule":
        if self.max_iter * factor > ITERATION_LIMIT:
            raise InputError(
                f"--stretch {factor:g} asks for more than the {ITERATION_LIMIT:,} iterations that "
                "Caffe can count"
            )

        def scaled(count: int) -> int:
            return max(1, round(count * factor))

        return Schedule(
            self.base_lr,
            scaled(self.stepsize),
            scaled(self.max_iter),
            scaled(self.snapshot),
            scaled(self.test_interval),
            min(self.display, scaled(self.display)),
        )


@dataclass(frozen=True)
class Regularisation:
    crop_sides: tuple[int, ...]
    dropout: float
    jitter: float = 0.0
    mixup: float = 0.0


@dataclass(frozen=True)
class Modern:
    """What the modern recipe has beyond BatchNorm, a warm-up and a rate that falls to zero."""

    solver: Mapping[str, object]  # its fields
    filler: str  # of the convolutions
    light: Regularisation
    heavy: Regularisation  # for a training of many epochs
    label_smoothing: float = 0.1
    warmup: float = 0.05  # of the iterations


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's."""

    preset: str = "paper"
    modern: Modern | None = None

    classes: int = 205
    widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    fc_width: int = 4096
    filler: str = "gaussian"

    train_db: str = "data/train_lmdb"
    val_db: str = "data/val_lmdb"
    train_images: int = 2_448_873
    val_images: int = 20_500
    size: int | tuple[int, int] = 256  # a side, or the height and the width
    crop: int = 224  # 0 for whole images
    is_grey: bool = False
    resize: str | None = None  # None is Caffe's
    crop_sides: tuple[int, ...] = (256, 224, 198, 168)  # none leaves them to the modern recipe
    multi_scale: bool = True
    corners: bool = True
    mirror: bool = True
    mean: tuple[float, ...] = (104.93, 113.25, 116.21)  # of Places205, as B, G, R
    mean_file: str | None = None
    scale: float = 1.0

    batch: int = 256
    most_per_pass: int = 32  # VGG-16 then fits a 6 GB card under Caffe
    gpus: int = 4
    on_cpu: bool = False
    seed: int = 0
    schedule: Schedule = Schedule(0.01, 10_000, 40_000, 5_000, 1_000, 20)
    # For a net that starts from VGG-11's predictions, and so has less to learn.
    identity_schedule: Schedule | None = None
    deepen: str = "paper"
    stretch: float = 1.0

    def __post_init__(self) -> None:
        if self.batch % self.gpus:
            raise InputError(f"a batch of {self.batch} cannot be shared by {self.gpus} GPUs")
        if max(self.crop_sides, default=0) > self.short_side:
            raise InputError(
                f"a crop side of {max(self.crop_sides)} exceeds the {self.size} images"
            )
        if self.classes < 2:
            raise InputError("a classifier needs at least two classes")

    @property
    def name(self) -> str:
        return "modern" if self.modern else "paper"

    @property
    def regularisation(self) -> Regularisation:
        if not self.modern:
            return Regularisation(self.crop_sides, dropout=0.5)
        epochs = self.schedule_for(deepened=False).max_iter * self.batch / self.train_images
        chosen = self.modern.heavy if epochs >= _MANY_EPOCHS else self.modern.light
        return replace(chosen, crop_sides=self.crop_sides or chosen.crop_sides)

    @property
    def short_side(self) -> int:
        return self.size if isinstance(self.size, int) else min(self.size)

    @property
    def batch_size(self) -> int:
        return _largest_divisor(self.batch // self.gpus, self.most_per_pass)

    @property
    def iter_size(self) -> int:
        return self.batch // (self.gpus * self.batch_size)

    def test_rounds(self, devices: int) -> tuple[int, int]:
        """The batch_size and test_iter with which `devices` cover the validation set once."""
        each = -(-self.val_images // devices)
        batch = _largest_divisor(each, 2 * self.most_per_pass)
        return batch, each // batch

    def schedule_for(self, deepened: bool) -> Schedule:
        short = self.identity_schedule if deepened and self.deepen == "identity" else None
        return (short or self.schedule).stretched(self.stretch)

    def fine_tuning(self, images: int) -> "Recipe":
        """Ten epochs at a tenth of the rate, for a net that is already trained."""
        steps = max(40, 4 * round(10 * images / 32 / 4))
        schedule = Schedule(
            0.001, steps * 3 // 4, steps, steps // 4, steps // 4, max(1, steps // 40)
        )
        return replace(self, batch=32, schedule=schedule)

    def within_means(self, activations: int) -> "Recipe":
        """The same updates in less memory, with fewer snapshots and tests. `activations` are the
        values in one image's blobs."""
        steps = self.schedule.max_iter
        schedule = replace(self.schedule, snapshot=max(500, steps // 4), test_interval=steps // 2)
        most = min(self.most_per_pass, max(1, _VALUES_PER_PASS // activations))
        return replace(self, schedule=schedule, most_per_pass=most)


def _largest_divisor(number: int, most: int) -> int:
    return max(n for n in range(1, most + 1) if number % n == 0)


PRESETS = {
    "paper": Recipe(),
    # An eighth of the width cannot start from the paper's Gaussian on raw pixels.
    "small": Recipe(
        preset="small",
        widths=(8, 16, 32, 64, 64),
        fc_width=512,
        filler="msra",
        size=72,
        crop=64,
        crop_sides=(72, 64, 55, 47),
        scale=1 / 64,
        batch=64,
        most_per_pass=64,
        gpus=1,
        schedule=Schedule(0.01, 3_500, 4_500, 500, 500, 50),
        identity_schedule=Schedule(0.003, 1_000, 1_500, 500, 250, 50),
        deepen="identity",
    ),
}

_MODERN_PRESETS = {
    # The rate, the decay and the dropout are those of torchvision's VGGs with BatchNorm.
    "paper": replace(
        PRESETS["paper"],
        modern=Modern(
            solver={"type": "Nesterov", "weight_decay": 0.0001},
            filler="msra",
            light=Regularisation((256, 224, 198, 168), dropout=0.5),
            heavy=Regularisation((256, 224, 198, 168, 128), dropout=0.5, jitter=0.2, mixup=0.2),
        ),
        crop_sides=(),
        corners=False,
        schedule=Schedule(0.1, 100_000, 100_000, 12_500, 2_500, 20),
    ),
    "small": replace(
        PRESETS["small"],
        modern=Modern(
            solver={"type": "Muon", "muon_lr_mult": 0.7, "muon_weight_decay": 0.04},
            filler="dirac",
            light=Regularisation((72, 64), dropout=0),
            heavy=Regularisation((72, 64, 55, 47), dropout=0.2, jitter=0.2, mixup=0.3),
        ),
        crop_sides=(),
        corners=False,
        batch=128,
        most_per_pass=128,
        schedule=Schedule(0.05, 2_400, 2_400, 400, 200, 20),
        identity_schedule=None,
    ),
}
RECIPES = {"paper": PRESETS, "modern": _MODERN_PRESETS}
