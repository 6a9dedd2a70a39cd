"""Determined's hyperparameters and searchers."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from seqtune.errors import UserError
from seqtune.importers.ledger import Ledger, as_number

_TYPES = ("const", "categorical", "double", "int", "log")
_ASHA = ("adaptive_asha", "async_halving", "adaptive", "adaptive_simple", "sync_halving")


@dataclass
class Hyperparameter:
    name: str
    keys: list[str]  # where it stands in the record; the first gave the value
    value: Any = None
    range: dict[str, Any] = field(default_factory=dict)  # as in search.space; empty for a constant
    drawn: bool = False  # whether the value is one that a trial had

    @property
    def key(self) -> str:
        return self.keys[0]

    def use(
        self, ledger: Ledger, target: str, convert: Callable[[Any], Any] = lambda same: same, why: str = ""
    ) -> None:
        """Set a recipe key to the value, and its entry of the search space to the range."""
        assumed = bool(self.range) and not self.drawn
        why = "the middle of what is searched" if assumed else why
        if not ledger.use(target, convert(self.value), self.key, why=why, assumed=assumed):
            ledger.mark("unsupported", f"It cannot become {target}.", *self.keys)
        elif self.range:
            ends = {end: convert(self.range[end]) for end in ("low", "high") if end in self.range}
            values = {"values": list(map(convert, self.range["values"]))} if "values" in self.range else {}
            space = (ledger.setting("search.space") or {}) | {target: self.range | ends | values}
            if ledger.use("search.space", space, why="from the ranges under hyperparameters"):
                ledger.mark("used", f"Its range is searched, as {target}.", *self.keys)
            ledger.mark("unsupported", f"Its range cannot be searched as {target}.", *self.keys)
        ledger.mark("no-effect", "The trial's own value, under hparams, wins.", *self.keys)

    def grid_points(self) -> int:
        return len(self.range.get("values", ())) or self.range.get("count") or 1


def hyperparameters(ledger: Ledger, config: str) -> list[Hyperparameter]:
    found = {}
    for name, spec in _specs(ledger, f"{config}hyperparameters"):
        found[name] = _from_spec(ledger, name, f"{config}hyperparameters.{name}", spec)
    for name, value in _specs(ledger, "hparams"):
        declared = found.get(name, Hyperparameter(name, []))
        found[name] = Hyperparameter(name, [f"hparams.{name}", *declared.keys], value, declared.range, drawn=True)
    return list(found.values())


def _specs(ledger: Ledger, key: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A mapping with no `type` is a group of hyperparameters."""
    for name, spec in ledger.mapping(key).items():
        if isinstance(spec, dict) and spec.get("type") not in _TYPES:
            yield from _specs(ledger, f"{key}.{name}", f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", spec


def _from_spec(ledger: Ledger, name: str, key: str, spec: Any) -> Hyperparameter:
    if not isinstance(spec, Mapping):
        return Hyperparameter(name, [key], spec)
    if spec["type"] == "const":
        return Hyperparameter(name, [key], spec.get("val"))
    if spec["type"] == "categorical":
        if not isinstance(spec.get("vals"), list) or not spec["vals"]:
            raise UserError(f"{key} has no list of vals.", "Correct the record.", ledger.history.source)
        values = [as_number(value) or value if isinstance(value, str) else value for value in spec["vals"]]
        return Hyperparameter(name, [key], values[(len(values) - 1) // 2], {"values": values})
    low, high = ledger.number(f"{key}.minval"), ledger.number(f"{key}.maxval")
    base = ledger.number(f"{key}.base") or 10
    if low is None or high is None or low > high or (spec["type"] == "log" and not _are_exponents(base, low, high)):
        fix = "Give a minval that is at most the maxval. For type log, both are exponents of base."
        raise UserError(f"{key} is not a range.", fix, ledger.history.source)
    interval: dict[str, Any] = {"count": count} if (count := ledger.whole(f"{key}.count")) else {}
    if spec["type"] == "int":
        low, high = round(low), round(high)
        interval = {"count": min(count, high - low + 1)} if count else {}
        return Hyperparameter(name, [key], (low + high) // 2, {"low": low, "high": high, "integer": True} | interval)
    if spec["type"] == "log":
        low, high = sorted(float(f"{base**exponent:.12g}") for exponent in (low, high))
        interval["log"] = True
    # Between 0.0001 and 1, a half is no typical value.
    middle = math.sqrt(low * high) if spec["type"] == "log" or 0 < 100 * low <= high else (low + high) / 2
    return Hyperparameter(name, [key], float(f"{middle:.3g}"), {"low": low, "high": high} | interval)


def _are_exponents(base: float, *exponents: float) -> bool:
    return base > 0 and all(abs(exponent * math.log10(base)) < 100 for exponent in exponents)


def use_searcher(ledger: Ledger, config: str, found: list[Hyperparameter]) -> None:
    searcher = f"{config}searcher."
    name = ledger.text(f"{searcher}name")
    if name == "single":
        ledger.mark("used", "One run, with no search.", f"{searcher}name")
    if name not in ("random", "grid", *_ASHA):
        return
    ledger.use("search.sampler", "grid" if name == "grid" else "random", f"{searcher}name")
    ledger.use("search.pruner", "asha" if name in _ASHA else "none", f"{searcher}name")
    if name == "grid":
        size = math.prod(each.grid_points() for each in found)
        ledger.use("search.trials", size, f"{searcher}name", why="the size of the grid")
    else:
        ledger.copy({f"{searcher}max_trials": "search.trials"})
    if name not in _ASHA:
        return
    ledger.copy({f"{searcher}divisor": "search.divisor"})
    divisor = max(ledger.setting("search.divisor") or 4, 2)
    most = ledger.whole(f"{searcher}max_rungs") or ledger.whole(f"{searcher}num_rungs") or 5
    limits = [ledger.setting("search.trials")] if name == "adaptive_asha" else []
    limits += [ledger.whole(f"{searcher}max_length.batches")]
    rungs = min([most, *(int(math.log(limit, divisor) + 1e-9) + 1 for limit in limits if limit and limit > 0)])
    keys = (f"{searcher}{key}" for key in ("max_rungs", "num_rungs", "max_trials"))
    ledger.use("search.rungs", rungs, *keys, why="as many as the trials and the length allow")
    brackets = (f"{searcher}{key}" for key in ("mode", "bracket_rungs", "stop_once"))
    ledger.mark("used", "seqtune runs one bracket, the deepest.", *brackets)
    ledger.differs(
        "Determined shares the trials among brackets of several depths. "
        "`seqtune tune` runs all of them in the deepest bracket."
    )
