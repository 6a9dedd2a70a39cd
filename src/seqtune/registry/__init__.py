"""Names of tasks, backbones and file formats, and where their code lives. Nothing is imported until it is needed."""

from importlib import import_module
from typing import Any

from seqtune.registry.backbones import BACKBONES
from seqtune.registry.formats import EXTENSIONS, READERS
from seqtune.registry.tasks import TASKS

__all__ = ["BACKBONES", "EXTENSIONS", "READERS", "TASKS", "resolve"]


def resolve(reference: str) -> Any:
    module, _, name = reference.partition(":")
    return getattr(import_module(module), name)
