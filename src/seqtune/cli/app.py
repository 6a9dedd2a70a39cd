"""The program itself, and how a result is printed."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import seqtune
from seqtune.errors import Interrupted, printable


@contextmanager
def _flag_errors_as_json() -> Iterator[None]:
    try:
        yield
    except typer.TyperException as error:
        if "--json" in sys.argv:
            fail(error.format_message(), error.exit_code)
        raise


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _flag_errors_as_json():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            with _flag_errors_as_json():
                return super().invoke(ctx)
        except Interrupted as stopped:  # Typer would take it for Ctrl-C, and drop the message
            fail(str(stopped), 128 + stopped.signal_number, label="")

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=lambda name: _ORDER.index(name) if name in _ORDER else len(_ORDER))


_ORDER = ("demo", "check", "train", "predict", "evaluate", "embed", "variants", "explain", "inspect", "report", "tune")

app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"seqtune {seqtune.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", metavar=" ", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fine-tune transformers on DNA, protein and text. Start with: seqtune train data.csv --target y"""


def emit(result: dict[str, Any], as_json: bool) -> None:
    if as_json and _speaks():
        print(json.dumps(result, allow_nan=False))


def fail(message: str, status: int, label: str = "Error: ") -> NoReturn:
    print(label + printable(message), file=sys.stderr)
    emit({"error": message, "warnings": []}, "--json" in sys.argv)
    sys.exit(status)


def _speaks() -> bool:
    """Of the processes that torchrun starts, only the first prints a result."""
    return "MASTER_ADDR" not in os.environ or os.environ.get("RANK", "0") == "0"
