"""Processes that do one piece of work for this one, and die with it.

Run as a program, this is one of them. The pickles pass between our own processes, in a private folder.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from seqtune.errors import Interrupted, TrainingError, UserError

Outcome = dict[str, Any] | BaseException


def assign(folder: Path, work: Callable[[int], dict[str, Any]]) -> None:
    """Each child calls `work` with its rank."""
    (folder / "work").write_bytes(pickle.dumps(work))


def spawn(folder: Path, rank: int, count: int, variables: Mapping[str, object]) -> "subprocess.Popen[bytes]":
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    values = {"OMP_NUM_THREADS": max(1, cores // count), **os.environ, **variables}
    environment = {name: str(value) for name, value in values.items()}
    command = [sys.executable, "-P", "-m", __name__, str(folder), str(rank)]
    # In a session of their own, they get each signal once: from here.
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, start_new_session=True)


def outcome_of(folder: Path, rank: int) -> Outcome | None:
    """None if the child died without a word."""
    path = folder / f"outcome.{rank}"
    return pickle.loads(path.read_bytes()) if path.exists() else None


def _work(folder: Path, rank: int) -> NoReturn:
    def follow_parent() -> None:
        os.read(0, 1)  # returns when the parent is gone
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    outcome: Outcome
    try:
        outcome = pickle.loads((folder / "work").read_bytes())(rank)
    except (UserError, TrainingError, Interrupted, OSError) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Interrupted("Stopped before training began.", signal.SIGINT)
    partial = folder / f"partial.{rank}"
    partial.write_bytes(pickle.dumps(outcome))
    partial.rename(partial.with_stem("outcome"))
    sys.stderr.flush()
    os._exit(0 if isinstance(outcome, dict | Interrupted) else 1)  # a broken process group can hang a normal exit


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(sys.argv[2]))
