"""Write a page about runs or records."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqtune.api.models import Location
from seqtune.notices import as_json


def write_report(
    runs: Location | Iterable[Location], *, out: Location | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Write one HTML page about a run, a search or another tool's record. With several, it compares them.

    Without `out`, a run's page is its own report.html. The result's `out` is the page's path.
    """
    from seqtune import report
    from seqtune.console import Console

    paths = [Path(each).expanduser() for each in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    page, notices = report.write_report(paths, None if out is None else Path(out).expanduser())
    console = Console(quiet)
    console.notices(notices)
    console.fields({"Report": str(page)})
    return {"out": str(page), "runs": list(map(str, paths)), "warnings": as_json(notices)}
