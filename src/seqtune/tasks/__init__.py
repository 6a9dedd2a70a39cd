"""Tasks say what the network should output, and what its loss is."""

from seqtune import registry
from seqtune.data.labels import Labels
from seqtune.tasks.base import Task

__all__ = ["Task", "make_task"]


def make_task(name: str, labels: Labels) -> Task:
    task: Task = registry.resolve(registry.TASKS[name].task)(labels)
    return task
