"""The `seqtune` command: parse, call the API, print."""

import os
import signal
import sys

from seqtune.cli import (  # noqa: F401 (they add their commands)
    explaining,
    exporting,
    models,
    mutants,
    records,
    reports,
    schema,
    splitting,
    tokenizers,
    training,
    vectors,
)
from seqtune.cli.app import app, fail
from seqtune.errors import TrainingError, UserError
from seqtune.runtime import signals


def main() -> None:
    try:
        with signals.handled(lambda number: sys.exit(128 + number)):
            app(prog_name="seqtune")
    except UserError as error:
        fail(str(error), 2)
    except TrainingError as error:
        fail(str(error), 1)
    except BrokenPipeError:  # as in `seqtune predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:  # a full disk, say
        fail(str(error), 1)
