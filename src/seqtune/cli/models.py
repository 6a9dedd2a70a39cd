"""Commands that use a model."""

import sys
from typing import Any

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit


@app.command()
def predict(
    run: o.RunPath,
    file: o.File,
    out: o.OutFile = None,
    input: o.Input = None,
    id: o.Id = None,
    header: o.Header = None,
    reference: o.Reference = None,
    strands: o.Strands = None,
    coverage: o.Coverage = 0.9,
    similarity: o.Similarity = True,
    beams: o.Beams = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write the input's columns and a prediction for each row, in input order."""
    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "beams": beams}
    options |= {"input": input, "id": id, "header": header, "reference": reference, "strands": strands}
    options |= {"coverage": coverage, "similarity": similarity, "trust_remote_code": trust_remote_code}
    emit(api.predict(run, file, out=out or (None if as_json else sys.stdout), quiet=quiet, **options), as_json)


@app.command()
def evaluate(
    run: o.RunPath,
    file: o.File,
    target: o.Target = None,
    input: o.Input = None,
    labels: o.Labels = None,
    mask: o.Mask = None,
    id: o.Id = None,
    header: o.Header = None,
    reference: o.Reference = None,
    strands: o.Strands = None,
    beams: o.Beams = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Score a run on labelled data."""
    from seqtune.console import score_table

    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "beams": beams}
    result = api.evaluate(
        run,
        file,
        target=target,
        labels=labels,
        mask=mask,
        id=id,
        input=input,
        header=header,
        reference=reference,
        strands=strands,
        trust_remote_code=trust_remote_code,
        quiet=quiet,
        **options,
    )
    if not as_json:
        columns = {f"{result['rows']:,} rows": result["metrics"]}
        for end, title in enumerate(("95% from", "to") if result["intervals"] else ()):
            columns[title] = {name: ends and ends[end] for name, ends in result["intervals"].items()}
        print(score_table(columns))
    emit(result, as_json)
