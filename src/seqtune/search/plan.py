"""What a search will try, and the folder that holds it."""

import hashlib
import json
import uuid
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from seqtune import checks, splits
from seqtune.checks import Prepared
from seqtune.data.tokenize import Tokenizer
from seqtune.errors import UserError, listing
from seqtune.hub import ModelFiles, read_json
from seqtune.notices import Notice
from seqtune.recipe import Recipe, compose
from seqtune.recipe.search import Range, SearchSettings
from seqtune.runs import Origin, RunFolder, storage
from seqtune.runs.folder import NewerFormat
from seqtune.search import asha, space
from seqtune.training.members import has_members
from seqtune.training.request import Request
from seqtune.verdict.scoring import direction

FORMAT_VERSION = 1
_USUAL_TRIALS = 12
_DECIDING = ("sampler", "pruner", "divisor", "rungs", "space", "name")


@dataclass(frozen=True)
class Plan:
    """Stored as search.json, so that what seqtune chose stays chosen."""

    home: str  # tells this folder from those of other hosts
    asked: dict[str, Any]
    fingerprint: str
    shared: bool  # whether the study is in a database
    metric: str
    space: dict[str, Any]
    reference: dict[str, Any] | None
    pinned: dict[str, Any]  # settings that would otherwise change with those that are searched
    shares: list[float]
    trials: int


@dataclass(frozen=True)
class Search:
    request: Request
    folder: Path
    plan: Plan

    @property
    def settings(self) -> SearchSettings:
        return self.request.recipe.search

    @cached_property
    def space(self) -> dict[str, Range]:
        return {key: Range(**each) for key, each in self.plan.space.items()}

    @property
    def sign(self) -> int:
        return direction(self.plan.metric)

    @property
    def study_name(self) -> str:
        """Hosts that ask for the same search on the same data meet under this name, wherever their files lie."""
        recipe, plan = self.request.recipe, self.plan
        work = Origin({}, Recipe(), "", None)
        same = [work.differences(recipe), work.length_changes(recipe), plan.fingerprint, plan.space, plan.shares]
        digest = hashlib.sha256(json.dumps([*same, self.settings.sampler]).encode()).hexdigest()
        return f"{self.settings.name}-{digest[:10]}" if plan.shared else self.settings.name

    def lock(self, name: object) -> BaseFileLock:
        return FileLock(self.folder / ".locks" / str(name))

    def run_folder(self, number: int) -> RunFolder:
        return RunFolder(self.folder / "trials" / f"{number:03d}")

    def request_for(self, trial: asha.Trial, device: str | None = None) -> Request:
        recipe, name = self.request.recipe, self.run_folder(trial.number).path.name
        own = {f"search.{key}": value for key, value in SearchSettings().model_dump().items()} | {
            "runtime.devices": 1,
            "runtime.device": device or recipe.runtime.device,
            "checkpoints.mirror": recipe.checkpoints.mirror and f"{recipe.checkpoints.mirror.rstrip('/')}/{name}",
            "tracking.name": f"{recipe.tracking.name or self.folder.name}-{name}" if recipe.tracking.to else None,
        }
        recipe = compose(recipe.replace(own | self.plan.pinned), [], {}, trial.params or {})
        return replace(self.request, recipe=recipe, out=self.run_folder(trial.number).path)


def prepare(request: Request) -> Prepared:
    """Whatever would make every trial fail is found here."""

    def transformers_tokenizer(files: ModelFiles) -> Tokenizer:
        from seqtune.infer.saved import load_tokenizer

        return load_tokenizer(files, request.trust_remote_code)

    recipe = request.recipe
    if not recipe.data.train:
        raise UserError("There is no data to train on.", "Name a file: seqtune tune data.csv --target y")
    if has_members(recipe):
        raise UserError("A search does not go with --folds or --seeds.", "Search first, then train its recipe so.")
    space.refuse_unusable(recipe, recipe.search.space)
    read = checks.read_data(recipe, request.in_memory)
    prepared = checks.prepare(read, transformers_tokenizer, request.trust_remote_code)
    if not len(prepared.held_out(splits.VALID)):
        raise UserError("There are no validation rows to compare trials on.", "Give --valid, or change --split.")
    return prepared


def plan_for(request: Request, prepared: Prepared, fixed: Collection[str]) -> tuple[Plan, list[Notice]]:
    """`fixed` holds the keys that were given beside the recipe. They win over its space, as over all of it."""
    recipe, settings = request.recipe, request.recipe.search
    ranges = {key: each for key, each in (settings.space or space.default_space(prepared)).items() if key not in fixed}
    if not ranges:
        raise UserError(
            "Nothing is left to search: a flag fixes every setting.", "Leave one out, or give search.space."
        )
    notices = []
    if overridden := [key for key in settings.space if key in fixed]:
        message = f"A flag fixes {listing(overridden)}, so search.space does not vary it."
        notices.append(Notice("no-effect", len(overridden), message))
    grid = space.grid_size(ranges) if settings.sampler == "grid" else None
    trials = settings.trials or grid or _USUAL_TRIALS
    if grid and trials > grid:
        notices.append(Notice("no-effect", 1, f"The grid has {grid:,} points, so there are no more trials than that."))
        trials = grid
    # The default number of epochs follows the batch size, and the split follows the seed.
    pinned = {
        "training.epochs": prepared.recipe.training.epochs,
        "data.split_seed": recipe.seed if recipe.data.split_seed is None else recipe.data.split_seed,
    }
    plan = Plan(
        home=uuid.uuid4().hex,
        asked={key: value for key, value in Origin.given(recipe).items() if key != "search.storage"},
        fingerprint=prepared.data.fingerprint(),
        shared=settings.storage is not None,
        metric=str(prepared.recipe.training.metric),
        space={key: each.model_dump(mode="json", exclude_defaults=True) for key, each in ranges.items()},
        reference=None if grid else space.inside(ranges, prepared.recipe.flat()),
        pinned=pinned,
        shares=asha.shares(settings, trials),
        trials=trials,
    )
    return plan, notices


def open_search(request: Request, plan: Plan) -> Search:
    """Begin in an empty folder, or go on in one that holds this search."""
    usual = RunFolder.candidates(f"{Path(request.recipe.data.train[0]).name.split('.')[0]}-search")
    for folder in [RunFolder(request.out)] if request.out else usual:
        path = folder.path / "search.json"
        problem = "this exists and is not a seqtune search."
        if folder.empty or path.exists():
            search = Search(request, folder.path, plan)
            try:
                (folder.path / ".locks").mkdir(parents=True, exist_ok=True)
                with search.lock("plan"):
                    earlier = _read(path) if path.exists() else plan
                    if not (differences := _differences(earlier, plan, request.recipe)):
                        kept = replace(earlier, trials=max(earlier.trials, plan.trials * bool(search.settings.trials)))
                        storage.write_whole(path, storage.as_json({"format_version": FORMAT_VERSION, **asdict(kept)}))
                        return replace(search, plan=kept)
            except OSError as error:
                raise UserError(f"cannot write here ({error.strerror}).", "Change --out.", str(folder.path)) from None
            problem = "\n  ".join(["this holds another search, which is never overwritten.", *differences])
        if request.out:
            raise UserError(problem, "Choose another folder with --out.", str(folder.path))
    raise AssertionError("the usual folders have no end")


def _read(path: Path) -> Plan:
    content = read_json(path)
    if isinstance(written := content.pop("format_version", None), int) and written > FORMAT_VERSION:
        raise NewerFormat(f"a newer seqtune wrote this search (format {written}).", "Upgrade seqtune.", str(path))
    try:
        return Plan(**content)
    except TypeError:
        raise UserError("it is damaged.", "Choose another folder with --out.", str(path)) from None


def _differences(earlier: Plan, plan: Plan, recipe: Recipe) -> list[str]:
    before = Origin(earlier.asked, Recipe.from_flat(earlier.asked), earlier.fingerprint, None)
    found = [*before.differences(recipe), *before.length_changes(recipe)]
    then, now = before.recipe.search, recipe.search
    found += [f"search.{key} has changed" for key in _DECIDING if getattr(then, key) != getattr(now, key)]
    found += ["search.storage has changed"] * (earlier.shared != plan.shared)
    found += ["other settings are searched"] * (not found and earlier.space.keys() != plan.space.keys())
    return found + ["the data or its split has changed"] * (earlier.fingerprint != plan.fingerprint)
