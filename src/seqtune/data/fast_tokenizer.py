"""A tokenizer that the `tokenizers` library runs."""

import json
import re
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from seqtune.data.tokenize import BRACKETED, SENTINEL, SPECIAL_WORDS, Template, Tokenizer
from seqtune.hub import TOKENIZER_FILES
from seqtune.recipe import Alphabet

NEW_SPECIALS = [words[0] for words in SPECIAL_WORDS.values()]
_SENTINELS = 100
_LOOSE_PUNCTUATION = re.compile(r" ([.?!,]|n't|'m|'s|'ve|'re)")
_NEEDED = {"encoder": ("pad", "bos", "eos", "mask"), "causal": ("bos", "eos"), "seq2seq": ("pad", "eos")}
# The keys of tokenizer_config.json that name each special token; the first that is set counts.
_ROLE_KEYS = {
    "pad": ("pad_token",),
    "unk": ("unk_token",),
    "bos": ("cls_token", "bos_token"),
    "eos": ("sep_token", "eos_token"),
    "mask": ("mask_token",),
}


class FastTokenizer(Tokenizer):
    def __init__(self, backend: tokenizers.Tokenizer, settings: Mapping[str, Any], source: Path | None = None) -> None:
        """`settings` is what tokenizer_config.json holds. A tokenizer with a `source` is saved as those files."""
        # Published files often switch these on, and would then cut long input without a word.
        backend.no_truncation()
        backend.no_padding()
        vocabulary = backend.get_vocab()
        roles = {role: _named(settings, keys) for role, keys in _ROLE_KEYS.items()}
        if roles["unk"] == roles["eos"]:  # GPT-2 spells anything, and only names an unknown token for form's sake
            roles["unk"] = ""
        unknown = next((vocabulary[w] for w in (roles["unk"], *SPECIAL_WORDS["unk"]) if w and w in vocabulary), None)
        added = backend.get_added_tokens_decoder().items()
        # GENA-LM marks "-" as special, but it stands for letters.
        super().__init__(vocabulary, unknown, roles, [i for i, word in added if word.special and len(word.content) > 1])
        self._backend, self._settings, self._source = backend, settings, source
        self._markup = self._special - {unknown, *self.sentinel_ids}

    @cached_property
    def alphabet(self) -> Alphabet:
        declared: Alphabet | None = self._settings.get("seqtune_alphabet")
        return declared if declared in ("dna", "protein", "text") else super().alphabet

    def template(self, inputs: int) -> Template:
        example = self._backend.encode("A", "A" if inputs == 2 else None)
        [probe] = self._encode_texts(["A"])
        return Template.from_example(example.ids, example.type_ids, example.special_tokens_mask, len(probe))

    def styled(self, style: str, sentinels: bool = True) -> Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        words = {role: SPECIAL_WORDS[role][0] for role in _NEEDED[style]} | self._special_words()
        extra = list(map(SENTINEL.format, range(_SENTINELS))) if style == "seq2seq" and sentinels else []
        # The unknown token is the model's own, and left out here so that the text "[UNK]" is spelled like any other.
        backend.add_special_tokens([*(word for role, word in words.items() if role != "unk"), *extra])
        if style == "encoder":
            wrap(backend, words["bos"], words["eos"])
        else:
            single, pair = ("bos $A", "bos $A eos $B") if style == "causal" else ("$A eos", "$A eos $B eos")
            _set_template(backend, single, pair, {role: words[role] for role in ("bos", "eos") if role in pair})
        named = {key: word for role, word in words.items() for key in _ROLE_KEYS[role]}
        return FastTokenizer(backend, {**self._settings, **named})

    def identity(self) -> str:
        return repr((self._backend.to_str(), sorted(self.special_ids.items()), self.alphabet))

    def save(self, folder: Path) -> None:
        if self._source is None:
            self._backend.save(str(folder / "tokenizer.json"))
            segments = ["token_type_ids"] if any(self.template(2).input_segments) else []
            settings = {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "model_input_names": ["input_ids", *segments, "attention_mask"],
                "clean_up_tokenization_spaces": bool(self._settings.get("clean_up_tokenization_spaces")),
                **{key: word for role, word in self._special_words().items() for key in _ROLE_KEYS[role]},
                **{key: value for key, value in self._settings.items() if key == "seqtune_alphabet"},
            }
        else:
            for name in TOKENIZER_FILES:
                if (self._source / name).is_file():
                    shutil.copyfile(self._source / name, folder / name)
            settings = dict(self._settings)
        (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")

    def _special_words(self) -> dict[str, str]:
        return {role: str(self._backend.id_to_token(token)) for role, token in self.special_ids.items()}

    def _encode_texts(self, texts: list[str]) -> list[list[int]]:
        rows = [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
        return [
            ids if self._markup.isdisjoint(ids) else self._literal.encode(text, add_special_tokens=False).ids
            for text, ids in zip(texts, rows, strict=True)
        ]

    def _spans_of(self, texts: list[str]) -> list[list[tuple[int, int]]]:
        rows = self._backend.encode_batch(texts, add_special_tokens=False)
        return [
            (row if self._markup.isdisjoint(row.ids) else self._literal.encode(text, add_special_tokens=False)).offsets
            for text, row in zip(texts, rows, strict=True)
        ]

    def _decode_ordinary(self, rows: list[list[int]]) -> list[str]:
        # Published sequence models decode with spaces between their tokens.
        if self._backend.decoder is None or (self.alphabet != "text" and "seqtune_alphabet" not in self._settings):
            return super()._decode_ordinary(rows)
        texts: list[str] = self._backend.decode_batch(rows, skip_special_tokens=False)
        # Transformers does this for T5, and never for BPE, which keeps spaces as they were.
        if self._settings.get("clean_up_tokenization_spaces") and not isinstance(self._backend.model, models.BPE):
            return [_LOOSE_PUNCTUATION.sub(r"\1", text.replace(" ' ", "'")) for text in texts]
        return texts

    @cached_property
    def _literal(self) -> tokenizers.Tokenizer:
        """A copy that reads "[SEP]" in a user's text as those five characters.

        The library's own switch does not do this for unigram models, whose special tokens are also plain pieces.
        """
        spec = json.loads(self._backend.to_str())
        hidden = {word: f"\0 {token} \0" for word, token in self.vocabulary.items() if token in self._markup}
        for added in spec["added_tokens"]:
            added.update(content=hidden.get(added["content"], added["content"]), normalized=False)
        words = spec["model"]["vocab"]
        if isinstance(words, dict):
            spec["model"]["vocab"] = {hidden.get(word, word): token for word, token in words.items()}
        else:
            spec["model"]["vocab"] = [[hidden.get(word, word), score] for word, score in words]
        return tokenizers.Tokenizer.from_str(json.dumps(spec))


def by_letter(words: list[str], unknown: str) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, unknown))
    backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    backend.decoder = decoders.Fuse()
    # Added tokens match longest first, which is how the ESM tokenizer treats k-mers and <mask>.
    backend.add_tokens([word for word in words if len(word) > 1 and not BRACKETED.fullmatch(word)])
    backend.add_special_tokens([word for word in words if BRACKETED.fullmatch(word)])
    return backend


def wrap(backend: tokenizers.Tokenizer, start: str, end: str, second_segment: int = 1) -> None:
    pair = f"bos $A eos $B:{second_segment} eos:{second_segment}"
    _set_template(backend, "bos $A eos", pair, {"bos": start, "eos": end})


def _set_template(backend: tokenizers.Tokenizer, single: str, pair: str, words: Mapping[str, str]) -> None:
    special = [{"id": role, "ids": [backend.token_to_id(word)], "tokens": [word]} for role, word in words.items()]
    backend.post_processor = processors.TemplateProcessing(single=single, pair=pair, special_tokens=special)


def _named(settings: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    value = next(filter(None, map(settings.get, keys)), "")
    return str(value.get("content", "") if isinstance(value, dict) else value)
