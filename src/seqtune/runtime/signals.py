"""Signals that ask a job to stop, held until it can do so without losing work."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# SIGUSR1 is the warning that Slurm can send before a job's time is up.
STOPPING = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]


@contextmanager
def handled(handler: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread can take signals. In any other, they keep the handlers that they have."""
    before: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        before = {number: signal.signal(number, lambda number, frame: handler(number)) for number in STOPPING}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


class StopRequest:
    """The number of the first signal, or 0. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.number = 0

    def __call__(self, number: int) -> None:
        if self.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = self.number or number
