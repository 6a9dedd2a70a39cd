"""The variants command."""

import sys
from typing import Annotated, Any

import typer

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit

_FILE = "A table of mutations or mutant sequences, a FASTA file or a VCF. Default: every single substitution."
_METHODS = "For a masked model: masked-marginals (default), wild-type-marginals or pseudo-likelihood."


@app.command()
def variants(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A language model, or a fine-tuned run.")],
    reference: Annotated[str, o.option("--reference", "FASTA", "The unchanged sequence, or the genome of a VCF.")],
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=_FILE, show_default=False)] = None,
    mutation: Annotated[
        str | None, o.option("--mutation", "COL", "The column of mutations (A13C or A13C:T20G) or of whole mutants.")
    ] = None,
    out: o.OutFile = None,
    figure: Annotated[
        str | None, o.option("--figure", "FILE", "A scan's heat map: .png, .svg, .pdf or none. Default: beside --out.")
    ] = None,
    method: Annotated[str | None, o.option("--method", "NAME", _METHODS)] = None,
    target: Annotated[str | None, o.option("--target", "NAME", "The class or target of a run to follow.")] = None,
    record: Annotated[str | None, o.option("--record", "ID", "The reference, in a FASTA file of several.")] = None,
    offset: Annotated[int, o.option("--offset", "N", "The reference's first letter is number N + 1.")] = 0,
    strand: Annotated[
        str | None, o.option("--strand", "HOW", "+, - or both. Default: STRAND in a VCF's INFO, or else +.")
    ] = None,
    window: Annotated[int | None, o.option("--window", "N", "Bases of the genome to read with each variant.")] = None,
    header: o.Header = None,
    model_config: o.ModelConfig = None,
    tokenizer: o.Tokenizer = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Score mutations of a reference sequence."""
    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "quiet": quiet}
    options |= {"model_config": model_config, "tokenizer": tokenizer, "trust_remote_code": trust_remote_code}
    options |= {"mutation": mutation, "record": record, "offset": offset, "header": header}
    options |= {"method": method, "target": target, "strand": strand, "window": window}
    options["figure"] = figure != "none" and (figure or ("variants.png" if not out and not file else True))
    options["out"] = out or (None if as_json else sys.stdout)
    emit(api.variants(model, file, reference=reference, **options), as_json)
