"""Learn a vocabulary from training data. The same data always gives the same vocabulary, which resuming needs."""

from seqtune.data.learning.both_sides import learn_both_sides
from seqtune.data.learning.subwords import learn

__all__ = ["learn", "learn_both_sides"]
