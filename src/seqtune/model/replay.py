"""Record a stack's layers as CUDA graphs, and replay them. A small batch otherwise waits for Python, not for the GPU.

A graph has fixed shapes, so a pack is filled up to one of a few sizes, with sequences that nothing reads.
"""

import gc
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune.model.attention.varlen import VarlenAttention, has_kernel
from seqtune.model.layer import LayerConfig, Sight
from seqtune.model.linear import changing_weights, coarse_size
from seqtune.runtime.device import ACTIVATION_BYTES

# With more numbers than this in a layer's input, the GPU is the slower of the two.
_MOST_NUMBERS = 2**23
# Graphs keep their memory, and a second copy of the gradients. Each may have this share of the card's.
_MEMORY_SHARE = 1 / 16
# Recording costs a few passes, so a shape must first have come this often.
_PLAIN_PASSES = 2
_MOST_SHAPES = 48
_FEWEST_ROWS = 512
_SHORTEST = 128


@dataclass(frozen=True)
class _Recording:
    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    looks: list[Tensor]  # where the graphs read offsets and turns


class _Ticket:
    """Lives from a replayed forward pass until its backward pass."""


class Layers(nn.Module):
    """Owns every parameter that a pass through the layers reads."""

    def __init__(self, layers: nn.ModuleList, adapters: nn.Module | None) -> None:
        super().__init__()
        self.each, self.adapters = layers, adapters

    def forward(self, hidden: Tensor, sights: Sequence[Sight]) -> Tensor:
        for layer, sight in zip(self.each, sights, strict=True):
            hidden = layer(hidden, sight)
        return hidden


class Replay:
    def __init__(self, layers: Layers, config: LayerConfig) -> None:
        self.layers, self.config, self.device = layers, config, next(layers.parameters()).device
        self._named_weights = {name: weight for name, weight in layers.named_parameters() if weight.requires_grad}
        self.weights = list(self._named_weights.values())
        room = torch.cuda.get_device_properties(self.device).total_memory * _MEMORY_SHARE
        numbers = min(_MOST_NUMBERS, room / (ACTIVATION_BYTES * len(layers.each)))
        fits = 0 < 2 * sum(weight.nbytes for weight in self.weights) <= room
        self.most_rows = int(numbers / config.width) * fits
        self.recordings: dict[Hashable, _Recording] = {}
        self.ticket: Callable[[], _Ticket | None] = lambda: None
        self._seen = Counter[Hashable]()

    def suits(self, hidden: Tensor, sights: Sequence[Sight]) -> bool:
        dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else torch.float32
        return (
            _rows(len(hidden)) <= self.most_rows
            and hidden.dtype == torch.float32
            and has_kernel(dtype, self.config.head_size)
            and all(isinstance(sight.attention, VarlenAttention) and not sight.cross_attention for sight in sights)
            # Activation checkpointing counts on seeing the same operations twice.
            and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
        )

    def __call__(self, hidden: Tensor, sights: Sequence[Sight]) -> Tensor:
        """The states after the last layer. They are the same whether or not the pass is replayed."""
        tokens, rows = len(hidden), _rows(len(hidden))
        distinct = {id(sight): sight for sight in sights}
        filled = {number: _filled(sight, rows) for number, sight in distinct.items()}
        hidden, sights = functional.pad(hidden, (0, 0, 0, rows - tokens)), [filled[id(sight)] for sight in sights]
        first: Any = sights[0].attention
        shape = (rows, len(first.pattern.lengths), first.longest, hidden.requires_grad)
        looks = [tensor for sight in filled.values() for tensor in _looks(sight)]

        self._seen[shape] += 1
        free = self.ticket() is None  # all shapes share their memory, so only one pass can be under way
        due = self._seen[shape] > _PLAIN_PASSES and len(self.recordings) < _MOST_SHAPES
        if free and due and shape not in self.recordings:
            self.recordings[shape] = self._record(hidden, sights, looks)
        if free and (recording := self.recordings.get(shape)):
            for kept, new in zip(recording.looks, looks, strict=True):
                kept.copy_(new)
            hidden = _Replayed.apply(self, recording, hidden, *self.weights)
        else:
            hidden = self.layers(hidden, sights)
        return hidden[:tokens]

    @cached_property
    def inputs(self) -> Tensor:
        return torch.zeros(self.most_rows, self.config.width, device=self.device)

    @cached_property
    def exchange(self) -> Tensor:
        """Holds the output, then the output's gradient, then the input's."""
        return torch.zeros_like(self.inputs)

    @cached_property
    def gradients(self) -> Tensor:
        return torch.zeros(sum(weight.numel() for weight in self.weights), device=self.device)

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def _record(self, hidden: Tensor, sights: Sequence[Sight], looks: list[Tensor]) -> _Recording:
        inputs, exchange, gradients = self.inputs[: len(hidden)], self.exchange[: len(hidden)], self.gradients

        def forward() -> tuple[Tensor, list[Tensor]]:
            # Stand-ins on the same memory, since autograd has tied the real parameters to the main stream.
            first = inputs.detach().requires_grad_(hidden.requires_grad)
            own: dict[str, Tensor] = {
                name: nn.Parameter(weight.detach()) for name, weight in self._named_weights.items()
            }
            states = torch.func.functional_call(self.layers, own, (first, sights))
            torch.clear_autocast_cache()
            exchange.copy_(states.detach())
            return states, [*own.values(), *[first] * first.requires_grad]

        def backward(states: Tensor, leaves: list[Tensor]) -> None:
            with torch.autocast("cuda", enabled=False):
                found = torch.autograd.grad(states, leaves, exchange, materialize_grads=True)
            torch.cat([each.flatten() for each in found[: len(self.weights)]], out=gradients)
            if hidden.requires_grad:
                exchange.copy_(found[-1])

        recording = _Recording(torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), looks)
        with changing_weights(), _aside(self.device):
            if not self.recordings:  # libraries set up their workspaces, which must not lie in a graph's memory
                with torch.random.fork_rng([self.device]):
                    backward(*forward())
            with _capturing(recording.forward, self._pool):
                outputs = forward()
            with _capturing(recording.backward, self._pool):
                backward(*outputs)
        return recording


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replay: Replay, recording: _Recording, hidden: Tensor, *weights: Tensor) -> Tensor:
        ctx.replay, ctx.recording, ctx.ticket = replay, recording, _Ticket()
        replay.ticket = weakref.ref(ctx.ticket)
        replay.inputs[: len(hidden)].copy_(hidden)
        recording.forward.replay()
        return replay.exchange[: len(hidden)].clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        del ctx.ticket
        replay = ctx.replay
        exchange = replay.exchange[: len(grads[0])].copy_(grads[0])
        ctx.recording.backward.replay()
        of_weights = torch._utils._unflatten_dense_tensors(replay.gradients.clone(), replay.weights)
        return None, None, exchange.clone() if ctx.needs_input_grad[2] else None, *of_weights


def _rows(tokens: int) -> int:
    return coarse_size(tokens, _FEWEST_ROWS)


def _filled(sight: Sight, rows: int) -> Sight:
    """The same sight for `rows` tokens, in a round number of sequences, of which the last are empty."""
    assert isinstance(sight.attention, VarlenAttention)
    pattern, filler = sight.attention.pattern, rows - sight.attention.tokens
    longest = max(_SHORTEST, 1 << (sight.attention.longest - 1).bit_length())
    spare = coarse_size(len(pattern.lengths), 8) - len(pattern.lengths) + max(_FEWEST_ROWS, rows // 4) // longest + 1
    lengths = np.concatenate([pattern.lengths, (filler - longest * np.arange(spare)).clip(0, longest)])
    attention = VarlenAttention(replace(pattern, lengths=lengths))
    attention.longest = longest
    turns = sight.turns
    return Sight(attention, None if turns is None else functional.pad(turns, (0, 0) * (turns.ndim - 1) + (0, filler)))


def _looks(sight: Sight) -> list[Tensor]:
    assert isinstance(sight.attention, VarlenAttention)
    return [sight.attention.offsets, *([] if sight.turns is None else [sight.turns])]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _aside(device: torch.device) -> Iterator[None]:
    """The main stream cannot be recorded."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """`torch.cuda.graph` would wait for the GPU and empty its cache each time."""
    with ExitStack() as afterwards:
        if gc.isenabled():  # freeing an old graph would spoil this one
            gc.disable()
            afterwards.callback(gc.enable)
        graph.capture_begin(pool, capture_error_mode="thread_local")
        afterwards.callback(graph.capture_end)
        yield
