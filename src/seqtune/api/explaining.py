"""Find what a prediction rests on."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TextIO

from seqtune.api.opening import ColumnNames, Location, existing_run, names_of, open_predictor
from seqtune.api.streaming import Ids, chunks_of, figure_path, refuse_bad_file, results, summed
from seqtune.errors import UserError, plural
from seqtune.notices import Notice, as_json

_MOST_DRAWN = 50


def explain(
    run: Location,
    data: Any,
    *,
    out: Location | TextIO | None = None,
    method: str = "mutagenesis",
    target: str | None = None,
    steps: int | None = None,
    figure: Location | bool = True,
    figure_rows: int = 5,
    input: ColumnNames = None,
    id: str | None = None,
    header: bool | None = None,
    reference: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Give each base, residue or word its effect, and return what `seqtune explain --json` prints.

    The table is written to `out`, or returned as "effects". The first rows are drawn: to `figure`, or beside `out`.
    """
    written = os.fspath(out) if isinstance(out, str | os.PathLike) else None
    if written is not None:
        refuse_bad_file(Path(written).expanduser(), data, reference)
    picture = figure_path(figure, out)
    if not 1 <= figure_rows <= _MOST_DRAWN:
        raise UserError(f"--figure-rows is {figure_rows}.", f"Choose from 1 to {_MOST_DRAWN}, or add --figure none.")

    from seqtune.infer import figures
    from seqtune.infer.explain.tables import Explainer

    predictor = open_predictor(existing_run(run), device, precision, trust_remote_code, quiet)
    notices: list[Notice] = []
    explainer = Explainer(predictor, method, target, steps, figure_rows if picture else 0, notices)
    ids, records, positions = Ids(id), list[dict[str, Any]](), 0
    with results(out, records, notices) as write:
        for table in chunks_of(predictor, data, header, [*names_of(input), *names_of(id)], reference):
            for columns in explainer.explain(table, names_of(input), ids.of(table, notices)):
                write(columns)
                positions += len(columns["effect"])
    if picture := picture if explainer.drawn else None:
        figures.save(figures.explanations(explainer.drawn), picture)
    notices, readout = summed(notices), explainer.readout
    predictor.console.notices(notices)
    predictor.console.say(
        f"Explained {plural(ids.count, 'row')}. A positive effect raises {readout.describe(readout.column)}."
    )
    if files := [str(path) for path in (written, picture) if path]:
        predictor.console.say(f"Wrote {' and '.join(files)}")
    result = {"run": os.fspath(run), "method": method, "rows": ids.count, "positions": positions, "out": written}
    result |= {"figure": picture and str(picture), "warnings": as_json(notices)}
    return result if out is not None else result | {"effects": records}
