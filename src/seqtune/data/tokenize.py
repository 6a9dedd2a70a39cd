"""Turn cleaned sequences into token ids, and know where a model wants its special tokens."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, groupby, takewhile
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from seqtune.data import alphabets
from seqtune.errors import UserError
from seqtune.notices import Notice
from seqtune.recipe import Alphabet

BRACKETED = re.compile(r"\[.+\]|<.+>")
SENTINEL = "<extra_id_{}>"
# How published models spell each special token. New tokenizers use the first spelling.
SPECIAL_WORDS = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "bos": ("[CLS]", "<cls>", "<s>", "<bos>", "<|endoftext|>"),
    "eos": ("[SEP]", "<eos>", "</s>", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
}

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
        input_of = {place: int(rank >= first_length) for rank, place in enumerate(plain)}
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

    def __init__(
        self,
        vocabulary: Mapping[str, int],
        unknown_id: int | None,
        roles: Mapping[str, str] | None = None,
        reserved: Collection[int] = (),
    ) -> None:
        """`roles` holds special tokens that the model names itself, and `reserved` any further special ids."""
        self.vocabulary = vocabulary
        self.unknown_id = unknown_id
        self.size = max(vocabulary.values()) + 1
        self.notices: list[Notice] = []  # from learning it
        self.special_ids: dict[str, int] = {} if unknown_id is None else {"unk": unknown_id}
        for role, usual in SPECIAL_WORDS.items():
            if found := [word for word in ((roles or {}).get(role), *usual) if word and word in vocabulary]:
                self.special_ids.setdefault(role, vocabulary[found[0]])
        sentinels = takewhile(vocabulary.__contains__, map(SENTINEL.format, count()))
        self.sentinel_ids = [vocabulary[word] for word in sentinels]
        self._special = {*self.special_ids.values(), *self.sentinel_ids, *reserved}
        self._words = [word.removeprefix(_WORD_MARK) for word in vocabulary if not BRACKETED.fullmatch(word)]

    @abstractmethod
    def template(self, inputs: int) -> Template:
        """For one input, or for a pair."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def _encode_texts(self, texts: list[str]) -> list[list[int]]: ...

    def styled(self, style: str, sentinels: bool = True) -> "Tokenizer":
        """A copy with the special tokens and the template of a new `encoder`, `causal` or `seq2seq` model."""
        raise UserError("This tokenizer cannot be fitted to a new model.", "Use one that has a tokenizer.json.")

    def identity(self) -> str:
        """Text that differs between any two tokenizers that encode differently."""
        probe = self._encode_texts(["Déjà vu: A  b\tACGT 12.5 中"])
        return repr((sorted(self.vocabulary.items()), sorted(self.special_ids.items()), probe))

    @cached_property
    def ordinary_ids(self) -> np.ndarray:
        return np.array(sorted(self._ordinary_words), dtype=np.int64)

    @property
    def by_letter(self) -> bool:
        return self.word_length == 1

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
        if alphabet != "text" and self.word_length == 1:
            letters = np.frombuffer("".join(sequences).encode("ascii"), dtype=np.uint8)
            return Tokens(self._letter_ids[letters], _offsets([len(sequence) for sequence in sequences]))
        ids, lengths = [np.zeros(0, dtype=np.int32)], list[int]()
        for start in range(0, len(sequences), _CHUNK_ROWS):
            texts = [self._spell(sequence, alphabet) for sequence in sequences[start : start + _CHUNK_ROWS]]
            encoded = self._encode_texts(texts)
            ids.append(np.fromiter(chain.from_iterable(encoded), dtype=np.int32))
            lengths += map(len, encoded)
        return Tokens(np.concatenate(ids), _offsets(lengths))

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        """Special tokens are dropped, and so are the ids by which a model's table exceeds the vocabulary."""
        words = self._ordinary_words
        return self._decode_ordinary([[token for token in map(int, row) if token in words] for row in rows])

    def spans(self, sequences: Sequence[str], alphabet: str) -> list[np.ndarray]:
        """For each sequence a (tokens, 2) array: where each token starts and ends in it."""
        if alphabet != "text" and (k := self.word_length):
            starts = [np.arange(max(min(1, len(sequence)), len(sequence) - k + 1)) for sequence in sequences]
            return [
                np.stack([start, np.minimum(start + k, len(sequence))], axis=1)
                for start, sequence in zip(starts, sequences, strict=True)
            ]
        spelled = [self._spell(sequence, alphabet) for sequence in sequences]
        spans = [np.array(found, dtype=np.int64).reshape(-1, 2) for found in self._spans_of(spelled)]
        if alphabet != "text":  # a token that replaces a run of N is reported at the run's last letter only
            for span in spans:
                span[:, 0] = np.minimum(span[:, 0], np.concatenate([[0], span[:, 1]])[:-1])
        return spans

    def _decode_ordinary(self, rows: list[list[int]]) -> list[str]:
        spelled = [[self._ordinary_words[token] for token in row] for row in rows]
        if self.alphabet == "text":
            if any(word.startswith(_WORD_MARK) for word in self.vocabulary):
                return ["".join(words).replace(_WORD_MARK, " ").strip() for words in spelled]
            return [" ".join(words).replace(" ##", "") for words in spelled]
        overlap = (self.word_length or 1) - 1
        return ["".join(_bare(word)[overlap if place else 0 :] for place, word in enumerate(row)) for row in spelled]

    def _spans_of(self, texts: list[str]) -> list[list[tuple[int, int]]]:
        """With no offsets to go by, look for each token's letters in turn. An unknown token takes one letter."""
        found = []
        for text, ids in zip(texts, self._encode_texts(texts), strict=True):
            spans, end = [], 0
            for token in ids:
                word = _bare(self._ordinary_words.get(token, "?"))
                match = re.compile(rf"\s*({re.escape(word)}|\S?)", re.IGNORECASE).match(text, end)
                assert match
                spans.append(match.span(1))
                end = match.end()
            found.append(spans)
        return found

    @cached_property
    def _ordinary_words(self) -> dict[int, str]:
        words = {token: word for word, token in self.vocabulary.items() if token not in self._special}
        if self.alphabet == "text":
            return words
        return {token: word for token, word in words.items() if not BRACKETED.fullmatch(word)}  # ESM's <null_1>

    @cached_property
    def word_length(self) -> int | None:
        """The length of every word of a sequence model, if they all have the same."""
        lengths = {len(word) for word in self._words if word}
        return lengths.pop() if self.alphabet != "text" and len(lengths) == 1 else None

    @cached_property
    def writes_u(self) -> bool:
        letters = set("".join(self._words).upper()) if self.alphabet == "dna" else set()
        return "U" in letters and "T" not in letters

    @cached_property
    def _letter_ids(self) -> np.ndarray:
        table = np.zeros(128, dtype=np.int32)
        fallback = self.unknown_id if self.unknown_id is not None else self.vocabulary.get("X", 0)
        for letter in ascii_uppercase + alphabets.RARE_RESIDUES:
            own = "U" if letter == "T" and self.writes_u else letter
            spellings = [word for word in (_WORD_MARK + own, own, own.lower()) if word in self.vocabulary]
            table[ord(letter)] = self.vocabulary[spellings[0]] if spellings else fallback
        return table

    def _spell(self, sequence: str, alphabet: str) -> str:
        if alphabet == "text":
            return sequence
        sequence = sequence.replace("T", "U") if self.writes_u else sequence
        if k := self.word_length:  # DNABERT reads every overlapping k-mer as a word
            return " ".join(sequence[start : start + k] for start in range(max(1, len(sequence) - k + 1)))
        return sequence


def _bare(word: str) -> str:
    return word.removeprefix("##").removeprefix(_WORD_MARK)


def _offsets(lengths: Sequence[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
