"""Whether a model's tokenizer suits the data and the task."""

import numpy as np

from seqtune.data import alphabets
from seqtune.data.corpus import Corpus
from seqtune.data.tokenize import Tokenizer
from seqtune.data.windows import EncodedRows
from seqtune.errors import UserError, plural, quote
from seqtune.hub import ModelFiles
from seqtune.notices import Notice


def check_alphabet(alphabet: str, tokenizer: Tokenizer, model: str) -> list[Notice]:
    if tokenizer.alphabet == alphabets.family(alphabet):
        return []
    problem = (
        f"The data looks like {alphabets.NAMES[alphabet]}, but {quote(model, 200)} is a "
        f"{alphabets.NAMES[tokenizer.alphabet]} model."
    )
    if tokenizer.alphabet == "text":  # it can spell anything, if poorly
        return [Notice("model-mismatch", 1, problem)]
    raise UserError(problem, f"Choose another model. If the guess is wrong, add --alphabet {tokenizer.alphabet}.")


def refuse_missing_specials(task: str, has_targets: bool, tokenizer: Tokenizer, model: str) -> None:
    needed = {"mlm": "mask", "electra": "mask", "seq2seq": "eos"}.get(task)
    if needed and needed not in tokenizer.special_ids:
        raise UserError(f"{task} needs a {needed} token, and the tokenizer has none.", "Choose another.", model)
    if task == "seq2seq" and not has_targets and not tokenizer.sentinel_ids:
        problem = "span corruption needs sentinel tokens such as <extra_id_0>, and the tokenizer has none."
        raise UserError(problem, "Start from T5 or a scratch model, or name a --target.", model)


def unknown_tokens(encoded: EncodedRows | Corpus, tokenizer: Tokenizer, alphabet: str) -> list[Notice]:
    """For sequences there is no notice, since cleaning has counted their odd letters."""
    unknown, total = _count_unknown(encoded, tokenizer)
    if not unknown or alphabet != "text":
        return []
    return [
        Notice(
            "unknown-tokens", unknown, f"The model does not know {unknown:,} of the data's {plural(total, 'token')}."
        )
    ]


def refuse_foreign_tokens(encoded: EncodedRows | Corpus, files: ModelFiles) -> None:
    if isinstance(encoded, Corpus):
        highest = encoded.highest_id
    else:
        used = [*(tokens.ids for tokens in encoded.inputs), *encoded.template.specials]
        highest = max(int(ids.max(initial=0)) for ids in used)
    if (size := files.config.get("vocab_size")) and highest >= size:
        problem = f"the tokenizer gives token {highest:,}, but the model has only {size:,}."
        raise UserError(problem, "Use the tokenizer files that belong to these weights.", files.name)


def refuse_mostly_unknown(encoded: EncodedRows | Corpus, tokenizer: Tokenizer, model: str) -> None:
    unknown, total = _count_unknown(encoded, tokenizer)
    if unknown > total / 2:
        problem = f"The model {quote(model, 200)} does not know {unknown:,} of the data's {plural(total, 'token')}."
        raise UserError(problem, "Choose a model made for this kind of data, or --model scratch:tiny.")


def _count_unknown(encoded: EncodedRows | Corpus, tokenizer: Tokenizer) -> tuple[int, int]:
    if isinstance(encoded, Corpus):
        return encoded.unknown, encoded.tokens
    unknown = sum(int(np.count_nonzero(tokens.ids == tokenizer.unknown_id)) for tokens in encoded.inputs)
    return unknown, int(encoded.full.sum())
