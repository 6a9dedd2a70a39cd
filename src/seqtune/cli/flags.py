"""The flags of `train`. Other commands share them, so that a command line can be reused by changing one word."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from seqtune.cli import options as o

# The keyword of the Python function -> its flag, in the order of the help.
_FLAGS: dict[str, Any] = {
    "target": o.Target,
    "input": o.Input,
    "id": o.Id,
    "labels": o.Labels,
    "mask": o.Mask,
    "reference": o.Reference,
    "valid": o.Valid,
    "test": o.Test,
    "split": o.Split,
    "folds": o.Folds,
    "strands": o.Strands,
    "header": o.Header,
    "alphabet": o.Alphabet,
    "max_length": o.MaxLength,
    "long": o.Long,
    "task": o.Task,
    "model": o.Model,
    "model_config": o.ModelConfig,
    "tokenizer": o.Tokenizer,
    "method": o.Method,
    "dropout": o.Dropout,
    "beams": o.Beams,
    "trust_remote_code": o.Trust,
    "epochs": o.Epochs,
    "steps": o.Steps,
    "rounds": o.Rounds,
    "batch_size": o.BatchSize,
    "lr": o.Rate,
    "seed": o.Seed,
    "seeds": o.Seeds,
    "eval_every": o.EvalEvery,
    "log_every": o.LogEvery,
    "save_every": o.SaveEvery,
    "mirror": o.Mirror,
    "baselines": o.Baselines,
    "similarity": o.KeepRows,
    "recipe": o.Recipe,
    "set": o.Set,
    "device": o.Device,
    "devices": o.Devices,
    "precision": o.Precision,
    "quiet": o.Quiet,
}
_SWITCHES = ("trust_remote_code", "quiet")


def takes_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that ends in `**flags` those of `train`, named as the Python functions name them."""

    @functools.wraps(command)
    def parsed(**values: Any) -> None:
        from seqtune.recipe import parse_assignments

        values = {name: None if value in ((), []) else value for name, value in values.items()}
        command(**values | {"set": parse_assignments(values["set"] or [])})

    own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, own[0].kind, default=False if name in _SWITCHES else None, annotation=flag)
        for name, flag in _FLAGS.items()
    ]
    parsed.__dict__["__signature__"] = inspect.Signature([*own, *shared])
    parsed.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return parsed
