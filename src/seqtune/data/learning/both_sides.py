"""One vocabulary for the inputs and the targets of a seq2seq model, from which both decode unchanged."""

import re
from collections import Counter
from collections.abc import Iterable

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from seqtune.data import alphabets
from seqtune.data.fast_tokenizer import NEW_SPECIALS
from seqtune.data.learning import sample, subwords
from seqtune.notices import Notice
from seqtune.recipe.model import TokenizerSettings

_MOST_CLOSED_WORDS = 512
_LONGEST_SHORT_STRING = 32
# A token that is seen less often than this is not learned well by a model that starts from nothing.
_CHARACTERS_FOR_EACH_MERGE = 200
_PROSE = r" ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# These match one letter at a time: of a short string with no spaces, and of a run of capitals.
_LETTERS = {"letters": rf"\G\S(?=\S{{0,{_LONGEST_SHORT_STRING}}}\z)", "sequence": r"[A-Z*.-](?!\p{Ll})"}


def learn_both_sides(
    alphabet: str, inputs: Iterable[str], targets: Iterable[str], settings: TokenizerSettings
) -> tuple[tokenizers.Tokenizer, list[Notice]]:
    sides = [sample.draw(inputs, "text"), sample.draw(targets, "text")]
    texts = [[text.lower() for text in side.texts] if settings.lowercase else side.texts for side in sides]
    kinds = ["prose"] * 2 if settings.kind else [_kind(texts[0]) if alphabet == "text" else "sequence", _kind(texts[1])]
    closed = sorted({w for side, kind in zip(texts, kinds, strict=True) if kind == "words" for w in _words(side)})
    prose = [text for side, kind in zip(texts, kinds, strict=True) if kind == "prose" for text in side]

    backend = _splitter(closed, kinds, settings.lowercase and alphabet == "text")
    size = settings.vocab_size or subwords.DEFAULT_SIZE
    characters = "".join(sides[0].characters | sides[1].characters)
    characters += characters.lower() * settings.lowercase + (subwords.letters_of(alphabet) * (alphabet != "text"))
    letters = subwords.byte_letters(characters, size - len(closed) if prose else 0)
    subwords.require_room(size, len(letters) + len(closed))
    words, merges = [*NEW_SPECIALS, *letters], list[tuple[str, str]]()
    if prose:
        size = settings.vocab_size or min(
            size, len(words) + len(closed) + sum(map(len, prose)) // _CHARACTERS_FOR_EACH_MERGE
        )
        words, merges = subwords.learn_merges(backend, prose, letters, size - len(closed), settings.min_frequency)
    vocabulary = subwords.numbered([*words, *(subwords.as_bytes(f" {word}") for word in closed)])
    backend.model = models.BPE(vocabulary, merges, unk_token=subwords.UNKNOWN, ignore_merges=bool(closed))
    return backend, (sides[0].notices + sides[1].notices)[:1]


def _words(texts: list[str]) -> Counter[str]:
    return Counter(word for text in texts for word in text.split())


def _kind(texts: list[str]) -> str:
    """How one side is best read: as whole `words`, as `letters`, as a `sequence` or as `prose`."""
    words = _words(texts)
    total, single = words.total(), words.total() <= 1.1 * len(texts)
    # The share of words seen only once estimates the chance that the next word is new.
    if len(words) <= _MOST_CLOSED_WORDS and sum(count == 1 for count in words.values()) <= 0.02 * total:
        long_letters = single and sum(map(len, texts)) > _LONGEST_SHORT_STRING * len(texts)
        if not long_letters and not alphabets.is_clearly_nucleic(texts if single else []):
            return "words"
    if single and all(map(str.isupper, alphabets.sample(texts))) and alphabets.detect(texts) != "text":
        return "sequence"
    short = sum(len(text) <= _LONGEST_SHORT_STRING for text in texts) >= 0.95 * len(texts)
    return "letters" if short and total <= 1.5 * len(texts) else "prose"


def _splitter(closed: list[str], kinds: list[str], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE())
    patterns = [_LETTERS[kind] for kind in dict.fromkeys(kinds) if kind in _LETTERS]
    if closed:
        patterns.insert(0, rf" (?:{'|'.join(map(re.escape, closed))})(?= |\z)")
    split = pre_tokenizers.Split(
        tokenizers.Regex("|".join([*patterns, _PROSE if "prose" in kinds else "."])), "isolated"
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    # With a space in front, a text's first word is the same token as anywhere else.
    spaced = bool(closed) or set(kinds) == {"prose"}
    backend.normalizer = normalizers.Sequence(
        [normalizers.Lowercase()] * lowercase + [normalizers.Prepend(" ")] * spaced
    )
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", int(spaced), 0)])
    return backend
