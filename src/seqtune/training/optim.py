"""Optimizers.

Their state is kept by parameter name and saved whole, so that it loads on any number of processes. They call torch's
fused kernels directly, because building a torch.optim optimizer imports its compiler, which takes over a second.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from seqtune.recipe.training import OptimizerSettings
from seqtune.runtime.device import Runtime
from seqtune.runtime.parallel import local, share_of, whole
from seqtune.training.parameters import ParameterGroup

_UPDATES = "updates"
_MOST_LAMB_NORM = 10.0


@dataclass(frozen=True)
class Verdict:
    """On a GPU the host does not wait to learn whether a step is skipped, so a skipped update must change nothing."""

    divisor: Tensor
    skip: Tensor
    skipped: Tensor  # 1.0 or 0.0
    taken: Tensor  # the other


class Optimizer(ABC):
    default_eps: ClassVar[float] = 1e-8
    heeds_verdict: ClassVar[bool] = False  # whether its kernel divides and skips. If not, skipped gradients are zeros.
    divides_on_cpu: ClassVar[bool] = False  # which spares a pass over the gradients

    def __init__(self, groups: list[ParameterGroup], settings: OptimizerSettings, runtime: Runtime) -> None:
        self.groups, self.settings, self.runtime = groups, settings, runtime
        self.eps = settings.eps or self.default_eps
        self.parameters = {name: parameter for group in groups for name, parameter in group.parameters.items()}
        self.updates = torch.zeros((), device=runtime.device)
        self._state: dict[tuple[str, str], Tensor] = {}

    @torch.no_grad()
    def step(self, rate: Callable[[float], float], divisor: Tensor, skip: Tensor) -> None:
        """Update with the gradients over `divisor`, unless `skip`. `rate` maps a group's peak to its rate now."""
        verdict = None
        if skip.is_cuda:
            verdict = Verdict(divisor, skip, skip.float(), (~skip).float())
            if not self.heeds_verdict:
                torch._foreach_div_(self.gradients(), divisor)
                for gradient in self.gradients():
                    gradient.masked_fill_(skip, 0.0)
        elif skip:
            return
        elif divisor != 1 and self.divides_on_cpu and skip.is_cpu:
            verdict = Verdict(divisor, skip, skip.float(), (~skip).float())
        elif divisor != 1:
            torch._foreach_div_(self.gradients(), float(divisor))
        self.updates += verdict.taken if verdict else 1
        for group, names in self._with_gradients():
            self._update(names, rate(group.peak_lr), group.weight_decay, verdict)

    def gradients(self) -> list[Tensor]:
        return [local(each.grad) for each in self.parameters.values() if each.grad is not None]

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def reset(self) -> None:
        self.updates.zero_()
        for tensor in self._state.values():
            tensor.zero_()

    def saved_state(self) -> Iterator[tuple[str, Tensor]]:
        """Every process must take all of it, since sharded tensors are gathered on the way."""
        yield _UPDATES, self.updates
        for (kind, name), tensor in sorted(self._state.items()):
            yield f"{kind}/{name}", whole(tensor, self.parameters[name]) if self._is_divided(kind) else tensor

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        self.updates.copy_(tensors[_UPDATES])
        for key in tensors:
            kind, _, name = key.partition("/")
            if name in self.parameters:
                tensor = share_of(tensors[key], self.parameters[name]) if self._is_divided(kind) else tensors[key]
                self._state[kind, name] = tensor.to(self.runtime.device, torch.float32, copy=True).contiguous()

    @abstractmethod
    def _update(self, names: list[str], rate: float, decay: float, verdict: Verdict | None) -> None: ...

    def _is_divided(self, kind: str) -> bool:
        """Whether this kind of state is sharded as its parameter is."""
        return True

    def _with_gradients(self) -> Iterator[tuple[ParameterGroup, list[str]]]:
        for group in self.groups:
            if names := [name for name, parameter in group.parameters.items() if parameter.grad is not None]:
                yield group, names

    def _tensors(self, names: list[str]) -> tuple[list[Tensor], list[Tensor]]:
        """This process's weights and gradients."""
        parameters = [self.parameters[name] for name in names]
        return [local(each) for each in parameters], [local(each.grad) for each in parameters if each.grad is not None]

    def _kept(self, kind: str, name: str, like: Tensor | None = None) -> Tensor:
        if (kind, name) not in self._state:
            self._state[kind, name] = torch.zeros_like(local(self.parameters[name]) if like is None else like)
        return self._state[kind, name]


class Adam(Optimizer):
    """AdamW, or Adam with the decay added to the gradient."""

    heeds_verdict = divides_on_cpu = True

    def _update(self, names: list[str], rate: float, decay: float, verdict: Verdict | None) -> None:
        kernel = torch._fused_adamw_ if self.settings.name == "adamw" else torch._fused_adam_
        kernel(
            *self._tensors(names),
            [self._kept("exp_avg", name) for name in names],
            [self._kept("exp_avg_sq", name) for name in names],
            [],
            [self.updates] * len(names),
            lr=rate,
            beta1=self.settings.betas[0],
            beta2=self.settings.betas[1],
            weight_decay=decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=verdict.divisor if verdict else None,
            found_inf=verdict.skipped if verdict else None,
        )


class Sgd(Optimizer):
    heeds_verdict = True

    def _update(self, names: list[str], rate: float, decay: float, verdict: Verdict | None) -> None:
        if verdict:
            torch._fused_sgd_(
                *self._tensors(names),
                [self._kept("momentum_buffer", name) for name in names if self.settings.momentum],
                weight_decay=decay,
                momentum=self.settings.momentum,
                lr=rate,
                dampening=0.0,
                nesterov=False,
                maximize=False,
                is_first_step=False,
                grad_scale=verdict.divisor,
                found_inf=verdict.skipped,
            )
            return
        for name, weight, gradient in zip(names, *self._tensors(names), strict=True):
            change = gradient.add_(weight, alpha=decay)
            if self.settings.momentum:
                change = self._kept("momentum_buffer", name).mul_(self.settings.momentum).add_(change)
            weight.sub_(change, alpha=rate)


class Lamb(Optimizer):
    """Adam's direction without bias correction, scaled for each tensor to the size of its weights."""

    default_eps = 1e-6

    def _update(self, names: list[str], rate: float, decay: float, verdict: Verdict | None) -> None:
        (first, second), (weights, changes) = self.settings.betas, self._tensors(names)
        novelty, memory = _or_if_skipped(1 - first, 0.0, verdict), _or_if_skipped(second, 1.0, verdict)
        for name, weight, gradient in zip(names, weights, changes, strict=True):
            mean = self._kept("exp_avg", name).lerp_(gradient, novelty)
            square = self._kept("exp_avg_sq", name).mul_(memory).addcmul_(gradient, gradient, value=1 - second)
            torch.div(mean, square.sqrt().add_(self.eps), out=gradient).add_(weight, alpha=decay)
        squares = torch.stack(torch._foreach_norm([*weights, *changes])).square()
        if self.runtime.sharded:
            self.runtime.group.add_up(squares)
        weight_norms, change_norms = squares.sqrt().chunk(2)
        trust = weight_norms.clamp(max=_MOST_LAMB_NORM) / change_norms
        trust = _or_if_skipped(torch.where((weight_norms > 0) & (change_norms > 0), trust, 1.0), 0.0, verdict)
        for weight, change, factor in zip(weights, changes, trust, strict=True):
            weight.addcmul_(change, factor, value=-rate)


class Adafactor(Optimizer):
    """Keeps a matrix's second moments as row and column means. Those need whole tensors, so shards are gathered."""

    default_eps = 1e-30

    def _is_divided(self, kind: str) -> bool:
        return kind == "exp_avg"

    def _update(self, names: list[str], rate: float, decay: float, verdict: Verdict | None) -> None:
        settings = self.settings
        count: Any = self.updates.clamp(min=1.0) if verdict else float(self.updates)
        if settings.relative_step:
            most = 1e-6 * count if settings.warmup_init else 1e-2
            rate = count.rsqrt().clamp(max=most) if verdict else min(most, 1 / math.sqrt(count))
        rate, novelty, renewal = (
            _or_if_skipped(each, 0.0, verdict) for each in (rate, count**settings.decay_rate, 1 - settings.momentum)
        )
        for name, weight, gradient in zip(names, *self._tensors(names), strict=True):
            parameter = self.parameters[name]
            change = self._normalised(name, whole(gradient, parameter), novelty)
            change = _or_if_skipped(change, 0.0, verdict)  # before any update it would be zero over zero
            change /= (_root_mean_square(change) / settings.clip_threshold).clamp(min=1.0)
            size: Tensor | float = rate
            if settings.scale_parameter:
                size = rate * _root_mean_square(whole(weight, parameter)).clamp(min=settings.scale_floor)
            change = share_of(change, parameter) * size
            if settings.momentum:
                change = self._kept("exp_avg", name).lerp_(change, renewal)
            weight.mul_(1 - size * decay).sub_(_or_if_skipped(change, 0.0, verdict))

    def _normalised(self, name: str, gradient: Tensor, novelty: float) -> Tensor:
        squares = gradient.square().add_(self.eps)

        def average(kind: str, new: Tensor) -> Tensor:
            return self._kept(kind, name, new).lerp_(new, novelty)

        if gradient.ndim < 2:
            return gradient * average("exp_avg_sq", squares).rsqrt()
        rows, columns = average("exp_avg_sq_row", squares.mean(-1)), average("exp_avg_sq_col", squares.mean(-2))
        return gradient * (rows / rows.mean(-1, keepdim=True)).rsqrt()[..., None] * columns.rsqrt()[..., None, :]


def _or_if_skipped(value: Any, otherwise: float, verdict: Verdict | None) -> Any:
    return torch.where(verdict.skip, otherwise, value) if verdict else value


def _root_mean_square(tensor: Tensor) -> Tensor:
    norm: Tensor = tensor.norm()
    return norm / math.sqrt(tensor.numel())


_KINDS: dict[str, type[Optimizer]] = {"adamw": Adam, "adam": Adam, "sgd": Sgd, "lamb": Lamb, "adafactor": Adafactor}


def make_optimizer(groups: list[ParameterGroup], settings: OptimizerSettings, runtime: Runtime) -> Optimizer:
    return _KINDS[settings.name](groups, settings, runtime)
