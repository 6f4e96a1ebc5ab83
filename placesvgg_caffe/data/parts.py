"""What the names of a data set's folders and lists say about them."""

import re
from typing import NamedTuple

TRAIN, UNLABELLED = "train", "unlabelled"
# Where a data set has several held-out parts, training takes the first and testing the last.
HELD_OUT = ("val", "valid", "validation", "dev", "eval", "holdout", "test", "testing")

_ROLES = {
    **{role: role for role in HELD_OUT},
    **dict.fromkeys(("train", "training", "trn"), TRAIN),
    **dict.fromkeys(("validate", "validating", "vld"), "validation"),
    "tst": "test",
    **dict.fromkeys(("evaluate", "evaluation"), "eval"),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions", "inference"), UNLABELLED),
    **dict.fromkeys(("unlabelled", "unlabeled", "submission"), UNLABELLED),
}
_CONTAINERS = ("images", "image", "imgs", "img", "jpegimages", "dataset", "data")
_FILLERS = (*_CONTAINERS, "set", "split", "dir", "folder", "list", "labels")
_JOINED = re.compile(rf"({'|'.join(_ROLES)})({'|'.join(_FILLERS)})")


class Part(NamedTuple):
    role: str
    subject: str  # the rest of the name: 'seg' in seg_train, but also 'station' in train_station

    def goes_with(self, other: "Part") -> bool:
        return self.subject == other.subject or not (self.subject and other.subject)


def part_named(name: str) -> Part | None:
    """The role that a name such as Training_Set, seg_test or val2017 gives its folder or list."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", _JOINED.sub(r"\1 \2", spaced))
    roles = [_ROLES[word] for word in words if word in _ROLES]
    if len(roles) != 1:
        return None
    rest = [word for word in words if word not in _ROLES and word not in _FILLERS]
    return Part(roles[0], " ".join(rest))


def _is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds images, so that it cannot be a class."""
    return name.lower() in _CONTAINERS


def names_no_class(name: str) -> bool:
    """For a folder that stands alone, as in test/unknown/ and seg_pred/seg_pred/."""
    part = part_named(name)
    is_split = part is not None and (not part.subject or part.role == UNLABELLED)
    return is_split or _is_container(name) or name.lower() == "unknown"
