"""Write an imported recipe for people: only what differs from the defaults, and where each value came from."""

import math
from collections.abc import Iterable, Mapping
from textwrap import wrap
from typing import Any

import yaml

from seqtune.errors import printable
from seqtune.importers.ledger import Setting
from seqtune.recipe import Recipe
from seqtune.recipe.schema import default_values

_COMMENT_COLUMN = 32


class _OneLineDumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes can spell a line break without making one.
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if data.isprintable() else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_OneLineDumper.add_representer(str, _OneLineDumper.represent_str)


def short_form(recipe: Recipe, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Nested as in a recipe file. An assumption is shown even where it is seqtune's default too."""
    changed = recipe.model_dump(mode="json", exclude_defaults=True)
    nested: dict[str, Any] = {}
    for key, value in recipe.flat().items():
        if value != default_values()[key] or (key in settings and settings[key].assumed):
            section, _, name = key.partition(".")
            shortest = changed.get(section, {}).get(name, value) if name else value
            (nested.setdefault(section, {}) if name else nested)[name or section] = shortest
    return nested


def commented_yaml(recipe: Recipe, settings: Mapping[str, Setting], heading: Iterable[str]) -> str:
    lines = [f"# {line}" for paragraph in heading for line in wrap(_one_line(paragraph), 118)]
    for section, content in short_form(recipe, settings).items():
        if not isinstance(content, dict):
            lines.append(_line(0, section, content, settings.get(section)))
            continue
        lines.append(f"{section}:")
        for name, value in content.items():
            setting = settings.get(f"{section}.{name}")
            if isinstance(value, dict) and value:
                lines.append(_commented(f"  {name}:", setting))
                lines += [_line(2, inner, item, None) for inner, item in value.items()]
            else:
                lines.append(_line(1, name, value, setting))
    return "\n".join(lines) + "\n"


def _line(depth: int, name: str, value: Any, setting: Setting | None) -> str:
    return _commented(f"{'  ' * depth}{_flow(name)}: {_flow(value)}", setting)


def _commented(text: str, setting: Setting | None) -> str:
    return f"{text:<{_COMMENT_COLUMN}}  # {_one_line(setting.comment)}" if setting and setting.comment else text


def _flow(value: Any) -> str:
    options: dict[str, Any] = {"default_flow_style": True, "width": math.inf, "allow_unicode": True, "sort_keys": False}
    return yaml.dump([value], Dumper=_OneLineDumper, **options).strip()[1:-1]


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
