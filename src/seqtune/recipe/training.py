"""Settings for the length of a run, its optimizer and schedule, its checkpoints and its hardware."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from seqtune.recipe.section import Count, Names, NotNegative, Positive, Rate, Section, Whole, key


class TrainingSettings(Section):
    epochs: Positive | None = key(None, "Passes over the training rows, in each round. Default: by the data's size.")
    steps: Whole | None = key(None, "Updates in all, over all rounds. It wins over `epochs`.")
    rounds: Count = key(1, "Chained rounds, each on the next training file in turn.")
    round_steps: Count | None = key(None, "Updates in each round. Default: `steps` shared evenly, or `epochs`.")
    reset_each_round: bool = key(False, "Start the optimizer and the schedule afresh in each round.")
    batch_size: Count | None = key(None, "Rows in an update, over all processes. Default: by the data's size.")
    drop_last: bool = key(False, "Leave out an epoch's last batch if it is short.")
    lr: NotNegative | None = key(None, "The backbone's peak rate. Default: by the model's width.")
    head_lr: NotNegative | None = key(None, "The head's peak rate. Default: `lr`, or more on a pretrained backbone.")
    weight_decay: NotNegative | None = key(None, "Default: 0.01, or 0.3 for a supervised scratch model.")
    clip_norm: Positive | None = key(1.0, "The limit on the whole gradient's norm; `null` for none.")
    clip_value: Positive | None = key(None, "The limit on each entry of the gradient, applied first.")
    metric: str | None = key(None, "The validation score that picks the best model. Default: by task.")
    patience: Whole | None = key(None, "Stop when more than this many validations in a row bring no improvement.")
    min_delta: float = key(0.0, "How much better than the best a score must be to count, for `patience`.")
    eval_every: Count | None = key(None, "Steps between validations. Default: each epoch, from 4 to 20 times a run.")
    log_every: Count = key(10, "Steps between lines of events.jsonl. The last step is always logged.")
    baselines: bool = key(True, "Fit the simple reference models.")


class Group(Section):
    """Some parameters, and how they are trained. The first group that matches a parameter decides."""

    names: Names = key((), "Parts of parameter names, as in the published checkpoint. `head.` is the head.")
    layers: tuple[Whole, ...] = key((), "Layer numbers, from 0. With `names`, a parameter must match both.")
    lr: NotNegative | None = key(None, "The group's peak rate.")
    weight_decay: NotNegative | None = key(None, "The group's decay.")
    freeze: bool = key(False, "Do not train the group.")


class OptimizerSettings(Section):
    name: Literal["adamw", "adam", "lamb", "adafactor", "sgd"] = key("adamw", "The update rule.")
    betas: tuple[Rate, Rate] = key((0.9, 0.999), "For Adam, AdamW and LAMB.")
    eps: Positive | None = key(None, "Default: 1e-8; for LAMB 1e-6; for Adafactor 1e-30.")
    momentum: Rate = key(0.0, "For SGD, and Adafactor's `beta1`.")
    no_decay: tuple[str, ...] | None = key(
        None, "Parts of the names of parameters that do not decay; `[]` for none. Default: biases and norms."
    )
    groups: tuple[Group, ...] = key(
        (), "A list of `{names, layers, lr, weight_decay, freeze}`. The first that matches a parameter decides."
    )
    only_groups: bool = key(False, "Freeze every parameter that no group matches.")
    clip_threshold: Positive = key(1.0, "Adafactor: the limit on an update's root mean square.")
    decay_rate: Annotated[float, Field(lt=0)] = key(-0.8, "Adafactor: its averages keep 1 - step^decay_rate.")
    scale_parameter: bool = key(False, "Adafactor: multiply the rate by each tensor's root mean square.")
    scale_floor: Positive = key(1e-3, "Adafactor: the least value of that factor.")
    relative_step: bool = key(False, "Adafactor: use min(0.01, 1 / sqrt(step)) in place of the scheduled rate.")
    warmup_init: bool = key(False, "Adafactor: with `relative_step`, use 1e-6 * step in place of 0.01.")

    @model_validator(mode="after")
    def _warmup_needs_relative_step(self) -> Self:
        if self.warmup_init and not self.relative_step:
            raise ValueError("warmup_init needs relative_step")
        return self


class ScheduleSettings(Section):
    kind: Literal["linear", "cosine", "constant", "restarts", "polynomial", "inverse_sqrt", "plateau"] = key(
        "linear", "What the rate does after the warm-up. `plateau` drops it when validation stops improving."
    )
    warmup_ratio: Annotated[float, Field(ge=0, le=1)] = key(0.06, "The warm-up, as a share of the schedule's steps.")
    warmup_steps: Whole | None = key(None, "The warm-up in steps. It wins over `warmup_ratio`.")
    steps: Count | None = key(None, "The schedule's length. Default: the run's, or a round's if rounds reset.")
    cycles: Positive | None = key(None, "Default: 0.5 for `cosine`, 1 for `restarts`.")
    power: NotNegative = key(1.0, "For `polynomial`.")
    end_lr: NotNegative = key(0.0, "Where `polynomial` ends, and the least rate under `plateau`.")
    factor: Annotated[float, Field(gt=0, lt=1)] = key(0.1, "For `plateau`: what each drop multiplies the rate by.")
    patience: Whole = key(10, "For `plateau`: drop after more than this many validations with no improvement.")
    threshold: NotNegative = key(1e-4, "For `plateau`: how much better a score must be to count.")
    threshold_mode: Literal["rel", "abs"] = key("rel", "Whether that is a share of the best score, or a difference.")
    cooldown: Whole = key(0, "For `plateau`: validations to ignore after a drop.")
    least_drop: NotNegative = key(1e-8, "For `plateau`: a smaller change of the rate is not made.")


class CheckpointSettings(Section):
    every: Count | None = key(None, "Steps between checkpoints.")
    minutes: Positive = key(10.0, "The longest time between checkpoints.")
    keep_latest: Whole | Literal["all"] = key(2, "How many of the newest to keep. Never fewer than 2 are kept.")
    keep_best: Whole = key(0, "Also keep the checkpoints of this many best validations.")
    on_validation: bool = key(False, "Save a checkpoint at every validation.")
    mirror: str | None = key(None, "An fsspec URL that gets a copy of the run, from which it can be resumed.")


class RuntimeSettings(Section):
    device: str = key("auto", "`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.")
    devices: Count = key(1, "How many GPUs to use, or CPU processes where there is none.")
    strategy: Literal["ddp", "fsdp"] = key("ddp", "A whole model on each device, or one model sharded over all.")
    recompute: bool | None = key(None, "Activation checkpointing. Default: only under `fsdp`.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = key("auto", "`auto` is the fastest that is safe here.")
    compile: bool = key(False, "Fuse each layer's work with torch.compile, and replay small batches as CUDA graphs.")
    flex_attention: bool = key(False, "On a GPU, train block-sparse attention in less memory but more time.")
    deterministic: bool = key(False, "On a GPU, use only kernels that repeat bit for bit. They are slower.")
    micro_batch_tokens: Count | None = key(None, "Tokens in one pass. Default: by the cache or the GPU's memory.")
    threads: Count | None = key(None, "CPU threads in each process. Default: the cores, shared out.")
    max_restarts: Whole = key(3, "How often `devices` restarts the job after a worker dies.")
    timeout: Positive = key(600.0, "Seconds to wait for another process before giving it up.")

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", value):
            raise ValueError("it should be auto, cpu, mps, cuda or cuda:N")
        return value
