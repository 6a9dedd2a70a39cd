"""A tokenizer for an export, which cleans sequences as seqtune does."""

import json
from pathlib import Path
from string import ascii_lowercase

import tokenizers
from tokenizers import normalizers

from seqtune.data import alphabets
from seqtune.data.fast_tokenizer import FastTokenizer, by_letter
from seqtune.data.stretch import Stretch
from seqtune.hub import read_json
from seqtune.infer.predictor import Predictor


def most_tokens(predictor: Predictor) -> int:
    """In a row. A model that reads a stretch takes the whole parent, however long that is."""
    recipe = predictor.trained.recipe
    stretch = Stretch.of(recipe)
    return max(
        recipe.data.max_length or 0, len(stretch.parent) + predictor.tokenizer.template(1).size if stretch else 0
    )


def save_tokenizer(predictor: Predictor, folder: Path, inputs: list[str]) -> None:
    """`inputs` names the tensors that the model takes."""
    tokenizer, card = predictor.tokenizer, predictor.trained
    if isinstance(tokenizer, FastTokenizer):
        words = tokenizer._special_words()
        named = {f"{role}_token": word for role, word in words.items()}
        FastTokenizer(_cleaning(predictor, tokenizer), named).save(folder)
    else:
        tokenizer.save(folder)
    path = folder / "tokenizer_config.json"
    settings = read_json(path)
    halves = 2 if card.recipe.model.pooling == "difference" else 1
    settings |= {"model_max_length": halves * most_tokens(predictor), "model_input_names": inputs}
    settings |= {"padding_side": "right", "pad_token": settings.get("pad_token") or settings.get("eos_token")}
    path.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def takes_kmers(predictor: Predictor) -> int:
    """The length of the overlapping k-mers that the caller must cut a sequence into, or 0."""
    length = predictor.tokenizer.word_length or 0
    return length if length > 1 else 0


def _cleaning(predictor: Predictor, tokenizer: FastTokenizer) -> tokenizers.Tokenizer:
    cleaner, backend = predictor.trained.cleaner, tokenizers.Tokenizer.from_str(tokenizer._backend.to_str())
    if cleaner.alphabet == "text":
        return backend
    steps = [normalizers.Replace(letter, letter.upper()) for letter in ascii_lowercase]
    if not takes_kmers(predictor):
        steps.append(normalizers.Replace(tokenizers.Regex(r"\s"), ""))
    if alphabets.is_nucleic(cleaner.alphabet):
        writes_u = tokenizer.writes_u and not tokenizer.by_letter
        steps.append(normalizers.Replace(*("TU" if writes_u else "UT")))
    elif not cleaner.keep_final_stop:
        steps.append(normalizers.Replace(tokenizers.Regex(r"\*$"), ""))
    if tokenizer.by_letter:
        # Published vocabularies want their letters spaced, marked or in lower case. This one takes them plain.
        every = alphabets.RESIDUES + alphabets.RARE_RESIDUES
        every = every.replace("U", "") if alphabets.is_nucleic(cleaner.alphabet) else every
        *ids, unknown = tokenizer.encode([f"{every}*"], cleaner.alphabet).ids.tolist()
        unknown = unknown if tokenizer.unknown_id is None else tokenizer.unknown_id
        words = {token: word for word, token in tokenizer.vocabulary.items()}
        words |= {token: letter for letter, token in zip(every, ids, strict=True) if token != unknown}
        plain = by_letter([words.get(token, f"<unused_{token}>") for token in range(tokenizer.size)], words[unknown])
        plain.post_processor, backend = backend.post_processor, plain
    backend.normalizer = normalizers.Sequence([*steps, *([backend.normalizer] if backend.normalizer else [])])
    return backend
