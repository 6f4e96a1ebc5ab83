"""Models from PyTorch checkpoints, given as arrays."""
