"""What is searched, and how each trial's settings are drawn from it."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from seqtune.checks import Prepared
from seqtune.errors import UserError, quote
from seqtune.recipe import Recipe, compose
from seqtune.recipe.search import Range

Params = dict[str, Any]
# A trial's settings, and its score at the first rung, signed so that higher is better.
Tried = tuple[Params, float | None]

# Trials are compared on the same rows by the same score, and these keys would change that or nothing at all.
_NEVER = ("task", "format_version", "training.metric", "data.", "runtime.", "checkpoints.", "search.", "tracking.")
_EXCEPT = ("data.max_length", "data.max_target_length", "data.long")
_OWN_DROPOUT = ("hidden_dropout_prob", "resid_pdrop", "dropout_rate", "dropout")
_GRID_POINTS = 3
_RANDOM_BEFORE_TPE = 5
_FEWEST_FOR_IMPORTANCE = 4


def default_space(prepared: Prepared) -> dict[str, Range]:
    """Ranges around the values that `train` would use."""
    recipe, training, space = prepared.recipe, prepared.recipe.training, {}

    def around(key: str, value: float | None, factor: float) -> None:
        if value:
            space[key] = Range(low=float(f"{value / factor:.6g}"), high=float(f"{value * factor:.6g}"), log=True)

    around("training.lr", training.lr, 4)
    around("training.weight_decay", training.weight_decay, 4)
    if recipe.schedule.warmup_steps is None and recipe.schedule.warmup_ratio <= 1 / 3:
        around("schedule.warmup_ratio", recipe.schedule.warmup_ratio, 3)
    size = training.batch_size or 1
    space["training.batch_size"] = Range(values=tuple(sorted({max(1, size // 2), size, 2 * size})))
    if recipe.model.pooling != "difference" and recipe.model.method != "frozen":
        given, config = recipe.model.dropout, prepared.files.config
        own = next((config[name] for name in _OWN_DROPOUT if name in config), 0.1) if given is None else given
        others = (own / 2, min(2 * own, (1 + own) / 2)) if own else (0.05, 0.1)
        space["model.dropout"] = Range(values=(given, *others))
    return space


def refuse_unusable(recipe: Recipe, space: Mapping[str, Range]) -> None:
    for key, each in space.items():
        if key.startswith(_NEVER) and key not in _EXCEPT:
            fix = "All trials share their data, split, score and hardware. Take it out of search.space."
            raise UserError(f"{quote(key)} cannot be searched.", fix)
        between = [] if each.values else _points(each.model_copy(update={"count": 8}))
        for value in [*each.values, *between]:
            try:
                compose(recipe, [], {}, {key: value})
            except UserError as error:
                hint = "For whole numbers, add `integer: true`." if "integer" in str(error) else ""
                raise UserError(str(error), hint, "search.space") from None


def inside(space: Mapping[str, Range], values: Mapping[str, Any]) -> Params | None:
    """A recipe's own values, if the space holds all of them."""
    for key, each in space.items():
        value = values.get(key, ...)
        if each.low is None or each.high is None:
            if value not in each.values:
                return None
        elif not (isinstance(value, int | float) and each.low <= value <= each.high):
            return None
    return {key: values[key] for key in space}


def grid_size(space: Mapping[str, Range]) -> int:
    return math.prod(len(_points(each)) for each in space.values())


def draw(space: Mapping[str, Range], sampler: str, seed: int, earlier: Sequence[Tried | None]) -> Params:
    """The settings of the trial that follows `earlier`.

    Optuna's samplers learn nothing from a trial that is paused. So they are shown a study of their own, in which a
    trial's result is its score at the first rung. That also makes a draw the same whenever it is made.
    """
    choices = _distributions(space, grid=sampler == "grid")
    own_seed = int(
        np.random.SeedSequence([seed % 2**32, 0 if sampler == "grid" else len(earlier)]).generate_state(1)[0]
    )
    chosen: optuna.samplers.BaseSampler
    if sampler == "grid":
        points = {key: list(map(_stored, _points(each))) for key, each in space.items()}
        chosen = optuna.samplers.GridSampler(points, seed=own_seed)
    elif sampler == "random":
        chosen = optuna.samplers.RandomSampler(own_seed)
    else:
        chosen = optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=_RANDOM_BEFORE_TPE)
    with hushed():
        drawn = _study(choices, earlier, chosen).ask(choices).params
    return {key: _plain(space[key], drawn[key]) for key in space}


def importance(space: Mapping[str, Range], tried: Sequence[Tried]) -> dict[str, float]:
    """Each setting's share in what sets the best trials apart, by PED-ANOVA. Empty if the trials cannot tell."""
    scores = [score for _, score in tried if score is not None]
    if len(scores) < _FEWEST_FOR_IMPORTANCE or len(set(scores)) < 2:
        return {}
    with hushed():
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
        shares = optuna.importance.get_param_importances(_study(_distributions(space), tried), evaluator=evaluator)
    return {key: round(float(share), 4) for key, share in shares.items() if math.isfinite(share)}


def for_optuna(space: Mapping[str, Range], params: Params) -> Iterator[tuple[str, float, BaseDistribution]]:
    for key, distribution in _distributions(space).items():
        yield key, distribution.to_internal_repr(_stored(params[key])), distribution


@contextmanager
def hushed() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(level)


def _study(
    choices: dict[str, BaseDistribution],
    tried: Sequence[Tried | None],
    sampler: optuna.samplers.BaseSampler | None = None,
) -> optuna.Study:
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for each in tried:
        if each is None or each[1] is None:
            study.add_trial(create_trial(state=TrialState.FAIL))
        else:
            params = {key: _stored(value) for key, value in each[0].items()}
            study.add_trial(create_trial(params=params, distributions=choices, value=each[1]))
    return study


def _distributions(space: Mapping[str, Range], *, grid: bool = False) -> dict[str, BaseDistribution]:
    def of(each: Range) -> BaseDistribution:
        if grid or each.low is None or each.high is None:
            return CategoricalDistribution(list(map(_stored, _points(each))))
        if each.integer:
            return IntDistribution(int(each.low), int(each.high), log=each.log)
        return FloatDistribution(each.low, each.high, log=each.log)

    return {key: of(each) for key, each in space.items()}


def _points(each: Range) -> list[Any]:
    if each.low is None or each.high is None:
        return list({json.dumps(value): value for value in each.values}.values())
    spaced, count = np.geomspace if each.log else np.linspace, each.count or _GRID_POINTS
    points = spaced(each.low, each.high, count) if count > 1 else spaced(each.low, each.high, 3)[1:2]
    return list(dict.fromkeys(_rounded(each, float(point), 6) for point in points))


def _stored(value: Any) -> Any:
    """Optuna's choices cannot be lists or mappings."""
    return json.dumps(value) if isinstance(value, list | tuple | dict) else value


def _plain(each: Range, drawn: Any) -> Any:
    if each.values:
        return next(value for value in each.values if _stored(value) == drawn)
    return drawn if drawn in _points(each) else _rounded(each, drawn, 3)


def _rounded(each: Range, value: float, digits: int) -> float:
    assert each.low is not None and each.high is not None
    return round(value) if each.integer else min(max(float(f"{value:.{digits}g}"), each.low), each.high)
