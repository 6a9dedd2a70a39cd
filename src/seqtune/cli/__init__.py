"""The `seqtune` command: parse, call the API, print."""

import json
import os
import signal
import sys
from typing import NoReturn

from seqtune.cli import models, records, splitting, tokenizers, training  # noqa: F401 (they add their commands)
from seqtune.cli.app import app
from seqtune.errors import TrainingError, UserError, printable


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="seqtune")
    except UserError as error:
        _fail(str(error), 2)
    except TrainingError as error:
        _fail(str(error), 1)
    except BrokenPipeError:  # as in `seqtune predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:  # a full disk, say
        _fail(str(error), 1)


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message, "warnings": []}))
    sys.exit(status)
