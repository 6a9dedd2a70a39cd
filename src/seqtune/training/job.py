"""Build everything that decides a run's weights."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from seqtune import splits
from seqtune.checks import Prepared
from seqtune.console import Console
from seqtune.data.examples import Examples
from seqtune.data.plan import Plan
from seqtune.errors import UserError
from seqtune.infer import saved
from seqtune.kernels import GradientStore
from seqtune.model.lora import Adapters
from seqtune.model.network import Headed, Network
from seqtune.model.speedups import speed_up, use_flex_attention
from seqtune.recipe import Recipe
from seqtune.runtime.device import Runtime, choose_device, choose_runtime
from seqtune.runtime.group import ALONE, Group
from seqtune.runtime.parallel import Parallel
from seqtune.runtime.random import seeded
from seqtune.runtime.scaling import LossScale
from seqtune.tasks import Task, make_task
from seqtune.tasks.headed import HeadedTask
from seqtune.training import schedule
from seqtune.training.optim import Optimizer, make_optimizer
from seqtune.training.parameters import freeze, parameter_groups
from seqtune.training.vectors import Reader


@dataclass
class Job:
    recipe: Recipe
    task: Task
    examples: Examples
    plan: Plan
    network: Network
    parallel: Parallel
    optimizer: Optimizer
    runtime: Runtime
    loss_scale: LossScale
    token_budget: int  # halved when memory runs out
    plateau: schedule.Plateau = field(default_factory=schedule.Plateau)
    schedule_shift: int = 0  # where another tool's checkpoint left the schedule, less the steps that it had taken
    gradient_store: GradientStore = field(default_factory=dict)

    def rate(self, step: int, peak: float) -> float:
        done, length = step - 1 + self.schedule_shift, self.plan.steps
        if self.recipe.training.reset_each_round:
            index, done = self.plan.locate(step)
            length = self.plan.rounds[index]
        return schedule.rate(self.recipe.schedule, peak, done, length, self.plateau.drops)


def build_job(
    prepared: Prepared,
    trust_remote_code: bool,
    group: Group = ALONE,
    *,
    resuming: bool = False,
    rounds: list[int] | None = None,
    console: Console | None = None,
) -> Job:
    recipe, training = prepared.recipe, prepared.recipe.training
    assert training.batch_size
    choose_device(recipe.runtime.device, group)  # a wrong one fails before any download
    task = make_task(recipe, prepared.labels, prepared.tokenizer)
    # A discriminator's head belongs to its pretraining, and goes on with it. Any other starts afresh.
    card = saved.read_card(prepared.files) if recipe.task == "electra" else None
    with_head = resuming or (card is not None and card.task == "electra")
    saved.refuse_damaged(prepared.files)
    network = saved.build_network(task, prepared.files, prepared.generator, trust_remote_code, with_head=with_head)
    if recipe.model.method == "lora":
        _add_adapters(network, recipe)
    freeze(network, recipe)

    shape, logits = (network.backbone.width, network.backbone.depth), network.backbones[-1].logit_count
    runtime = choose_runtime(recipe.runtime, *shape, training=True, group=group, vocabulary=logits)
    for backbone in network.backbones:
        backbone.recompute = runtime.sharded if recipe.runtime.recompute is None else recipe.runtime.recompute
    parallel = Parallel(network.train(), network.blocks(), runtime, training=True)
    if recipe.runtime.compile:
        speed_up(network, runtime)
    if recipe.runtime.flex_attention:
        use_flex_attention(network)
    optimizer = make_optimizer(parameter_groups(network, recipe), recipe.optimizer, runtime)
    plan = Plan(prepared.sources, rounds or prepared.rounds, training.batch_size, training.drop_last, recipe.seed)
    scale = LossScale(runtime.device, enabled=runtime.precision == "fp16")
    examples = prepared.examples
    if isinstance(network, Headed) and isinstance(task, HeadedTask):
        reader = Reader(network, task, examples.encoded, runtime, console or Console(quiet=True))
        examples = _read_ahead(reader, prepared, plan, measure=not resuming)
    return Job(
        recipe, task, examples, plan, network.train(), parallel, optimizer, runtime, scale, runtime.micro_batch_tokens
    )


def _add_adapters(network: Network, recipe: Recipe) -> None:
    if any(notice.code == "new-language-head" for notice in network.backbone.notices):
        problem = "it has no language-model head, and --method lora would leave a new one untrained."
        raise UserError(problem, "Use --method full.", str(recipe.model.name))
    with seeded(torch.device("cpu"), recipe.seed, "adapters"):
        network.adapters = Adapters(network.backbone, recipe.model)


def _read_ahead(reader: Reader, prepared: Prepared, plan: Plan, *, measure: bool) -> Examples:
    """Embed once if the backbone would give each row the same vectors again, and fix the head's scale."""
    network, training, cache = reader.network, np.sort(np.concatenate(prepared.sources)), None
    fixed = network.steady_backbone and not any(each.requires_grad for each in network.backbone.parameters())
    whole_epoch = plan.steps * (prepared.recipe.training.batch_size or 0) >= len(training)
    if fixed and whole_epoch and prepared.recipe.data.strands != "both":
        cache = reader.cache(np.union1d(training, prepared.held_out(splits.VALID)))
    if measure and network.head.standardiser is not None:
        network.head.standardiser.fit(reader.sample(training, cache))
    return replace(prepared.examples, encoded=cache) if cache else prepared.examples
