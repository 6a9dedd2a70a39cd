"""From a recipe to a run that is ready to start."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from seqtune import defaults, registry, splits
from seqtune.checks import models, mutants, settings, tokens
from seqtune.data import corpus, strands
from seqtune.data.corpus import Corpus, Source
from seqtune.data.examples import Examples, PositionRows, Translations
from seqtune.data.labels import Labels
from seqtune.data.plan import Rows
from seqtune.data.readers import Hints
from seqtune.data.readers.streams import format_of
from seqtune.data.stretch import as_read
from seqtune.data.table import Table
from seqtune.data.tokenize import Tokenizer
from seqtune.data.windows import EncodedRows, encode_rows
from seqtune.dataset import Dataset, load_dataset
from seqtune.errors import UserError
from seqtune.hub import ModelFiles
from seqtune.notices import Notice
from seqtune.recipe import Recipe

_LENGTH_SAMPLE = 4096
_PATHS = (
    "data.labels",
    "data.mask",
    "data.reference",
    "model.name",
    "model.config",
    "model.tokenizer",
    "model.generator",
)


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to start. Its recipe leaves nothing open but the hardware."""

    recipe: Recipe
    read: Dataset | Source
    files: ModelFiles
    generator: ModelFiles | None
    tokenizer: Tokenizer
    encoded: EncodedRows | Corpus
    examples: Examples
    sources: list[Rows]  # the training rows: all together, or for chained rounds each file's
    notices: list[Notice]

    @property
    def dataset(self) -> Dataset | None:
        """None where a model learns from its input alone."""
        return self.read if isinstance(self.read, Dataset) else None

    @property
    def labels(self) -> Labels | None:
        return self.dataset.label_map if self.dataset else None

    @property
    def data(self) -> Dataset | Corpus:
        if isinstance(self.encoded, Corpus):
            return self.encoded
        assert isinstance(self.read, Dataset)
        return self.read

    @cached_property
    def rounds(self) -> list[int]:
        return defaults.round_lengths(self.recipe, [len(rows) for rows in self.sources])

    @property
    def steps(self) -> int:
        return sum(self.rounds)

    def held_out(self, part: int) -> np.ndarray:
        return np.asarray(self.data.rows(part), dtype=np.int64)


def read_data(
    recipe: Recipe, in_memory: Mapping[str, Table], saved_split: tuple[np.ndarray, np.ndarray] | None = None
) -> Dataset | Source:
    """Labelled rows, or a corpus that is yet to be streamed."""
    read: Dataset | Source
    if _learns_from_input_alone(recipe, in_memory):
        read = corpus.survey(recipe, in_memory)
    else:
        read = load_dataset(recipe, in_memory, saved_split)
    settings.refuse_conflicts(read.recipe)
    return read


def prepare(
    read: Dataset | Source,
    other_tokenizer: models.OtherTokenizer,
    trust_remote_code: bool,
    resumed: Path | None = None,
    progress: Callable[[int], None] | None = None,
) -> Prepared:
    """`resumed` is the model of the run that is being continued. `progress` follows the tokenizing of a corpus."""
    recipe, sample = _sample(read)
    chosen = models.choose(recipe, sample, other_tokenizer, trust_remote_code, resumed)
    files, tokenizer, name, task = chosen.files, chosen.tokenizer, str(recipe.model.name), str(recipe.task)
    tokens.refuse_missing_specials(task, isinstance(read, Dataset), tokenizer, name)
    max_length = recipe.data.max_length or files.length_limit
    recipe = recipe.replace({"data.max_length": max_length})
    if isinstance(read, Dataset) and task != "seq2seq":
        recipe = defaults.choose_head(recipe if task == "tokens" else mutants.choose_pooling(recipe, read, tokenizer))
    mutants.refuse_idle_margin(recipe, tokenizer)

    encoded: EncodedRows | Corpus
    if isinstance(read, Dataset):
        recipe, encoded, examples, notices = _encode(read, recipe, tokenizer, files)
        training: Rows = read.rows(splits.TRAIN)
        by_file: list[Rows] = [
            np.asarray(training)[read.file_of_row[training] == f] for f in range(len(recipe.data.train))
        ]
        validation_rows = len(read.rows(splits.VALID))
    else:
        encoded = corpus.build(read, tokenizer, max_length, progress)
        examples, notices = Examples(encoded), list(encoded.notices)
        training, by_file = encoded.rows(splits.TRAIN), list(encoded.file_rows)
        validation_rows = len(encoded.rows(splits.VALID))
    examples = strands.on_strands(examples, read.inputs if isinstance(read, Dataset) else [], recipe, tokenizer)
    tokens.refuse_mostly_unknown(encoded, tokenizer, name)
    tokens.refuse_foreign_tokens(encoded, files)
    notices += chosen.notices + tokens.unknown_tokens(encoded, tokenizer, read.cleaner.alphabet)

    sources = by_file if recipe.training.rounds > 1 else [training]
    if empty := [path for path, rows in zip(recipe.data.train, sources, strict=False) if not len(rows)]:
        raise UserError("none of its rows is left for training, so it cannot have a round.", "Leave it out.", empty[0])
    sizes, some = [len(rows) for rows in sources], np.asarray(training[:: max(1, len(training) // _LENGTH_SAMPLE)])
    recipe = defaults.choose_training(recipe, min(sizes), float(np.median(encoded.lengths[some])), files.width)
    notices += settings.idle_settings(recipe, validation_rows, defaults.round_lengths(recipe, sizes), len(sizes))
    values = recipe.flat()
    filled = {
        # With whole paths, the recipe repeats the run from any folder.
        **{f"data.{part}": [_whole(path) for path in values[f"data.{part}"]] for part in splits.NAMES},
        **{key: _whole(values[key]) for key in _PATHS if values[key] and not (key == "model.name" and files.on_hub)},
        "model.stride": files.config.get("stem_stride"),
        "training.metric": recipe.training.metric or registry.TASKS[task].default_metric,
        "training.eval_every": defaults.validation_interval(recipe, sizes),
        "generation.max_tokens": recipe.generation.max_tokens or defaults.generated_tokens(recipe, examples, training),
    }
    generator = models.generator_files(recipe, files, resuming=resumed is not None)
    return Prepared(recipe.replace(filled), read, files, generator, tokenizer, encoded, examples, sources, notices)


def _learns_from_input_alone(recipe: Recipe, in_memory: Mapping[str, Table]) -> bool:
    if recipe.task == "seq2seq" and not recipe.data.targets and recipe.data.train and not in_memory:
        # A table with no target named may still have `in` and `out`, unless the user has picked its one column.
        return bool(recipe.data.inputs) or format_of(recipe.data.train[0], Hints()) in ("text", "fasta")
    if recipe.task and registry.TASKS[recipe.task].labels is None:
        if recipe.data.targets:
            raise UserError(f"{recipe.task} learns from the input alone.", "Leave out --target.")
        return True
    return recipe.task == "seq2seq" and not recipe.data.targets and bool(recipe.data.inputs)


def _sample(read: Dataset | Source) -> tuple[Recipe, models.Sample]:
    """The recipe with its model named, and what a new model would be fitted to."""
    recipe = read.recipe
    if isinstance(read, Source):
        letters, sample = read.letters, models.Sample(read.training_texts, None, None)
    else:
        settings.refuse_unreachable_targets(read)
        rows = read.rows(splits.TRAIN).tolist()
        texts = [column[row] for column in read.inputs for row in rows]
        lengths = np.fromiter(map(len, texts), dtype=np.int64)
        letters = int(lengths.sum())
        if recipe.task == "seq2seq":
            sample = models.Sample(lambda: texts, [read.targets[0].cells[row] for row in rows], None)
        else:
            sample = models.Sample(lambda: texts, None, None if recipe.task == "tokens" else float(np.median(lengths)))
            recipe = defaults.choose_pooling(recipe, read.inputs, read.rows(splits.TRAIN))
    return recipe.replace({"model.name": recipe.model.name or defaults.choose_model(recipe, letters)}), sample


def _encode(
    dataset: Dataset, recipe: Recipe, tokenizer: Tokenizer, files: ModelFiles
) -> tuple[Recipe, EncodedRows, Examples, list[Notice]]:
    if recipe.task == "seq2seq":
        limit = recipe.data.max_target_length or files.length_limit
        recipe = recipe.replace({"data.long": "truncate", "data.max_target_length": limit})
    if dataset.positions and recipe.data.long == "truncate":
        raise UserError("The tokens task labels every position, so it cuts no row.", "Leave out --long truncate.")
    data, used = recipe.data, np.flatnonzero(dataset.split != splits.UNLABELLED)
    assert data.max_length
    mutants.refuse_foreign_stretch(recipe, dataset)
    alphabet, inputs = dataset.cleaner.alphabet, as_read(recipe, dataset.inputs)
    encoded = encode_rows(tokenizer, inputs, alphabet, data.max_length, data.long, str(recipe.model.pooling))
    notices = dataset.notices + mutants.what_is_read(recipe) + encoded.notices(used)
    notices += mutants.unread_mutations(recipe, dataset.inputs[0], used)
    notices += mutants.unpooled_mutations(recipe, dataset.inputs[0], used)
    if labels := dataset.positions:
        settings.refuse_all_masked(dataset)
        rows = PositionRows(encoded, dataset.inputs[0], tokenizer, alphabet)
        return recipe, encoded, Examples(rows, dataset.labels, labels), notices + rows.notices(labels, used)
    if recipe.task != "seq2seq":
        return recipe, encoded, Examples(encoded, dataset.labels), notices
    pairs = Translations(encoded, dataset.targets[0].cells, tokenizer, limit)
    tokens.refuse_foreign_tokens(pairs.targets, files)
    return recipe, encoded, Examples(pairs, dataset.labels), notices + pairs.notices(used)


def _whole(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if os.path.exists(os.path.expanduser(path)) else path
