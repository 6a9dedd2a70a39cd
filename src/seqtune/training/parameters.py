"""Which parameters are trained, at what peak rate and with what decay."""

import re
from collections import defaultdict
from dataclasses import dataclass

from torch import nn

from seqtune.errors import UserError, listing
from seqtune.model.network import Network
from seqtune.recipe import Recipe
from seqtune.recipe.training import Group

_LAYER = re.compile(r"(?:^|\.)(?:layer|layers|h|block|blocks)\.(\d+)\.")


@dataclass(frozen=True)
class ParameterGroup:
    peak_lr: float
    weight_decay: float
    parameters: dict[str, nn.Parameter]


def freeze(network: Network, recipe: Recipe) -> None:
    """This must come before the network is shared among processes."""
    groups, names = (
        recipe.optimizer.groups,
        {name: network.published_name(name) for name, _ in network.named_parameters()},
    )
    for number, group in enumerate(groups, 1):
        if not any(_matches(group, name) for name in names.values()):
            fix = f"The names are like {listing(list(names.values())[:: max(1, len(names) // 6)])}."
            raise UserError(f"Entry {number} of optimizer.groups matches no parameter.", fix)
    frozen_backbone = recipe.model.method != "full"
    network.steady_backbone = recipe.model.method == "frozen" and not recipe.model.frozen_dropout
    for name, parameter in network.named_parameters():
        own = _group_of(names[name], recipe)
        outside = recipe.optimizer.only_groups or (frozen_backbone and name.startswith("backbone."))
        # Under LoRA a group names the adapters of the layers that it matches, and not those layers' own weights.
        if (own.freeze if own else outside) or (network.adapters is not None and name.startswith("backbone.")):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UserError("Every parameter is frozen, so there is nothing to train.", "Check --method and the groups.")


def parameter_groups(network: Network, recipe: Recipe) -> list[ParameterGroup]:
    training, no_decay = recipe.training, recipe.optimizer.no_decay
    found: dict[tuple[float, float], dict[str, nn.Parameter]] = defaultdict(dict)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            published = network.published_name(name)
            own = _group_of(published, recipe) or Group()
            usual_rate = training.head_lr if name.startswith("head.") else training.lr
            decays = parameter.ndim > 1 if no_decay is None else not any(part in published for part in no_decay)
            decay = (training.weight_decay if own.weight_decay is None else own.weight_decay) if decays else 0.0
            found[(usual_rate if own.lr is None else own.lr) or 0.0, decay or 0.0][name] = parameter
    return [ParameterGroup(*settings, parameters) for settings, parameters in found.items()]


def _group_of(published: str, recipe: Recipe) -> Group | None:
    return next((group for group in recipe.optimizer.groups if _matches(group, published)), None)


def _matches(group: Group, published: str) -> bool:
    layer = _LAYER.search(published)
    in_layers = not group.layers or (layer is not None and int(layer[1]) in group.layers)
    return in_layers and (not group.names or any(part in published for part in group.names))
