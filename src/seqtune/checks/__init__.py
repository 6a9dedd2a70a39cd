"""Everything that happens before a model loads: read, split, tokenize, choose settings, and find what is wrong.

`check` stops here and `train` goes on from here, so the two cannot disagree.
"""

from seqtune.checks.prepare import Prepared, prepare, read_data
from seqtune.checks.tokens import refuse_foreign_tokens, unknown_tokens

__all__ = ["Prepared", "prepare", "read_data", "refuse_foreign_tokens", "unknown_tokens"]
