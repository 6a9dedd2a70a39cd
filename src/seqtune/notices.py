"""Things worth telling the user that do not stop the work."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Notice:
    """One entry of a command's `warnings`. The code is for programs and never changes."""

    code: str
    count: int
    message: str


def as_json(notices: Iterable[Notice]) -> list[dict[str, Any]]:
    return [asdict(notice) for notice in notices]


class DataWarning(UserWarning):
    """How a notice reaches Python code that gets back only an array."""
