"""Tasks say what the network should output, and what its loss is."""

from seqtune import registry
from seqtune.data.labels import Labels
from seqtune.data.tokenize import Tokenizer
from seqtune.recipe import Recipe
from seqtune.tasks.base import Batch, Evaluation, Task

__all__ = ["Batch", "Evaluation", "Task", "make_task"]


def make_task(recipe: Recipe, labels: Labels | None, tokenizer: Tokenizer) -> Task:
    task: Task = registry.resolve(registry.TASKS[str(recipe.task)].task)(recipe, labels, tokenizer)
    return task
