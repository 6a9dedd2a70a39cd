"""The failures that seqtune reports as a message, with no traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """The input or the settings are wrong. Says where, what was found and how to fix it."""

    def __init__(self, problem: str, fix: str = "", where: str = "") -> None:
        message = f"{where}: {problem}" if where else problem
        super().__init__(f"{message}\n{fix}" if fix else message)


class TrainingError(RuntimeError):
    """Training began but cannot go on."""


class LostProcess(TrainingError):
    """Another process of the job has died or cannot be reached. Starting again may mend it."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and all of its work is saved. Like Ctrl-C, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return str(self.args[0])


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey. Line breaks stay."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def quote(value: object, limit: int = 60) -> str:
    """A user's value as it appears in a message: quoted, printable and short."""
    text = str(value)
    shown = printable(text[:limit]).replace("\n", "\\n")
    return f'"{shown}..."' if len(text) > limit else f'"{shown}"'


def listing(values: Iterable[object], limit: int = 12) -> str:
    items = list(values)
    shown = ", ".join(quote(item, 40) for item in items[:limit])
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, with a space after it; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"Did you mean {quote(nearest[0])}? " if nearest else ""
