"""The command that describes a recipe to editors."""

import json

from seqtune.cli import options as o
from seqtune.cli.app import app, emit


@app.command()
def schema(as_json: o.Json = False) -> None:
    """Print the recipe's JSON Schema, with which an editor completes and checks recipes."""
    from seqtune.recipe.json_schema import json_schema

    if not as_json:
        print(json.dumps(json_schema(), indent=2))
    emit(json_schema() | {"warnings": []}, as_json)
