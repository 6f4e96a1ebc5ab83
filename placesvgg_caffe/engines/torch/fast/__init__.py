"""Faster ways to the same numbers. Each is tested against the layers as they are written."""
