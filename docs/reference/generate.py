"""Write the reference pages beside this file, from the command's flags and the recipe's keys."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import typer

from seqtune.cli import app
from seqtune.recipe import FLAGS
from seqtune.recipe.json_schema import json_schema

NOTE = "<!-- Made by docs/reference/generate.py. Change the code, not this page. -->"
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TYPES = {"integer": "integer", "number": "number", "boolean": "`true`, `false`", "object": "mapping", "array": "list"}

_COMPLETION = """\
## Shell completion

`seqtune --install-completion` makes bash, zsh, fish or PowerShell complete commands and flags.
`seqtune --show-completion` prints the script instead."""

_RECIPE = """\
A recipe is a YAML file of these keys, in sections. Each source overrides those before it: the defaults,
`--recipe FILE`, flags, `--set dotted.key=value`. A key that is `null` by default is worked out as its description says.
Where a key takes names, one name stands for a list of one.

For completion and checks in an editor, run `seqtune schema > recipe.schema.json`, and start the recipe like this:

```yaml
# yaml-language-server: $schema=recipe.schema.json
data: {train: data.csv, targets: y}
training: {epochs: 3}
```"""


def pages() -> dict[str, str]:
    return {"commands.md": _page("Commands and flags", _commands()), "recipe.md": _page("Recipe keys", _recipe())}


def _page(title: str, parts: Iterable[str]) -> str:
    return "\n\n".join([NOTE, f"# {title}", *parts]) + "\n"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _commands() -> Iterable[str]:
    group: Any = typer.main.get_command(app)
    commands = {name: group.commands[name] for name in group.list_commands(None)}
    jobs = ((f"[`{name}`](#seqtune-{name})", command.help.splitlines()[0]) for name, command in commands.items())
    yield _table(("Command", "Job"), jobs)
    of_train = [_flag(each) for each in commands["train"].params if getattr(each, "rich_help_panel", None)]
    for name, command in commands.items():
        rows = [_flag(each) for each in command.params]
        arguments = [row[0].strip("`") for row in rows if not row[0].startswith("`-")]
        yield f"## seqtune {name}\n\n```sh\n{' '.join(['seqtune', name, *arguments])}\n```\n\n{command.help}"
        if name != "train" and set(of_train) <= set(rows):
            rows = [row for row in rows if row not in of_train]
            yield "It takes the flags of [`train`](#seqtune-train), and:"
        yield _table(("Argument", "Meaning"), rows)
    yield _COMPLETION


def _flag(parameter: Any) -> tuple[str, str]:
    meaning = (parameter.help or "").replace("<", "&lt;")
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()) + "..." * (parameter.nargs == -1)
        return f"`{name}`" if parameter.required else f"`[{name}]`", meaning
    value = "" if parameter.is_flag else f" {parameter.metavar}"
    return ", ".join(f"`{name}{value}`" for name in (*parameter.opts, *parameter.secondary_opts)), meaning


def _recipe() -> Iterable[str]:
    schema = json_schema()
    flags = {key: f"`--{flag.replace('_', '-')}`" for flag, key in FLAGS.items()}

    def keys(entries: dict[str, Any], prefix: str) -> str:
        rows = [
            (
                f"`{prefix}{name}`" + (f"<br>{flags[prefix + name]}" if prefix + name in flags else ""),
                _values(entry),
                f"`{json.dumps(entry['default'])}`",
                entry["description"],
            )
            for name, entry in entries.items()
        ]
        return _table(("Key", "Values", "Default", "Meaning"), rows)

    yield _RECIPE
    yield keys({name: entry for name, entry in schema["properties"].items() if "properties" not in entry}, "")
    for name, section in schema["properties"].items():
        if "properties" in section:
            yield f"## {name}"
            yield keys(section["properties"], f"{name}.")
            for key, entry in section["properties"].items():
                if inner := _entry_of(entry):
                    yield f"Each entry of `{name}.{key}`:"
                    yield keys(schema["$defs"][inner]["properties"], "")


def _entry_of(entry: dict[str, Any]) -> str:
    inner = entry.get("items") or entry.get("additionalProperties")
    return inner.get("$ref", "").rpartition("/")[2] if isinstance(inner, dict) else ""


def _values(entry: dict[str, Any]) -> str:
    if "anyOf" in entry:
        choices = [_values(each) for each in entry["anyOf"] if each.get("type") != "null"]
        return "names" if choices == ["list", "text"] else ", ".join(choices)
    if "enum" in entry or "const" in entry:
        return ", ".join(f"`{value}`" for value in entry.get("enum") or [entry["const"]])
    bounds = " and ".join(f"{sign} {entry[name]:g}" for name, sign in _BOUNDS.items() if name in entry)
    return f"{_TYPES.get(str(entry.get('type')), 'text')} {bounds}".strip()


if __name__ == "__main__":
    for file_name, text in pages().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8")
