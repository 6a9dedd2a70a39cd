"""Build everything that decides a run's weights."""

from dataclasses import dataclass, field

from seqtune.checks import Prepared
from seqtune.data.examples import Examples
from seqtune.data.plan import Plan
from seqtune.infer import saved
from seqtune.model.network import Network
from seqtune.recipe import Recipe
from seqtune.runtime.device import Runtime, choose_device, choose_runtime
from seqtune.runtime.group import ALONE, Group
from seqtune.runtime.parallel import Parallel
from seqtune.runtime.scaling import LossScale
from seqtune.tasks import Task, make_task
from seqtune.training import schedule
from seqtune.training.optim import Optimizer, make_optimizer
from seqtune.training.parameters import freeze, parameter_groups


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
    freeze(network, recipe)

    runtime = choose_runtime(recipe.runtime, network.backbone.width, network.backbone.depth, training=True, group=group)
    for backbone in network.backbones:
        backbone.recompute = runtime.sharded if recipe.runtime.recompute is None else recipe.runtime.recompute
    parallel = Parallel(network.train(), network.blocks(), runtime, training=True)
    optimizer = make_optimizer(parameter_groups(network, recipe), recipe.optimizer, runtime)
    plan = Plan(prepared.sources, rounds or prepared.rounds, training.batch_size, training.drop_last, recipe.seed)
    scale = LossScale(runtime.device, enabled=runtime.precision == "fp16")
    return Job(
        recipe, task, prepared.examples, plan, network, parallel, optimizer, runtime, scale, runtime.micro_batch_tokens
    )
