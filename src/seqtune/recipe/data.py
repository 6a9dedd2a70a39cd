"""Settings for reading and splitting data."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from seqtune.recipe.section import Count, Names, Section, Share, key

Alphabet = Literal["dna", "rna", "protein", "text"]


class DataSettings(Section):
    train: Names = key((), "The training files: paths or fsspec URLs.")
    valid: Names = key((), "Ready-made validation files.")
    test: Names = key((), "Ready-made test files.")
    inputs: Annotated[Names, Field(max_length=2)] = key((), "The input column, or two for a pair. Default: guessed.")
    targets: Names = key((), "What to predict: columns, or for FASTA `header:KEY`, `header:last` or `file`.")
    id: str | None = key(None, "A column of row names.")
    labels: str | None = key(None, "A FASTA file with a label for each residue, under the sequences' names.")
    mask: str | None = key(None, "A FASTA file of 0 and 1 that says which residues count.")
    reference: str | None = key(None, "The genome, as FASTA, that BED intervals refer to.")
    positive_class: str | None = key(None, "Train this class against all the others.")
    header: bool | None = key(None, "Whether the first line names the columns. Default: guessed.")
    alphabet: Alphabet | None = key(None, "What the input is. Default: judged from the whole column.")
    split: str = key("auto", "`auto`, `similarity`, `position`, `random`, `group:COL`, `column:COL` or `none`.")
    cluster_with: Literal["seqtune", "mmseqs2"] = key("seqtune", "What finds related sequences.")
    identity: Share | None = key(None, "How alike two rows must be to stay in one split. Default: by alphabet.")
    split_seed: int | None = key(None, "Decides the split, in place of `seed`.")
    folds: Annotated[int, Field(ge=2)] | None = key(None, "Cross-validate over this many folds.")
    fold: Count | None = key(None, "Train only this fold, counted from 1.")
    seeds: Count = key(1, "Train an ensemble on one split, with this many seeds from `seed` on.")
    strands: Literal["forward", "both"] = key(
        "forward", "For DNA. `both` trains on a random strand, and predicts the mean of the two."
    )
    similarity: bool = key(True, "Store training sequences with the model, so that `predict` can compare rows to them.")
    max_length: Count | None = key(None, "In tokens, special ones included. Default: what the model allows.")
    max_target_length: Count | None = key(None, "The same for a seq2seq target. Default: what the model allows.")
    long: Literal["window", "truncate"] = key("window", "Cover longer input with windows, or keep its start.")
    blocks: Literal["join", "lines", "windows"] | None = key(
        None,
        "How a language model's corpus is cut: lines joined into full blocks, each line or record by itself, or "
        "overlapping windows. Default: `join` for text, `lines` for sequences.",
    )
    window_stride: Share = key(0.8, "Under `blocks: windows`, the step between windows, as a share of their length.")

    @field_validator("split")
    @classmethod
    def _known_split(cls, value: str) -> str:
        if not re.fullmatch(r"auto|similarity|position|random|none|(group|column):.+", value):
            raise ValueError("it should be auto, similarity, position, random, none, group:COLUMN or column:COLUMN")
        return value
