"""The mistakes that Caffe would not report, found before a run starts."""

from .findings import Findings, check_run

__all__ = ["Findings", "check_run"]
