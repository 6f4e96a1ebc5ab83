"""Runs of format 1, whose snapshots carry no record.

Such an index has one fingerprint for all the inputs of a stage. Where files can be found that give
it, they are what the stage used, and the index vouches for its snapshots from then on.
"""

from .migration import convert_index, held_out, migrate
from .snapshots import provenance_of, rename_classes
from .trainings import recognise

__all__ = ["convert_index", "held_out", "migrate", "provenance_of", "recognise", "rename_classes"]
