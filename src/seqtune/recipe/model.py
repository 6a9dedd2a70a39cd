"""Settings for the model, its objective and its decoding."""

from typing import Annotated, Any, Literal

from pydantic import Field

from seqtune.recipe.section import Count, Names, NotNegative, Positive, Rate, Section, Share, Whole, key

SCRATCH = "scratch:"
WEIGHT_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors")


class ModelSettings(Section):
    name: str | None = key(
        None,
        "A hub name, model folder, run folder or weights file; `scratch:tiny`, `small` or `base`; or a new model of "
        "a published family, `scratch:bert`, `roberta`, `electra`, `gpt2` or `t5`. Default: by task and alphabet.",
    )
    config: str | None = key(None, "A config.json to use in place of the model's own.")
    overrides: dict[str, Any] = key({}, "Values that replace those of config.json, such as `num_hidden_layers`.")
    tokenizer: str | None = key(None, "A tokenizer to use in place of the model's own: a folder, file or hub name.")
    reset_optimizer: bool = key(True, "False takes the optimizer's state from a `.pth` training checkpoint.")
    reset_schedule: bool = key(True, "False takes the schedule's position from it.")
    reset_step: bool = key(True, "False takes the step count from it, so that only the remaining steps are run.")
    grow_positions: bool | None = key(
        None, "Lengthen the position table to `data.max_length`. Default: only for language models."
    )
    method: Literal["full", "lora", "frozen"] = key(
        "full", "Train every weight; low-rank adapters and the head; or only the head."
    )
    lora_rank: Count = key(8, "The rank of each adapter.")
    lora_alpha: Positive = key(16.0, "An adapter's output is multiplied by this over its rank.")
    lora_dropout: Rate = key(0.0, "The dropout on an adapter's input.")
    lora_targets: Names = key(
        (), "Parts of the published names of the layers to adapt. Default: the linear layers of every block."
    )
    frozen_dropout: bool = key(False, "Keep dropout on in a frozen backbone.")
    dropout: Rate | None = key(None, "Replaces every dropout rate. Default: the model's own.")
    pooling: Literal["mean", "first", "difference", "variable", "mutated"] | None = key(
        None, "How a row's tokens become one vector. Default: by the data."
    )
    parent: str | None = key(None, "The sequence that the rows are variants of. Default: the training rows' consensus.")
    positions: tuple[Count, ...] = key(
        (), "The parent's letters that `variable` pools, from 1. Default: those that vary among the training rows."
    )
    margin: Whole | Literal["whole"] | None = key(
        None,
        "With `variable`, the model reads only from this many letters before the first position to as many after the "
        "last. `whole` reads all of each row. Default: by the data, if the pooling is too.",
    )
    standardise: bool | None = key(
        None, "Centre and scale the head's input, as measured on training rows. Default: for variants, or if frozen."
    )
    head: Literal["linear", "mlp", "pooler"] | None = key(
        None,
        "One linear layer; two, with GELU between; or BERT's pooler and classifier. Default: by method and pooling.",
    )
    head_width: Count = key(256, "The inner width of an `mlp` head.")
    head_dropout: Rate | None = key(None, "The dropout before the head's last layer. Default: the backbone's.")
    output: Literal["standardised", "plain", "sigmoid"] = key(
        "standardised", "What a regression head learns: standardised targets, the targets as they are, or 0 to 1."
    )
    stride: Count | None = key(None, "How many letters a scratch model's stem pools. Default: by length.")
    generator: str | None = key(None, "ELECTRA's generator. Default: the starting run's, or else a new one.")
    generator_overrides: dict[str, Any] = key({}, "Config values of a new generator. Default: a third of the layers.")


class TokenizerSettings(Section):
    """For the tokenizer that a scratch model learns from the training rows."""

    kind: Literal["bpe", "wordpiece", "unigram"] | None = key(
        None, "Default: one token a letter for sequences; for text, what suits the model."
    )
    vocab_size: Count | None = key(None, "The most tokens. Default: 8,192.")
    min_frequency: Count = key(2, "How often a pair must occur to be merged.")
    lowercase: bool = key(False, "Fold text to lower case.")


class ObjectiveSettings(Section):
    mask_rate: Share = key(0.15, "The share of tokens that `mlm`, `electra` and span corruption hide.")
    mask_share: Annotated[float, Field(ge=0, le=1)] = key(
        0.8, "Of the tokens that `mlm` chooses, the share that become the mask. Half of the rest become random."
    )
    span_length: Annotated[float, Field(ge=1)] = key(3.0, "The mean length of a corrupted span.")
    discriminator_weight: Positive = key(50.0, "The weight of ELECTRA's discriminator loss.")
    tie_embeddings: bool = key(True, "Whether ELECTRA's two networks share their word embeddings.")


class GenerationSettings(Section):
    beams: Count = key(1, "1 is greedy decoding; more is beam search.")
    length_penalty: NotNegative = key(1.0, "A beam's score is divided by its length to this power.")
    max_tokens: Count | None = key(None, "The most tokens to generate. Default: by the longest training target.")
