"""An even sample of a stream of texts, so that learning takes bounded memory."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

from seqtune.notices import Notice

# Sequences have no words that repeat, so each of their letters costs a trainer far more.
MOST_CHARACTERS, MOST_LETTERS = 16_000_000, 4_000_000
_TEXT_PIECE, _SEQUENCE_PIECE = 10_000, 240


@dataclass(frozen=True)
class Sample:
    texts: list[str]
    characters: set[str]  # of the whole stream
    notices: list[Notice]


def draw(texts: Iterable[str], alphabet: str) -> Sample:
    most, piece = (MOST_CHARACTERS, _TEXT_PIECE) if alphabet == "text" else (MOST_LETTERS, _SEQUENCE_PIECE)
    chance = random.Random(0).random
    kept, characters, share, size, total = list[str](), set[str](), 1.0, 0, 0
    for text in texts:
        characters.update(text)
        total += len(text)
        for start in range(0, len(text), piece):
            if chance() < share:
                kept.append(text[start : start + piece])
                size += len(kept[-1])
            if size > most:
                kept, share = list(compress(kept, (chance() < 0.8 for _ in kept))), share * 0.8
                size = sum(map(len, kept))
    message = f"The tokenizer is learned from an even sample: {size:,} of all {total:,} characters."
    return Sample(kept, characters, [Notice("tokenizer-sampled", 1, message)] if size < total else [])
