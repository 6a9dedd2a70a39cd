"""The recipe as a JSON Schema, for editors."""

import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from seqtune import registry
from seqtune.recipe.schema import Recipe
from seqtune.recipe.tracking import TRACKERS


class _AsAccepted(GenerateJsonSchema):
    """Pydantic describes the values that a recipe ends up with. It accepts more."""

    def str_schema(self, schema: Any) -> dict[str, Any]:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        """Only lists of names have a validator that comes first."""
        several = super().function_before_schema(schema)
        return {"anyOf": [several, several["items"], {"type": "null"}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Recipe.model_json_schema(schema_generator=_AsAccepted)
    sections = {}
    for name, entry in schema["properties"].items():
        if "$ref" in entry:
            schema["properties"][name] = sections[name] = schema["$defs"].pop(entry["$ref"].rpartition("/")[2])

    def narrow(entry: dict[str, Any], *choices: dict[str, Any]) -> None:
        entry.pop("type", None)
        entry["anyOf"] = list(choices)

    # What validators decide, Pydantic cannot see.
    tracker, null = {"enum": list(TRACKERS)}, {"type": "null"}
    narrow(schema["properties"]["task"], {"enum": list(registry.TASKS)}, null)
    narrow(sections["tracking"]["properties"]["to"], {"type": "array", "items": tracker}, tracker, null)
    narrow(
        sections["data"]["properties"]["split"],
        {"enum": ["auto", "similarity", "position", "random", "none"]},
        {"type": "string", "pattern": "^(group|column):.+$"},
    )
    narrow(
        sections["runtime"]["properties"]["device"],
        {"enum": ["auto", "cpu", "cuda", "mps"]},
        {"type": "string", "pattern": "^cuda:[0-9]+$"},
    )
    inputs = sections["data"]["properties"]["inputs"]
    inputs["anyOf"][0]["maxItems"] = inputs.pop("maxLength")
    # A key may also be written with its dot. As patterns, these do not crowd an editor's suggestions.
    schema["patternProperties"] = {}
    for section, content in sections.items():
        for name, entry in content["properties"].items():
            place, dotted = f"#/properties/{section}/properties/{name}", re.escape(f"{section}.{name}")
            schema["patternProperties"][f"^{dotted}$"] = {"$ref": place}
            if entry.get("type") == "object":
                inner = {"$ref": f"{place}/additionalProperties"}
                schema["patternProperties"][rf"^{dotted}\..+$"] = inner
                content.setdefault("patternProperties", {})[rf"^{name}\..+$"] = inner
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": "seqtune recipe"}
