"""Build tokenizers with the `tokenizers` library alone: from a model's files, or new for a scratch model."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from seqtune.data import alphabets
from seqtune.data.tokenize import Template, Tokenizer
from seqtune.errors import UserError
from seqtune.hub import TOKENIZER_FILES, ModelFiles

_BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDPIECE_FAMILIES = ("bert", "distilbert", "electra")
_TEXT_VOCABULARY_SIZE = 8192


class FastTokenizer(Tokenizer):
    def __init__(self, backend: tokenizers.Tokenizer, source: Path | None = None) -> None:
        # Published files often switch these on, and would then cut long input without a word.
        backend.no_truncation()
        backend.no_padding()
        vocabulary = backend.get_vocab()
        super().__init__(vocabulary, vocabulary.get("[UNK]", vocabulary.get("<unk>")))
        self._backend, self._source = backend, source

    def template(self, inputs: int) -> Template:
        example = self._backend.encode("A", "A" if inputs == 2 else None)
        [probe] = self._encode_texts(["A"])
        return Template.from_example(example.ids, example.type_ids, example.special_tokens_mask, len(probe))

    def save(self, folder: Path) -> None:
        if self._source is None:
            self._backend.save(str(folder / "tokenizer.json"))
            return
        for name in TOKENIZER_FILES:
            if (self._source / name).is_file():
                shutil.copyfile(self._source / name, folder / name)

    def _encode_texts(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]


def read_tokenizer(files: ModelFiles) -> Tokenizer | None:
    """None where only Transformers can build the model's tokenizer."""
    folder, settings = files.folder, files.tokenizer_config
    assert folder is not None
    kind = str(settings.get("tokenizer_class") or files.config["model_type"]).lower().partition("tokenizer")[0]
    try:
        if "auto_map" in settings:
            return None
        if (folder / "tokenizer.json").is_file():
            backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        elif kind == "esm" and (folder / "vocab.txt").is_file():
            backend = _esm((folder / "vocab.txt").read_text(encoding="utf-8").split())
        elif kind in _WORDPIECE_FAMILIES and (folder / "vocab.txt").is_file():
            backend = _wordpiece(folder / "vocab.txt", settings)
        elif kind == "roberta" and (folder / "merges.txt").is_file():
            backend = _roberta(folder, settings)
        else:
            return None
        if kind in _WORDPIECE_FAMILIES and not backend.num_special_tokens_to_add(False):
            _wrap(backend, "[CLS]", "[SEP]")
    except Exception as error:  # tokenizers raises the base class
        raise UserError(f"cannot read the tokenizer ({error}).", "Restore its files.", files.name) from None
    return FastTokenizer(backend, folder)


def new_tokenizer(alphabet: str, training_texts: Sequence[str]) -> Tokenizer:
    """One token for each base or residue; for text, byte-level BPE learned from the training rows."""
    if alphabet == "text":
        backend = tokenizers.Tokenizer(models.BPE())
        backend.normalizer = normalizers.NFC()
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=_TEXT_VOCABULARY_SIZE,
            min_frequency=2,
            special_tokens=_BERT_SPECIALS,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        backend.train_from_iterator(training_texts, trainer)
    else:
        letters = alphabets.RESIDUES + alphabets.RARE_RESIDUES if alphabet == "protein" else alphabets.BASES + "N"
        backend = _by_letter([*_BERT_SPECIALS, *letters], "[UNK]")
    _wrap(backend, "[CLS]", "[SEP]")
    return FastTokenizer(backend)


def _by_letter(words: list[str], unknown: str) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, unknown))
    backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    # Added tokens match longest first, which is how the ESM tokenizer treats k-mers and <mask>.
    backend.add_tokens([word for word in words if len(word) > 1])
    return backend


def _esm(words: list[str]) -> tokenizers.Tokenizer:
    backend = _by_letter(words, "<unk>")
    if "<eos>" in words:
        _wrap(backend, "<cls>", "<eos>", second_segment=0)
    else:
        special = [("<cls>", words.index("<cls>"))]
        backend.post_processor = processors.TemplateProcessing("<cls> $A", "<cls> $A <cls> $B", special)
    return backend


def _wordpiece(vocabulary: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece.from_file(str(vocabulary), unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.add_special_tokens([word for word in _BERT_SPECIALS if backend.token_to_id(word) is not None])
    return backend


def _roberta(folder: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
    ids = backend.get_vocab()
    backend.post_processor = processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    return backend


def _wrap(backend: tokenizers.Tokenizer, start: str, end: str, second_segment: int = 1) -> None:
    backend.post_processor = processors.TemplateProcessing(
        single=f"{start} $A {end}",
        pair=f"{start} $A {end} $B:{second_segment} {end}:{second_segment}",
        special_tokens=[(word, backend.token_to_id(word)) for word in (start, end)],
    )
