"""Write a model's vectors to a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from seqtune.api.opening import ColumnNames, Location, names_of, open_predictor
from seqtune.api.streaming import Ids, chunks_of, refuse_bad_file, summed
from seqtune.errors import plural
from seqtune.notices import Notice, as_json


def embed(
    model: Location,
    data: Any,
    *,
    out: Location = "embeddings.npz",
    pool: str = "mean",
    layer: int | None = None,
    input: ColumnNames = None,
    id: str | None = None,
    header: bool | None = None,
    reference: Location | None = None,
    model_config: Location | None = None,
    tokenizer: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Write `ids` and `embeddings` to an .npz, .h5 or .parquet file, and return what `seqtune embed --json` prints."""
    from seqtune.data import vectors

    path = Path(out).expanduser()
    vectors.check_format(path)
    refuse_bad_file(path, data)

    from seqtune.infer import embedding

    embedding.check_pool(pool)
    predictor = open_predictor(model, device, precision, trust_remote_code, quiet, None, model_config, tokenizer)
    notices: list[Notice] = []
    names, count, width = Ids(id), 0, 0
    with vectors.vector_writer(path, pooled=pool != "none") as write:
        for table in chunks_of(predictor, data, header, [*names_of(input), *names_of(id)], reference):
            ids = names.of(table, notices)
            for part in embedding.embed_in_parts(predictor, table, names_of(input), pool, layer, notices):
                write([ids[row] for row in part.rows], part.vectors, part.counts, part.letters)
                count, width = count + len(part.vectors), part.vectors.shape[1]
    notices = summed(notices)
    predictor.console.notices(notices)
    predictor.console.say(f"Wrote {plural(count, 'vector')} of {width:,} numbers to {os.fspath(out)}")
    return {"out": os.fspath(out), "rows": names.count, "vectors": count, "width": width, "warnings": as_json(notices)}
