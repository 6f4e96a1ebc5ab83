"""One self-contained HTML page about a run or some logs."""

from .page import results_table, write_report

__all__ = ["results_table", "write_report"]
