"""The processes' side of `running.Hold`. Python imports this at start-up when its folder is on PYTHONPATH.

It changes nothing that a process imports, nor the order, and nothing that it computes.
"""

import os
import select
import signal
import sys
from datetime import timedelta
from importlib.machinery import PathFinder
from pathlib import Path

FOLDER = Path(os.environ["TEST_HOLDS"])
# A timeout that is short enough to wait for is too short for a busy machine to start up in. So it is stretched until
# the hold.
STRETCH = int(os.environ.get("TEST_TIMEOUT_STRETCH", 1))


def wait(step):
    """Until the test lets go, or a signal that the process handles arrives."""
    signalled, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    (FOLDER / f"{step}-{os.getpid()}").touch()
    while (FOLDER / str(step)).exists() and not select.select([signalled], [], [], 0.02)[0]:
        pass
    signal.set_wakeup_fd(-1)


def undo_stretch():
    import torch
    import torch.distributed as dist

    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    dist.distributed_c10d._set_pg_timeout(backend.options._timeout / STRETCH)


def patch_group(group):
    group.timedelta = lambda seconds: timedelta(seconds=seconds * STRETCH)


def patch_loop(loop):
    accumulate, backward, due = loop.accumulate_gradients, loop.Tensor.backward, []

    def noting(job, step, rows):
        due[:] = [step] if (FOLDER / str(step)).exists() else []
        return accumulate(job, step, rows)

    def waiting(loss):
        if due:
            wait(due.pop())
            if STRETCH > 1:
                undo_stretch()
        backward(loss)

    loop.accumulate_gradients, loop.Tensor.backward = noting, waiting


class Patcher:
    """Patches a module as soon as it has been imported."""

    def find_spec(self, name, path, target=None):
        if not (patch := {"seqtune.runtime.group": patch_group, "seqtune.training.loop": patch_loop}.get(name)):
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), patch(module))
        return spec


sys.meta_path.insert(0, Patcher())
