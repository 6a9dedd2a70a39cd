"""Turn cleaned sequences into token ids, and know where a model wants its special tokens."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from seqtune.data import alphabets
from seqtune.recipe import Alphabet

_SPECIAL = re.compile(r"\[.+\]|<.+>")
_WORD_MARK = "▁"  # SentencePiece's sign for the start of a word
_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Tokens:
    """Many sequences' ids end to end, without special tokens. Sequence i is ids[offsets[i]:offsets[i + 1]]."""

    ids: np.ndarray
    offsets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)


@dataclass(frozen=True)
class Template:
    """Where special tokens go: specials[0], input 0, specials[1], and for a pair then input 1, specials[2]."""

    specials: list[np.ndarray]
    special_segments: list[np.ndarray]
    input_segments: list[int]

    @property
    def size(self) -> int:
        return sum(map(len, self.specials))

    @classmethod
    def from_example(
        cls, ids: Sequence[int], segments: Sequence[int], special: Sequence[int], first_length: int
    ) -> "Template":
        """Learn it from one encoded example, whose first input has `first_length` tokens."""
        plain = [place for place, flag in enumerate(special) if not flag]
        input_of = {place: int(count >= first_length) for count, place in enumerate(plain)}
        specials: list[list[int]] = [[]]
        special_segments: list[list[int]] = [[]]
        input_segments = []
        for owner, run in groupby(range(len(ids)), key=input_of.get):
            places = list(run)
            if owner is None:
                specials[-1], special_segments[-1] = [ids[i] for i in places], [segments[i] for i in places]
            else:
                input_segments.append(segments[places[0]])
                specials.append([])
                special_segments.append([])
        arrays = [[np.array(part, dtype=np.int32) for part in parts] for parts in (specials, special_segments)]
        return cls(arrays[0], arrays[1], input_segments)


class Tokenizer(ABC):
    """A model's tokenizer. It takes sequences unspaced, whichever way the model's authors wrote them."""

    def __init__(self, vocabulary: Mapping[str, int], unknown_id: int | None) -> None:
        self.vocabulary = vocabulary
        self.unknown_id = unknown_id
        self._words = [word.removeprefix(_WORD_MARK) for word in vocabulary if not _SPECIAL.fullmatch(word)]

    @abstractmethod
    def template(self, inputs: int) -> Template:
        """For one input, or for a pair."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def _encode_texts(self, texts: list[str]) -> list[list[int]]: ...

    @cached_property
    def alphabet(self) -> Alphabet:
        """What the model was made for, going by its vocabulary: dna, protein or text."""
        words = [word.removeprefix("##") for word in self._words if any(map(str.isalpha, word))]
        if sum(not word.upper().strip("ACGTUN") for word in words) >= 0.9 * len(words):
            return "dna"
        if sum(word.isascii() and word.isupper() for word in words) < 0.9 * len(words):
            return "text"
        return "protein" if set("EFLPQ") <= set("".join(words)) else "dna"

    def encode(self, sequences: Sequence[str], alphabet: str) -> Tokens:
        if alphabet != "text" and self._word_length == 1:
            letters = np.frombuffer("".join(sequences).encode("ascii"), dtype=np.uint8)
            return Tokens(self._letter_ids[letters], _offsets([len(sequence) for sequence in sequences]))
        ids, lengths = [np.zeros(0, dtype=np.int32)], list[int]()
        for start in range(0, len(sequences), _CHUNK_ROWS):
            texts = [self._spell(sequence, alphabet) for sequence in sequences[start : start + _CHUNK_ROWS]]
            encoded = self._encode_texts(texts)
            ids.append(np.fromiter(chain.from_iterable(encoded), dtype=np.int32))
            lengths += map(len, encoded)
        return Tokens(np.concatenate(ids), _offsets(lengths))

    @cached_property
    def _word_length(self) -> int | None:
        """The length of every word of a sequence model, if they all have the same."""
        lengths = {len(word) for word in self._words if word}
        return lengths.pop() if self.alphabet != "text" and len(lengths) == 1 else None

    @cached_property
    def _writes_u(self) -> bool:
        letters = set("".join(self._words).upper()) if self.alphabet == "dna" else set()
        return "U" in letters and "T" not in letters

    @cached_property
    def _letter_ids(self) -> np.ndarray:
        table = np.zeros(128, dtype=np.int32)
        fallback = self.unknown_id if self.unknown_id is not None else self.vocabulary.get("X", 0)
        for letter in ascii_uppercase + alphabets.RARE_RESIDUES:
            own = "U" if letter == "T" and self._writes_u else letter
            spellings = [word for word in (_WORD_MARK + own, own, own.lower()) if word in self.vocabulary]
            table[ord(letter)] = self.vocabulary[spellings[0]] if spellings else fallback
        return table

    def _spell(self, sequence: str, alphabet: str) -> str:
        if alphabet == "text":
            return sequence
        sequence = sequence.replace("T", "U") if self._writes_u else sequence
        if k := self._word_length:  # DNABERT reads every overlapping k-mer as a word
            return " ".join(sequence[start : start + k] for start in range(max(1, len(sequence) - k + 1)))
        return sequence


def _offsets(lengths: Sequence[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
