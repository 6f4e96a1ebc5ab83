"""Caffe's arithmetic on PyTorch. Nothing outside this package imports torch."""
