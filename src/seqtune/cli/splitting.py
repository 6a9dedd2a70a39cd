"""The `split` command."""

import sys
from typing import Any

from seqtune.api import splitting
from seqtune.cli import options as o
from seqtune.cli.app import app, emit
from seqtune.cli.flags import takes_training_flags


@app.command()
@takes_training_flags
def split(files: o.Files = None, out: o.OutFile = None, as_json: o.Json = False, **flags: Any) -> None:
    """Write the split that train would use: an id, a split and a cluster for each row."""
    result = splitting.split(files, out=out, **flags)
    if out is None and not as_json:
        from seqtune.console import Console
        from seqtune.data.writers import write_stream

        records = result["splits"]
        columns = {name: [row[name] for row in records] for name in records[0]}
        Console(flags["quiet"]).notices(write_stream(columns, sys.stdout))
    emit(result, as_json)
