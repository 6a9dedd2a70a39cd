"""Who is held out, and whether training has seen them."""

from seqtune.splits.assign import assign
from seqtune.splits.leaks import audit
from seqtune.splits.relations import clustering_once
from seqtune.splits.shares import NAMES, TEST, TRAIN, UNLABELLED, VALID, hold_out
from seqtune.splits.split import Request, Split

__all__ = [
    "NAMES",
    "TEST",
    "TRAIN",
    "UNLABELLED",
    "VALID",
    "Request",
    "Split",
    "assign",
    "audit",
    "clustering_once",
    "hold_out",
]
