"""The command that learns a tokenizer."""

from typing import Annotated

from seqtune.api import tokenizers
from seqtune.cli import options as o
from seqtune.cli.app import app, emit


@app.command()
def tokenizer(
    files: o.Files = None,
    out: Annotated[str, o.option("--out", "FOLDER", "Where to save it. Default: tokenizer.")] = "tokenizer",
    kind: Annotated[str, o.option("--kind", "NAME", "bpe (default), wordpiece or unigram.")] = "bpe",
    vocab_size: Annotated[
        int | None, o.option("--vocab-size", "N", "The most tokens, special ones included. Default: 8,192.")
    ] = None,
    min_frequency: Annotated[
        int, o.option("--min-frequency", "N", "How often a pair must occur to be merged. Default: 2.")
    ] = 2,
    lowercase: Annotated[bool, o.option("--lowercase", o.SWITCH, "Fold text to lower case.")] = False,
    input: Annotated[
        str | None, o.option("--input", "COL", "The sequence or text column, by name or number from 1.", "Data")
    ] = None,
    header: o.Header = None,
    alphabet: o.Alphabet = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Learn a BPE, WordPiece or unigram tokenizer, for use as --tokenizer."""
    result = tokenizers.tokenizer(
        files,
        out=out,
        kind=kind,
        vocab_size=vocab_size,
        min_frequency=min_frequency,
        lowercase=lowercase,
        input=input,
        header=header,
        alphabet=alphabet,
        quiet=quiet,
    )
    emit(result, as_json)
