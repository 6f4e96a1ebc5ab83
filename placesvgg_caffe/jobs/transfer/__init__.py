"""A model's features on another data set: L2 norm, a linear SVM, and the classifier they make."""

from .job import Transfer, transfer
from .sets import TransferSet, open_transfer_set

__all__ = ["Transfer", "TransferSet", "open_transfer_set", "transfer"]
