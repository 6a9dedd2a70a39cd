"""Turn a record into a recipe while accounting for each of its keys."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from seqtune.errors import UserError, quote
from seqtune.importers.history import History
from seqtune.notices import Notice
from seqtune.recipe import Recipe

Status = Literal["used", "no-effect", "machine-only", "unsupported"]

# YAML aliases can make a small file stand for an endless one.
_MOST_KEYS, _MOST_DEPTH = 100_000, 12


@dataclass(frozen=True)
class Entry:
    status: Status
    note: str


@dataclass(frozen=True)
class Setting:
    value: Any
    comment: str
    assumed: bool = False


class Ledger:
    """Keys are dotted paths into the record, and may hold `*`. The first verdict on a key stands."""

    def __init__(self, format: str, source: str, record: Mapping[Any, Any]) -> None:
        self.history = History(format, source)
        self.settings: dict[str, Setting] = {}
        self.summary: dict[str, Any] = {}  # where it differs from the recipe
        self.notices: list[Notice] = []
        self._values: dict[str, Any] = {}
        for count, (key, value) in enumerate(_walk(record)):
            if count > _MOST_KEYS:
                raise UserError("it holds far more keys than a run record does.", "Check the file.", source)
            self._values[key] = value
        self._leaves = [key for key, value in self._values.items() if not _is_branch(key, value)]
        self._entries: dict[str, Entry] = {}

    def has(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str, default: Any = None) -> Any:
        value = self._values.get(key)
        return default if value is None else value

    def text(self, key: str) -> str:
        value = self.get(key, "")
        if isinstance(value, dict | list):
            raise self._malformed(key, "text")
        return str(value)

    def mapping(self, key: str) -> dict[Any, Any]:
        value = self.get(key) or {}
        if not isinstance(value, dict):
            raise self._malformed(key, "a mapping")
        return value

    def number(self, key: str) -> float | None:
        if self.get(key) is None:
            return None
        value = as_number(self.get(key))
        if value is None or not abs(value) < 1e18:
            raise self._malformed(key, "a number")
        return value

    def whole(self, key: str) -> int | None:
        value = self.number(key)
        if value is not None and not value.is_integer():
            raise self._malformed(key, "a whole number")
        return None if value is None else int(value)

    def product(self, *keys: str) -> int | None:
        """The first count times the others, which are 1 where absent."""
        first, *others = (self.whole(key) for key in keys)
        return None if first is None else first * math.prod(other or 1 for other in others)

    def use(self, target: str, value: Any, *keys: str, why: str = "", assumed: bool = False) -> bool:
        """Set a recipe key from the record's `keys`. A value that a recipe cannot hold makes them unsupported."""
        present = [key for key in keys if self.has(key)]
        try:
            if _size(value) > _MOST_KEYS:
                raise UserError("It is too large.")
            value = Recipe.from_flat(self._section_of(target) | {target: value}).flat()[target]
        except (UserError, UnicodeError, OverflowError) as error:
            self.mark("unsupported", f"It cannot become {target}. {str(error).splitlines()[0]}", *present)
            return False
        origin = ", ".join(key.removeprefix("experiment_config.") for key in present)
        comment = "; ".join(part for part in (origin and f"from {origin}", why) if part)
        self.settings[target] = Setting(value, f"assumed: {comment}" if assumed else comment, assumed)
        self.mark("used", f"Sets {target}{f': {why}' if why else ''}.", *present)
        return True

    def copy(self, targets: Mapping[str, str], why: str = "") -> None:
        """Record keys that become recipe keys as they are. Null leaves seqtune's default."""
        for key, target in targets.items():
            if self.get(key) is not None:
                self.use(target, self.get(key), key, why=why)
            self.mark("no-effect", "Not set.", key)

    def assume(self, target: str, value: Any, why: str) -> None:
        self.use(target, value, why=why, assumed=True)

    def setting(self, target: str) -> Any:
        return self.settings[target].value if target in self.settings else None

    def mark(self, status: Status, note: str, *keys: str) -> None:
        for leaf in self._leaves:
            if leaf not in self._entries and any(_covers(key, leaf) for key in keys):
                self._entries[leaf] = Entry(status, note)

    def mark_unset(self) -> None:
        """Whatever else is null, false or empty asked for nothing."""
        for leaf in self._leaves:
            if (value := self._values[leaf]) is None or value is False or value in ("", [], {}):
                self._entries.setdefault(leaf, Entry("no-effect", "Not set."))

    def differs(self, message: str) -> None:
        self.notices.append(Notice("differs-from-original", 1, message))

    def cannot_carry_over(self, message: str) -> None:
        self.notices.append(Notice("cannot-carry-over", 1, f"{message} The optimizer settings are imported."))

    def found(self, code: str, message: str, count: int = 1) -> None:
        self.history.findings.append(Notice(code, count, message))

    def entries(self) -> dict[str, Entry]:
        unknown = Entry("unsupported", "seqtune does not know this key.")
        return {leaf: self._entries.get(leaf, unknown) for leaf in self._leaves}

    def _section_of(self, target: str) -> dict[str, Any]:
        section = target.partition(".")[0]
        return {name: setting.value for name, setting in self.settings.items() if name.startswith(f"{section}.")}

    def _malformed(self, key: str, kind: str) -> UserError:
        value = self.get(key)
        shown = "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else quote(value)
        return UserError(f"{key} is {shown}, but it should be {kind}.", "Correct the record.", self.history.source)


def as_number(value: Any) -> float | None:
    """Text counts too, since YAML 1.1 reads 5e-4 as text and some loggers write "NaN"."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def _walk(mapping: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in mapping.items():
        key = f"{prefix}{name}"
        yield key, value
        if _is_branch(key, value):
            yield from _walk(value, f"{key}.")


def _is_branch(key: str, value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and key.count(".") < _MOST_DEPTH


def _covers(key: str, leaf: str) -> bool:
    if "*" in key:
        return fnmatchcase(leaf, key)
    return leaf == key or leaf.startswith(f"{key}.")


def _size(value: Any) -> int:
    """How many items it holds at any depth, counted only as far as the limit."""
    pending, count = [value], 0
    while pending and count <= _MOST_KEYS:
        item = pending.pop()
        inner = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        count += len(inner)
        pending.extend(inner)
    return count
