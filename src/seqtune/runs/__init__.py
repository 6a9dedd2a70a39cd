"""The run folder. This is the only code that knows its files."""

from seqtune.runs.checkpoints import Checkpoint, Checkpoints
from seqtune.runs.folder import RunFolder
from seqtune.runs.origin import Origin

__all__ = ["Checkpoint", "Checkpoints", "Origin", "RunFolder"]
