"""One page that tells what happened in a run, or how several differ."""

from seqtune.report.writing import PAGE, save_run, save_search, write_report

__all__ = ["PAGE", "save_run", "save_search", "write_report"]
