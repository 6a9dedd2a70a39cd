"""What happened in a run, ours or another tool's, and what to try next."""

from seqtune.diagnosis.reading import read_history
from seqtune.diagnosis.rules import diagnose
from seqtune.diagnosis.summary import describe, summarise

__all__ = ["describe", "diagnose", "read_history", "summarise"]
