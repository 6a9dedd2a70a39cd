"""Everything that happens before a model loads: read, split, tokenize, choose settings, and find what is wrong.

`check` stops here and `train` goes on from here, so the two cannot disagree.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from seqtune import defaults, registry, splits
from seqtune.data import alphabets
from seqtune.data.table import Table
from seqtune.data.tokenize import Tokenizer
from seqtune.data.vocabularies import new_tokenizer, read_tokenizer
from seqtune.data.windows import EncodedRows, encode_rows
from seqtune.dataset import Dataset, load_dataset
from seqtune.errors import UserError, plural, quote
from seqtune.hub import ModelFiles, find_model
from seqtune.notices import Notice
from seqtune.recipe import SCRATCH, Recipe
from seqtune.splits import UNLABELLED


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to start. Its recipe leaves nothing open but the hardware."""

    recipe: Recipe
    dataset: Dataset
    files: ModelFiles
    tokenizer: Tokenizer
    encoded: EncodedRows
    notices: list[Notice]

    @property
    def steps(self) -> int:
        return defaults.total_steps(self.recipe, len(self.dataset.rows(splits.TRAIN)))


def read_data(recipe: Recipe, in_memory: Mapping[str, Table]) -> Dataset:
    dataset = load_dataset(recipe, in_memory)
    known = (*registry.TASKS[str(dataset.recipe.task)].metrics, "loss")
    if recipe.training.metric not in (None, *known):
        problem = f"training.metric is {quote(recipe.training.metric)}, which {dataset.recipe.task} does not have."
        raise UserError(problem, f"Use one of {', '.join(known)}.")
    return dataset


def prepare(dataset: Dataset, other_tokenizer: Callable[[ModelFiles], Tokenizer], trust_remote_code: bool) -> Prepared:
    """`other_tokenizer` builds the tokenizers that need Transformers."""
    alphabet, training_rows = dataset.cleaner.alphabet, dataset.rows(splits.TRAIN)
    texts = [column[row] for column in dataset.inputs for row in training_rows]
    name = dataset.recipe.model.name or defaults.choose_model(alphabet, sum(map(len, texts)))
    recipe = defaults.choose_pooling(dataset.recipe.replace({"model.name": name}), dataset.inputs, training_rows)
    if name.startswith(SCRATCH):
        tokenizer = new_tokenizer(alphabet, texts)
        lengths = np.array([len(text) for text in texts])
        files = ModelFiles(name, defaults.scratch_config(recipe, len(tokenizer.vocabulary), lengths))
    else:
        files = find_model(name)
        files.require_trust(trust_remote_code)
        tokenizer = read_tokenizer(files) or other_tokenizer(files)
    notices = dataset.notices + _check_alphabet(alphabet, tokenizer, name)
    max_length = _max_length(recipe, files)
    encoded = encode_rows(tokenizer, dataset.inputs, alphabet, max_length, recipe.data.long, str(recipe.model.pooling))
    _refuse_mostly_unknown(encoded, tokenizer, name)
    refuse_foreign_tokens(encoded, files)
    notices += unknown_tokens(encoded, tokenizer, alphabet)
    notices += encoded.notices(np.flatnonzero(dataset.split != UNLABELLED))
    if recipe.model.stride not in (None, files.config.get("stem_stride")):
        notices.append(Notice("no-effect", 1, "model.stride shapes only a new scratch model for DNA, RNA or protein."))

    recipe = defaults.choose_training(recipe, encoded.lengths[training_rows], files.width)
    chosen = {
        # With whole paths, the recipe repeats the run from any folder.
        **{f"data.{part}": [_whole(path) for path in getattr(recipe.data, part)] for part in splits.NAMES},
        "model.name": name if files.on_hub else _whole(name),
        "data.max_length": max_length,
        "model.stride": files.config.get("stem_stride"),
        "training.metric": recipe.training.metric or registry.TASKS[str(recipe.task)].default_metric,
        "training.eval_every": defaults.validation_interval(recipe, len(training_rows)),
    }
    return Prepared(recipe.replace(chosen), dataset, files, tokenizer, encoded, notices)


def _check_alphabet(alphabet: str, tokenizer: Tokenizer, model: str) -> list[Notice]:
    if tokenizer.alphabet == alphabets.family(alphabet):
        return []
    problem = (
        f"The data looks like {alphabets.NAMES[alphabet]}, but {quote(model, 200)} is a "
        f"{alphabets.NAMES[tokenizer.alphabet]} model."
    )
    if tokenizer.alphabet == "text":  # it can spell anything, if poorly
        return [Notice("model-mismatch", 1, problem)]
    raise UserError(problem, f"Choose another model. If the guess is wrong, add --alphabet {tokenizer.alphabet}.")


def unknown_tokens(encoded: EncodedRows, tokenizer: Tokenizer, alphabet: str) -> list[Notice]:
    """For sequences there is no notice, since cleaning has counted their odd letters."""
    unknown = _count_unknown(encoded, tokenizer)
    if not unknown or alphabet != "text":
        return []
    message = f"The model does not know {unknown:,} of the data's {plural(int(encoded.full.sum()), 'token')}."
    return [Notice("unknown-tokens", unknown, message)]


def refuse_foreign_tokens(encoded: EncodedRows, files: ModelFiles) -> None:
    used = [*(tokens.ids for tokens in encoded.inputs), *encoded.template.specials]
    highest, size = max(int(ids.max(initial=0)) for ids in used), files.config.get("vocab_size")
    if size and highest >= size:
        problem = f"the tokenizer gives token {highest:,}, but the model has only {size:,}."
        raise UserError(problem, "Use the tokenizer files that belong to these weights.", files.name)


def _refuse_mostly_unknown(encoded: EncodedRows, tokenizer: Tokenizer, model: str) -> None:
    unknown, total = _count_unknown(encoded, tokenizer), int(encoded.full.sum())
    if unknown > total / 2:
        problem = f"The model {quote(model, 200)} does not know {unknown:,} of the data's {plural(total, 'token')}."
        raise UserError(problem, "Choose a model made for this kind of data, or --model scratch:tiny.")


def _count_unknown(encoded: EncodedRows, tokenizer: Tokenizer) -> int:
    return sum(int(np.count_nonzero(tokens.ids == tokenizer.unknown_id)) for tokens in encoded.inputs)


def _whole(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if os.path.exists(os.path.expanduser(path)) else path


def _max_length(recipe: Recipe, files: ModelFiles) -> int:
    asked, limit = recipe.data.max_length, files.length_limit
    if asked and asked > limit:
        raise UserError(
            f"data.max_length (--max-length) is {asked:,}, but the model takes at most {limit:,} tokens.",
            "Lower it. Longer sequences are then read in windows.",
        )
    return asked or limit
