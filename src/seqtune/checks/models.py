"""Find or design the model that a recipe names, with its tokenizer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from seqtune.checks.tokens import check_alphabet
from seqtune.data.tokenize import Tokenizer
from seqtune.data.vocabularies import new_tokenizer, open_tokenizer, read_tokenizer
from seqtune.errors import UserError, quote
from seqtune.hub import ModelFiles, architectures, find_model
from seqtune.notices import Notice
from seqtune.recipe import SCRATCH, Recipe

GENERATOR_FOLDER = "generator"

_NEEDS = {"mlm": "encoder", "electra": "encoder", "clm": "causal", "seq2seq": "seq2seq"}
_KINDS = {"encoder": "an encoder", "causal": "a causal model", "seq2seq": "an encoder-decoder"}
_EXAMPLES = {"encoder": "a BERT or ESM model", "causal": "GPT-2", "seq2seq": "T5"}
_FAMILY_KINDS = {"bert": "encoder", "roberta": "encoder", "electra": "encoder", "gpt2": "causal", "t5": "seq2seq"}
_SIZES = ("tiny", "small", "base")

# Builds the tokenizers that need Transformers.
OtherTokenizer = Callable[[ModelFiles], Tokenizer]


@dataclass(frozen=True)
class Sample:
    """What a new model and its tokenizer are fitted to. All of it comes from training rows."""

    texts: Callable[[], Iterable[str]]
    targets: list[str] | None
    median_length: float | None  # None for a language model, which needs a state for every token


@dataclass(frozen=True)
class Chosen:
    files: ModelFiles
    tokenizer: Tokenizer
    notices: list[Notice]


def choose(recipe: Recipe, sample: Sample, other: OtherTokenizer, trusted: bool, resumed: Path | None) -> Chosen:
    """`resumed` is a model that this very run saved, which then stands in for whatever it started from."""
    settings, name, alphabet = recipe.model, str(recipe.model.name), str(recipe.data.alphabet)
    is_new = name.startswith(SCRATCH)
    if is_new and not resumed:
        files, tokenizer = _design(recipe, sample)
    else:
        files = find_model(str(resumed)) if resumed else find_model(name, settings.config, settings.overrides)
        files.require_trust(trusted)
        given = settings.tokenizer and not resumed
        tokenizer = open_tokenizer(str(settings.tokenizer)) if given else read_tokenizer(files) or other(files)
    if (needed := _NEEDS.get(str(recipe.task), files.kind)) != files.kind:
        problem = f"{recipe.task} needs {_KINDS[needed]}, but {quote(name, 200)} is {_KINDS[files.kind]}."
        raise UserError(problem, f"Choose {_EXAMPLES[needed]} or scratch:tiny with --model, or change --task.")
    notices = [] if is_new and not settings.tokenizer else check_alphabet(alphabet, tokenizer, name)
    notices += tokenizer.notices
    if is_new and settings.method != "full":
        message = f"{name} has random weights, which --method {settings.method} keeps. Name a pretrained --model."
        notices.append(Notice("random-backbone", 1, message))
    if settings.stride not in (None, files.config.get("stem_stride")):
        message = "model.stride shapes only a new scratch model for labelled DNA, RNA or protein."
        notices.append(Notice("no-effect", 1, message))
    return Chosen(_long_enough(files, recipe, notices), tokenizer, notices)


def generator_files(recipe: Recipe, files: ModelFiles, *, resuming: bool) -> ModelFiles | None:
    """ELECTRA's second network: the one named, or the one saved with the model, or else a new one."""
    if recipe.task != "electra":
        return None
    beside = files.folder and files.folder / GENERATOR_FOLDER
    if recipe.model.generator and not resuming:
        found = find_model(recipe.model.generator)
    elif beside and beside.is_dir():
        found = find_model(str(beside))
    else:
        found = ModelFiles(
            "a new generator", architectures.generator_config(files.config, recipe.model.generator_overrides)
        )
    if found.config.get("vocab_size") != files.config.get("vocab_size"):
        raise UserError("its vocabulary is not the discriminator's.", "Name another model.generator.", found.name)
    return found.grown(files.length_limit) if found.length_limit < files.length_limit else found


def _design(recipe: Recipe, sample: Sample) -> tuple[ModelFiles, Tokenizer]:
    settings, name = recipe.model, str(recipe.model.name)
    size = name.removeprefix(SCRATCH)
    described = find_model(f"{SCRATCH}config", settings.config, settings.overrides) if settings.config else None
    if described is None and size not in (*_SIZES, *_FAMILY_KINDS):
        choices = ", ".join(SCRATCH + each for each in (*_SIZES, *_FAMILY_KINDS))
        raise UserError(f"There is no model {quote(name)}.", f"Use one of {choices}; or give --model-config.")
    kind = described.kind if described else _FAMILY_KINDS.get(size) or _NEEDS.get(str(recipe.task), "encoder")
    if settings.tokenizer:
        tokenizer = open_tokenizer(settings.tokenizer).styled(kind, sentinels=sample.targets is None)
    else:
        alphabet = str(recipe.data.alphabet)
        tokenizer = new_tokenizer(alphabet, sample.texts(), recipe.tokenizer, style=kind, targets=sample.targets)
    if described:
        return described, tokenizer
    letters = tokenizer.by_letter and recipe.data.alphabet != "text"
    pools = letters and sample.median_length is not None
    config = architectures.new_config(
        size,
        kind=kind,
        vocabulary_size=tokenizer.size,
        special_ids=tokenizer.special_ids,
        letters=letters,
        stride=(settings.stride or architectures.stride_for(sample.median_length or 0)) if pools else 1,
        max_length=max(recipe.data.max_length or 0, recipe.data.max_target_length or 0) or None,
        overrides=settings.overrides,
    )
    return ModelFiles(name, config), tokenizer


def _long_enough(files: ModelFiles, recipe: Recipe, notices: list[Notice]) -> ModelFiles:
    asked, limit = max(recipe.data.max_length or 0, recipe.data.max_target_length or 0), files.length_limit
    if asked <= limit:
        return files
    grows = recipe.model.grow_positions
    if not (recipe.task in _NEEDS if grows is None else grows):
        raise UserError(
            f"data.max_length (--max-length) is {asked:,}, but the model takes at most {limit:,} tokens.",
            "Lower it, and longer sequences are read in windows; or add --set model.grow_positions=true.",
        )
    notices.append(Notice("positions-grown", asked - limit, f"The model's positions grow from {limit:,} to {asked:,}."))
    return files.grown(asked)
