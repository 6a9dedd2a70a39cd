"""BPE, WordPiece and unigram vocabularies, for text or for sequences."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from seqtune.data import alphabets
from seqtune.data.fast_tokenizer import NEW_SPECIALS, by_letter
from seqtune.data.learning import sample, unigram
from seqtune.errors import UserError
from seqtune.notices import Notice
from seqtune.recipe.model import TokenizerSettings

DEFAULT_SIZE = 8192
UNKNOWN = "[UNK]"
_LONGEST_TOKEN = 32
# WordPiece's time grows with the square of a word's length, so a sequence is read as words of this many letters.
_SEQUENCE_WORD = 48


def learn(
    alphabet: str, texts: Iterable[str], settings: TokenizerSettings, targets: Iterable[str] | None = None
) -> tuple[tokenizers.Tokenizer, list[Notice]]:
    if targets is not None:  # which may be text, whatever the inputs are
        alphabet, texts = "text", chain(texts, targets)
    if alphabet != "text" and settings.kind is None:
        return by_letter([*NEW_SPECIALS, *letters_of(alphabet)], UNKNOWN), []
    drawn, size = sample.draw(texts, alphabet), settings.vocab_size or DEFAULT_SIZE
    if alphabet == "text":
        backend, pieces = _for_text(settings), drawn.texts
        letters = [] if settings.kind == "wordpiece" else byte_letters(drawn.characters, size)
    else:
        usual = alphabets.RESIDUES if alphabet == "protein" else alphabets.BASES
        backend, letters = _for_sequences(settings, usual), list(letters_of(alphabet))
        # Runs of N are not worth tokens, and would make the longest ones.
        pieces = [run for text in drawn.texts for run in re.findall(f"[{usual}]+", text)]
    if settings.kind == "wordpiece":
        backend.model = _wordpiece(backend, pieces, letters, size, settings.min_frequency)
    else:
        require_room(size, len(letters))
        seed_size = 2 * size if settings.kind == "unigram" else size
        words, merges = learn_merges(backend, pieces, letters, seed_size, settings.min_frequency)
        if settings.kind == "unigram":
            scored = unigram.prune(words[len(NEW_SPECIALS) :], _count_words(backend, pieces), size - len(NEW_SPECIALS))
            backend.model = models.Unigram([(w, 0.0) for w in NEW_SPECIALS] + scored, NEW_SPECIALS.index(UNKNOWN))
        else:
            backend.model = models.BPE(numbered(words), merges, unk_token=UNKNOWN)
    return backend, drawn.notices


def letters_of(alphabet: str) -> str:
    return alphabets.RESIDUES + alphabets.RARE_RESIDUES if alphabet == "protein" else alphabets.BASES + "N"


def byte_letters(characters: Collection[str], size: int = 0) -> list[str]:
    """All 256 bytes, as byte-level models spell them, or if `size` has no room for that, those of `characters`."""
    if size >= 256 + len(NEW_SPECIALS):
        return sorted(pre_tokenizers.ByteLevel.alphabet())
    return sorted(set(as_bytes(" " + "".join(characters))))


def as_bytes(text: str) -> str:
    [(spelled, _)] = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    return str(spelled)


def numbered(words: Iterable[str]) -> dict[str, int]:
    return {word: place for place, word in enumerate(dict.fromkeys(words))}


def require_room(size: int, letters: int) -> None:
    if size < (least := letters + len(NEW_SPECIALS)):
        problem = f"A vocabulary of {size:,} has no room for this data's letters and the special tokens."
        raise UserError(problem, f"Raise the vocabulary size to at least {least:,}.")


def learn_merges(
    backend: tokenizers.Tokenizer, texts: list[str], letters: list[str], size: int, min_frequency: int
) -> tuple[list[str], list[tuple[str, str]]]:
    """BPE's words in order, the special ones first, and its merges. `backend` lends its way of finding words."""
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_frequency,
        special_tokens=NEW_SPECIALS,
        initial_alphabet=letters,
        limit_alphabet=len(letters),
        max_token_length=_LONGEST_TOKEN,
        show_progress=False,
    )
    model = _train(backend, texts, trainer)
    return sorted(model["vocab"], key=model["vocab"].get), [(left, right) for left, right in model["merges"]]


def _train(backend: tokenizers.Tokenizer, texts: list[str], trainer: trainers.BpeTrainer) -> dict[str, Any]:
    learner = tokenizers.Tokenizer.from_str(backend.to_str())
    learner.train_from_iterator(texts, trainer)
    return dict(json.loads(learner.to_str())["model"])


def _wordpiece(
    backend: tokenizers.Tokenizer, texts: list[str], letters: list[str], size: int, min_frequency: int
) -> models.WordPiece:
    inner = set(letters)
    if not letters:
        counts = Counter[str]()
        for word, count in _count_words(backend, texts).items():
            inner.update(word[1:])
            for letter in word:
                counts[letter] += count
        room = max(1, (size - len(NEW_SPECIALS)) // 2)  # a letter can take two tokens; the rarest become unknown
        letters = sorted(counts, key=lambda letter: (-counts[letter], letter))[:room]
    continuing = [f"##{letter}" for letter in sorted(inner.intersection(letters))]
    require_room(size, len(letters) + len(continuing))
    # The library numbers the ## letters in the order of a hash map, and breaks ties between merges by those numbers.
    # Naming them beforehand makes it repeatable.
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_frequency,
        special_tokens=[*NEW_SPECIALS, *continuing],
        initial_alphabet=letters,
        limit_alphabet=len(letters),
        continuing_subword_prefix="##",
        show_progress=False,
    )
    return models.WordPiece(_train(backend, texts, trainer)["vocab"], unk_token=UNKNOWN)


def _count_words(backend: tokenizers.Tokenizer, texts: list[str]) -> Counter[str]:
    normal = map(backend.normalizer.normalize_str, texts) if backend.normalizer else texts
    if backend.pre_tokenizer is None:
        return Counter(normal)
    return Counter(word for text in normal for word, _ in backend.pre_tokenizer.pre_tokenize_str(text))


def _for_text(settings: TokenizerSettings) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE())
    if settings.kind == "wordpiece":
        backend.normalizer = normalizers.BertNormalizer(lowercase=settings.lowercase)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
    else:
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), *[normalizers.Lowercase()] * settings.lowercase])
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 0)])
    return backend


def _for_sequences(settings: TokenizerSettings, usual: str) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE())
    backend.decoder = decoders.Sequence([decoders.Replace("##", ""), decoders.Fuse()])
    if settings.kind == "wordpiece":  # a rare letter stands alone, or its whole word would be unknown
        words = f"[{usual}]{{1,{_SEQUENCE_WORD}}}|."
        backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(words), "isolated")
    return backend
