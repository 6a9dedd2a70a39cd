"""Start a job's processes on this machine, pass signals on to them, and start them again when one dies."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from seqtune.console import Console
from seqtune.errors import Interrupted, LostProcess, TrainingError, plural
from seqtune.notices import Notice, as_json
from seqtune.runtime import signals
from seqtune.runtime.group import STORE_FILE
from seqtune.training.children import assign, outcome_of, spawn
from seqtune.training.request import Request
from seqtune.training.tracking import Callbacks, Event

_POLL_SECONDS = 0.05
# When one process has failed, the others get this long to notice, and to finish a checkpoint.
_GRACE_SECONDS = 5.0


def launch(request: Request) -> dict[str, Any]:
    settings, stop = request.recipe.runtime, signals.StopRequest()
    notices: list[Notice] = []

    def notify(notice: Notice) -> None:
        notices.append(notice)
        Console(request.quiet).notices([notice])

    callbacks = Callbacks(request.callbacks, notify)
    with signals.handled(stop):
        for attempt in range(settings.max_restarts + 1):
            outcome = _attempt(request, stop, callbacks)
            if isinstance(outcome, dict):
                return outcome | {"warnings": [*outcome.get("warnings", []), *as_json(notices)]}
            if not isinstance(outcome, LostProcess):
                raise outcome
            if stop.number:
                raise Interrupted("Stopped. Run the same command again to go on.", stop.number)
            cause = str(outcome).splitlines()[0]
            if attempt < settings.max_restarts:
                Console(request.quiet).say(f"{cause} Restart {attempt + 1} of {settings.max_restarts} begins.")
    raise TrainingError(
        f"{cause} The job is given up after {plural(settings.max_restarts, 'restart')} (runtime.max_restarts).\n"
        "Run the same command again to go on from the last checkpoint."
    )


def _attempt(request: Request, stop: signals.StopRequest, callbacks: Callbacks) -> dict[str, Any] | BaseException:
    workers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as name, (Path(name) / "events").open("ab+") as events:
        folder, count = Path(name), request.recipe.runtime.devices
        # A callback belongs to this process, so the leader's events are sent here.
        relay = [partial(_relay, folder / "events")] if request.callbacks else []
        assign(folder, partial(_carry_out, replace(request, callbacks=relay)))
        try:
            for rank in range(count):
                workers.append(spawn(folder, rank, count, _place(rank, count, folder)))
            _watch(workers, stop, partial(_pass_on, events, callbacks))
            died = [(rank, worker.poll()) for rank, worker in enumerate(workers) if worker.poll()]
        finally:
            for worker in workers:
                with worker:
                    worker.kill()
        outcomes = {rank: outcome for rank in range(count) if (outcome := outcome_of(folder, rank)) is not None}
    # The others only lose their connection to the one that has the real news.
    for _, outcome in sorted(outcomes.items()):
        if not isinstance(outcome, LostProcess):
            return outcome
    for rank, status in died:
        if rank not in outcomes and status:
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
            return LostProcess(f"Process {rank} {how}.")
    return max(outcomes.values(), key=lambda error: type(error) is not LostProcess)


def _watch(workers: list["subprocess.Popen[bytes]"], stop: signals.StopRequest, meanwhile: Callable[[], None]) -> None:
    deadline, passed_on = float("inf"), False
    while any(worker.poll() is None for worker in workers) and time.monotonic() < deadline:
        if any(worker.poll() for worker in workers):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if stop.number and not passed_on:
            passed_on = True
            for worker in workers:
                worker.send_signal(stop.number)
        meanwhile()
        time.sleep(_POLL_SECONDS)
    meanwhile()


def _relay(path: Path, event: Event) -> None:
    with path.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(event) + "\n")


def _pass_on(events: BinaryIO, callbacks: Callbacks) -> None:
    while (line := events.readline()).endswith(b"\n"):
        callbacks(json.loads(line))
    events.seek(-len(line), os.SEEK_CUR)  # it is still being written


def _place(rank: int, count: int, folder: Path) -> dict[str, object]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    interfaces = {name: os.environ.get(name, loopback) for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return {**interfaces, **place, STORE_FILE: folder / "store"}


def _carry_out(request: Request, rank: int) -> dict[str, Any]:
    from seqtune.training.start import carry_out

    return carry_out(request)
