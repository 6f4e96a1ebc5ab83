"""One self-contained HTML page about a run or some logs."""

from .page import write_report

__all__ = ["write_report"]
