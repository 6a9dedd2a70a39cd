"""Run a worker on each device."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from seqtune.errors import TrainingError
from seqtune.runtime import signals
from seqtune.runtime.group import Group
from seqtune.search.plan import Search
from seqtune.search.study import Study
from seqtune.search.trials import Worker, stopped
from seqtune.training.children import assign, outcome_of, spawn

_POLL_SECONDS = 0.05


def work_on_all(study: Study) -> None:
    search, stop = study.search, signals.StopRequest()
    runtime = search.request.recipe.runtime
    if (count := min(runtime.devices, search.plan.trials)) == 1:
        _work(search, 1, 0)
        return
    # A trial that kills its worker is given up after max_restarts. Past this many, the trials are not the cause.
    restarts_left = (runtime.max_restarts + 1) * search.plan.trials
    with tempfile.TemporaryDirectory() as name, signals.handled(stop):
        folder, told = Path(name), False
        assign(folder, partial(_work, search, count))
        workers = {rank: spawn(folder, rank, count, {}) for rank in range(count)}
        try:
            while workers:
                time.sleep(_POLL_SECONDS)
                if stop.number and not told:
                    told = True
                    for worker in workers.values():
                        worker.send_signal(stop.number)
                for rank in [rank for rank, worker in workers.items() if worker.poll() is not None]:
                    with workers.pop(rank):
                        outcome = outcome_of(folder, rank)
                    if isinstance(outcome, dict) or stop.number:
                        continue
                    if outcome or not restarts_left:
                        raise outcome or TrainingError("The search's workers keep dying. Try a lower --devices.")
                    workers[rank], restarts_left = spawn(folder, rank, count, {}), restarts_left - 1
        finally:
            for worker in workers.values():
                with worker:
                    worker.kill()
    if stop.number:
        raise stopped(study, stop.number)


def _work(search: Search, count: int, rank: int) -> dict[str, Any]:
    import torch

    from seqtune.runtime.device import choose_device

    asked = search.request.recipe.runtime.device
    device = choose_device(asked, Group(rank, count, rank, count))
    if own_gpu := device.type == "cuda" and count > 1:
        torch.cuda.set_device(device)
    Worker(Study(search), str(device) if own_gpu else asked if count == 1 else "cpu", alone=count == 1).work()
    return {}
