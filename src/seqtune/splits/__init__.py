"""Who is held out, and whether training has seen them."""

from seqtune.splits.assign import Request, Split, assign
from seqtune.splits.leaks import audit
from seqtune.splits.shares import NAMES, TEST, TRAIN, UNLABELLED, VALID, hold_out

__all__ = ["NAMES", "TEST", "TRAIN", "UNLABELLED", "VALID", "Request", "Split", "assign", "audit", "hold_out"]
