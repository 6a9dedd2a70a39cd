"""Build tokenizers with the `tokenizers` library alone: from a model's files, or new for a scratch model."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from seqtune.data import learning
from seqtune.data.fast_tokenizer import NEW_SPECIALS, FastTokenizer, by_letter, wrap
from seqtune.data.tokenize import BRACKETED, Tokenizer
from seqtune.errors import UserError, quote
from seqtune.hub import TOKENIZER_FILES, ModelFiles, ModelUnavailable, read_json
from seqtune.recipe.model import TokenizerSettings

_WORDPIECE_FAMILIES = ("bert", "distilbert", "electra")
# Transformers goes by config.json where a tokenizer does not name its class. A saved one names it, to stand alone.
_CLASSES = {name.lower(): f"{name}Tokenizer" for name in ("Bert", "DistilBert", "Esm", "Roberta", "GPT2", "T5")}
_VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "vocab.txt")
_DEFAULTS = TokenizerSettings()
_FIX = "Name a model, run or tokenizer folder, a tokenizer.json, a vocab.txt or a hub name."


def read_tokenizer(files: ModelFiles) -> Tokenizer | None:
    """None where only Transformers can build the model's tokenizer."""
    assert files.folder is not None
    settings = _settings(files.folder)
    kind = _kind(settings, files.config)
    path = _vocabulary_file(files.folder, kind)
    if "auto_map" in settings or path is None or (backend := _read(path, kind, settings, files.name)) is None:
        return None
    named = {"tokenizer_class": _CLASSES[kind]} if kind in _CLASSES and not settings.get("tokenizer_class") else {}
    return FastTokenizer(backend, settings | named, files.folder)


def open_tokenizer(name: str) -> Tokenizer:
    """A tokenizer apart from any model: a folder, a run folder, a tokenizer.json, a vocab.txt or a hub name."""
    given = Path(name).expanduser()
    if given.is_file():
        folder = given.parent
    elif given.is_dir():
        folder = given if _vocabulary_file(given) else given / "model"
    else:
        folder = _from_hub(name)
    path = given if given.is_file() else _vocabulary_file(folder)
    if path is None:
        raise UserError("there is no tokenizer.json, vocab.txt or vocab.json here.", _FIX, name)
    path = folder / "vocab.json" if path.name == "merges.txt" else path
    # A file under another name does not belong to the settings that happen to lie beside it.
    settings = _settings(folder) if path.name in _VOCABULARY_FILES else {}
    kind, backend = _kind(settings, {}), None
    if "auto_map" not in settings:
        if path.suffix != ".json" or path.name == "vocab.json":
            guessed, cased = _guess_kind(path, name)
            kind, settings = kind if kind in _CLASSES else guessed, {"do_lower_case": not cased} | settings
        backend = _read(path, kind, settings, name)
    if backend is None:
        raise UserError("only Transformers can build this tokenizer.", "Save it as a tokenizer.json.", name)
    return FastTokenizer(backend, settings)


def new_tokenizer(
    alphabet: str,
    training_texts: Iterable[str],
    settings: TokenizerSettings = _DEFAULTS,
    *,
    style: str = "encoder",
    targets: Iterable[str] | None = None,
) -> Tokenizer:
    """One token for each base or residue; for text, byte-level BPE. With `targets`, one vocabulary for both sides."""
    if targets is None or settings.kind in ("wordpiece", "unigram"):
        backend, notices = learning.learn(alphabet, training_texts, settings, targets)
    else:
        backend, notices = learning.learn_both_sides(alphabet, training_texts, targets, settings)
    made_for = "dna" if alphabet == "rna" else alphabet
    tokenizer = FastTokenizer(backend, {"seqtune_alphabet": made_for}).styled(style, sentinels=targets is None)
    tokenizer.notices = notices
    return tokenizer


def _settings(folder: Path) -> dict[str, Any]:
    paths = [folder / "special_tokens_map.json", folder / "tokenizer_config.json"]
    return {key: value for path in paths if path.is_file() for key, value in read_json(path).items()}


def _kind(settings: dict[str, Any], config: dict[str, Any]) -> str:
    return str(settings.get("tokenizer_class") or config.get("model_type", "")).lower().partition("tokenizer")[0]


def _vocabulary_file(folder: Path, kind: str = "") -> Path | None:
    names = [name for name in _VOCABULARY_FILES if name != "vocab.json" or kind not in (*_WORDPIECE_FAMILIES, "esm")]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _guess_kind(path: Path, name: str) -> tuple[str, bool]:
    """The family of a bare vocabulary, and whether it has capitals."""
    try:
        text = path.read_text(encoding="utf-8")
        words = set(json.loads(text) if path.suffix == ".json" else text.split())
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"cannot read the tokenizer ({error}).", _FIX, name) from None
    if path.suffix == ".json":
        return "roberta" if {"<s>", "</s>"} <= words else "gpt2", True
    if not ({"[UNK]", "[CLS]", "[SEP]"} <= words or {"<unk>", "<cls>"} <= words):
        raise UserError("this is no vocabulary: it lacks [UNK], [CLS] and [SEP].", _FIX, name)
    cased = any(re.search("[A-Z]", word) for word in words if not BRACKETED.fullmatch(word))
    return "bert" if "[CLS]" in words else "esm", cased


def _read(path: Path, kind: str, settings: dict[str, Any], name: str) -> tokenizers.Tokenizer | None:
    try:
        if path.name == "vocab.json":
            if kind not in ("gpt2", "roberta") or not path.with_name("merges.txt").is_file():
                return None
            backend = _byte_level(path, kind, settings)
        elif path.suffix == ".json":
            backend = tokenizers.Tokenizer.from_file(str(path))
        elif kind == "esm":
            backend = _esm(path.read_text(encoding="utf-8").split())
        elif kind in _WORDPIECE_FAMILIES:
            backend = _wordpiece(path, settings)
        else:
            return None
        if kind in _WORDPIECE_FAMILIES and not backend.num_special_tokens_to_add(False):
            wrap(backend, "[CLS]", "[SEP]")
        if not backend.get_vocab_size():
            raise ValueError("it has no tokens")
    except Exception as error:  # tokenizers raises the base class
        raise UserError(f"cannot read the tokenizer ({error}).", "Restore its files.", name) from None
    return backend


def _from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or name.endswith((".json", ".txt")):
        raise UserError("there is no such tokenizer.", _FIX, name)
    try:
        for file in _VOCABULARY_FILES:
            if isinstance(cached := try_to_load_from_cache(name, file), str):
                return Path(cached).parent
        return Path(snapshot_download(name, allow_patterns=list(TOKENIZER_FILES)))
    except Exception as error:  # the Hub client and its HTTP library raise many unrelated types
        reason = str(error).strip().split("\n")[0]
        problem = f"The tokenizer {quote(name, 200)} is no path here, and the Hub did not give it ({reason})."
        raise ModelUnavailable(problem, _FIX) from None


def _esm(words: list[str]) -> tokenizers.Tokenizer:
    backend = by_letter(words, "<unk>")
    if "<eos>" in words:
        wrap(backend, "<cls>", "<eos>", second_segment=0)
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
    backend.decoder = decoders.WordPiece()
    backend.add_special_tokens([word for word in NEW_SPECIALS if backend.token_to_id(word) is not None])
    return backend


def _byte_level(vocabulary: Path, kind: str, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE.from_file(str(vocabulary), str(vocabulary.with_name("merges.txt"))))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
    backend.decoder = decoders.ByteLevel()
    if (added := vocabulary.with_name("added_tokens.json")).is_file():
        extra = read_json(added)
        backend.add_tokens(sorted(extra, key=extra.__getitem__))
    if kind == "roberta":
        ids = backend.get_vocab()
        backend.post_processor = processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    return backend
