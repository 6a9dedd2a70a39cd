"""Start a job's processes on this machine, pass signals on to them, and start them again when one dies.

Run as a program, this is one of those processes.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from seqtune.console import Console
from seqtune.errors import Interrupted, LostProcess, TrainingError, UserError, plural
from seqtune.runtime import signals
from seqtune.runtime.group import STORE_FILE
from seqtune.training.request import Request

_POLL_SECONDS = 0.05
# When one process has failed, the others get this long to notice, and to finish a checkpoint.
_GRACE_SECONDS = 5.0


def launch(request: Request) -> dict[str, Any]:
    settings, stop = request.recipe.runtime, signals.StopRequest()
    with signals.handled(stop):
        for attempt in range(settings.max_restarts + 1):
            outcome = _attempt(request, stop)
            if isinstance(outcome, dict):
                return outcome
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


def _attempt(request: Request, stop: signals.StopRequest) -> dict[str, Any] | BaseException:
    workers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as name:
        folder, count = Path(name), request.recipe.runtime.devices
        # These pickles pass between our own processes, in a private folder, and are gone afterwards.
        (folder / "request").write_bytes(pickle.dumps(request))
        try:
            for rank in range(count):
                command = [sys.executable, "-P", "-m", __name__, name]
                # In a session of their own, they get each signal once: from here.
                options: dict[str, Any] = {"stdin": subprocess.PIPE, "start_new_session": True}
                workers.append(subprocess.Popen(command, env=_environment(rank, count, folder), **options))
            _watch(workers, stop)
            died = [(rank, worker.poll()) for rank, worker in enumerate(workers) if worker.poll()]
        finally:
            for worker in workers:
                with worker:
                    worker.kill()
        outcomes = {int(path.suffix[1:]): pickle.loads(path.read_bytes()) for path in folder.glob("outcome.*")}
    # The others only lose their connection to the one that has the real news.
    for _, outcome in sorted(outcomes.items()):
        if not isinstance(outcome, LostProcess):
            return outcome
    for rank, status in died:
        if rank not in outcomes and status:
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
            return LostProcess(f"Process {rank} {how}.")
    return max(outcomes.values(), key=lambda error: type(error) is not LostProcess)


def _watch(workers: list["subprocess.Popen[bytes]"], stop: signals.StopRequest) -> None:
    deadline, passed_on = float("inf"), False
    while any(worker.poll() is None for worker in workers) and time.monotonic() < deadline:
        if any(worker.poll() for worker in workers):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if stop.number and not passed_on:
            passed_on = True
            for worker in workers:
                worker.send_signal(stop.number)
        time.sleep(_POLL_SECONDS)


def _environment(rank: int, count: int, folder: Path) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    usual = {"OMP_NUM_THREADS": max(1, cores // count), "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    values = {**usual, **os.environ, **place, STORE_FILE: folder / "store"}
    return {name: str(value) for name, value in values.items()}


def _work(folder: Path) -> NoReturn:
    from seqtune.training.start import carry_out

    def follow_parent() -> None:
        os.read(0, 1)  # returns when the launcher is gone
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    outcome: dict[str, Any] | BaseException
    try:
        outcome = carry_out(pickle.loads((folder / "request").read_bytes()))
    except (UserError, TrainingError, Interrupted, OSError) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Interrupted("Stopped before training began.", signal.SIGINT)
    partial = folder / f"partial.{os.environ['RANK']}"
    partial.write_bytes(pickle.dumps(outcome))
    partial.rename(partial.with_stem("outcome"))
    sys.stderr.flush()
    os._exit(0 if isinstance(outcome, dict | Interrupted) else 1)  # a broken process group can hang a normal exit


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
