"""Other tools' run records, read as recipes and as histories. Each format has a file, and a line in `records`."""

from seqtune.importers.history import History
from seqtune.importers.paths import path_notices, refuse_missing_paths
from seqtune.importers.records import Record, load_recipe, read_record

__all__ = ["History", "Record", "load_recipe", "path_notices", "read_record", "refuse_missing_paths"]
