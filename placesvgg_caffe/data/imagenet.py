"""ImageNet's 1,000 classes, whose names no checkpoint carries."""

from functools import cache
from importlib.resources import files

COUNT = 1000


@cache
def synsets() -> dict[str, str]:
    """The synset of each class by its name, in the order of their numbers."""
    lines = files(__package__).joinpath("imagenet.txt").read_text().splitlines()
    pairs = (line.split(" ", 1) for line in lines if not line.startswith("#"))
    return {name: synset for synset, name in pairs}
