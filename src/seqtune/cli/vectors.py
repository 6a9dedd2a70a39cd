"""The embed command."""

from typing import Annotated, Any

import typer

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit

Out = Annotated[str, o.option("--out", "FILE", "An .npz, .parquet or .h5 file. Default: embeddings.npz.")]
Pool = Annotated[
    str, o.option("--pool", "HOW", "mean (default; without special tokens), first, or none for each letter or word.")
]
Layer = Annotated[int | None, o.option("--layer", "N", "0 is the embeddings, and -1 the last layer (default).")]


@app.command()
def embed(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A hub name, model folder or run folder.")],
    file: o.File,
    out: Out = "embeddings.npz",
    pool: Pool = "mean",
    layer: Layer = None,
    input: o.Input = None,
    id: o.Id = None,
    header: o.Header = None,
    reference: o.Reference = None,
    model_config: o.ModelConfig = None,
    tokenizer: o.Tokenizer = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write a vector for each sequence, or for each base, residue or word."""
    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "quiet": quiet}
    options |= {"model_config": model_config, "tokenizer": tokenizer, "trust_remote_code": trust_remote_code}
    options |= {"input": input, "id": id, "header": header, "reference": reference}
    emit(api.embed(model, file, out=out, pool=pool, layer=layer, **options), as_json)
