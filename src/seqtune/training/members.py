"""A run made of runs: the folds of a cross-validation, or an ensemble's seeds. Each member is an ordinary run."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from seqtune import splits
from seqtune.checks import Prepared
from seqtune.console import Console, run_summary
from seqtune.errors import Interrupted, UserError
from seqtune.notices import Notice
from seqtune.recipe import Recipe
from seqtune.runs import RunFolder, storage
from seqtune.runtime.group import Group
from seqtune.training.opening import Opened, Opening, Past, opened
from seqtune.training.request import Request

# Brings an opened run to its end, and returns the number of any signal that came too late to stop it.
Finish = Callable[[Request, Opened, Group, Console], int]


def has_members(recipe: Recipe) -> bool:
    return _is_cross_validation(recipe) or recipe.data.seeds > 1


def _is_cross_validation(recipe: Recipe) -> bool:
    return bool(recipe.data.folds and not recipe.data.fold)


def members_of(recipe: Recipe) -> dict[str, Recipe]:
    """By the name of its folder. What seqtune chose for the first holds for all, and the parent fits the baselines."""
    data = recipe.data
    changes: dict[str, dict[str, Any]]
    if _is_cross_validation(recipe):
        changes = {f"fold-{fold}": {"data.fold": fold} for fold in range(1, (data.folds or 0) + 1)}
    else:
        shared = {"data.seeds": 1, "data.split_seed": recipe.seed if data.split_seed is None else data.split_seed}
        changes = {f"seed-{seed}": shared | {"seed": seed} for seed in range(recipe.seed, recipe.seed + data.seeds)}
    url = recipe.checkpoints.mirror
    return {
        name: recipe.replace(own | {"training.baselines": False, "checkpoints.mirror": url and _under(url, name)})
        for name, own in changes.items()
    }


def _under(url: str, name: str) -> str:
    """In a chain of URLs, the first holds the path."""
    first, chain, rest = url.partition("::")
    return f"{first.rstrip('/')}/{name}{chain}{rest}"


class _ParentOpening(Opening):
    """The folder around the members has no checkpoints of its own. What it prepares has the first member's split."""

    def open(self) -> Opened:
        parent = super().open()
        if parent.past.origin or not _is_cross_validation(self.request.recipe):
            return parent
        # Each fold finds in its own training rows which positions vary.
        left_open = parent.origin.recipe.replace({"model.positions": self.request.recipe.model.positions})
        return replace(parent, origin=replace(parent.origin, recipe=left_open))

    def _look(self) -> Past:
        folder, remote = self.folder, self._look_at_mirror()
        mirrored = remote.fingerprint if remote else None
        self._refuse_other_files()
        kept = ("metrics.json", "model/*", "checkpoints/*", "*/model/*", "*/checkpoints/*")
        has_worth = any(any(folder.path.glob(pattern)) for pattern in kept)
        if folder.empty or (self.request.out and not has_worth):
            return Past(mirrored=mirrored)
        origin = folder.origin()
        self._refuse(origin.differences(self.request.recipe, self._files))
        if not has_worth:
            return Past(mirrored=mirrored)
        split = RunFolder(folder.path / next(iter(members_of(origin.recipe)))).saved_split()
        return Past(origin, None, folder.finished and not folder.damage(), split, mirrored, in_members=True)

    def _claim(self, past: Past) -> None:
        self._lock()
        if self._look().origin != past.origin:
            raise self._overtaken()


def train_members(request: Request, group: Group, console: Console, finish: Finish) -> dict[str, Any]:
    if _is_cross_validation(request.recipe) and request.recipe.data.seeds > 1:
        raise UserError("--folds and --seeds do not go together.", "The folds are an ensemble already: keep one flag.")
    with splits.clustering_once(), opened(request, group, console, _ParentOpening) as parent:
        console.plan(parent.prepared)
        console.notices([*request.notices, *parent.prepared.notices])
        if parent.nothing_to_do:
            console.say(f"{parent.folder.path} holds this run, finished. Nothing is trained again.")
        else:
            _train(request, parent, group, console, finish)
        group.lead(partial(_push, parent))
        result = group.lead(parent.folder.result)
    console.say(_summary(result, parent.prepared))
    return result


def _train(request: Request, parent: Opened, group: Group, console: Console, finish: Finish) -> None:
    from seqtune.training.gathering import Gathering  # torch takes seconds to import

    group.lead(partial(_begin, parent))
    members, gathering = members_of(parent.origin.recipe), Gathering(request, parent.prepared, group, console)
    for number, (name, recipe) in enumerate(members.items(), 1):
        console.say(f"\n{name} ({number} of {len(members)})", "bold")
        own = replace(request, recipe=recipe, notices=[], out=parent.folder.path / name, started=time.time())
        with opened(own, group, console) as run:
            console.notices(each for each in (*run.prepared.notices, *run.past.notices) if _is_new(each, parent))
            if signal := int(group.most([finish(own, run, group, console)])[0]):
                message = f"Stopped after {name}, which is saved in {run.folder.path}."
                raise Interrupted(f"{message}\nRun the same command again to go on.", signal)
            gathering.add(own, run)
    group.lead(partial(gathering.conclude, parent.folder))


def _is_new(notice: Notice, parent: Opened) -> bool:
    return notice not in parent.prepared.notices


def _begin(parent: Opened) -> None:
    parent.folder.reopen(parent.origin)
    parent.folder.model.mkdir(exist_ok=True)  # so that no other run takes the folder for an abandoned one
    if parent.mirror:
        parent.mirror.push_origin(parent.folder)


def _push(parent: Opened) -> None:
    """The members have sent themselves."""
    folder, mirror = parent.folder, parent.mirror
    if mirror is None:
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.path) as name:
        others = shutil.ignore_patterns("fold-*", "seed-*", ".*")
        shutil.copytree(folder.path, name, dirs_exist_ok=True, ignore=others, copy_function=storage.link_or_copy)
        mirror.push_finished(RunFolder(Path(name)))


def _summary(result: dict[str, Any], prepared: Prepared) -> str:
    """The usual one, with the members' scores in place of the step that was kept."""
    kind, metric = "folds" if "folds" in result else "seeds", str(prepared.recipe.training.metric)
    found, usual = result[kind], run_summary(result, prepared.files.has_own_code)
    told = f"Kept the best model of each of the {len(found['members'])} {kind}"
    for part in list(found["mean"])[-1:]:
        if (spread := found["spread"][part].get(metric)) is not None:
            told += f", whose {part} {metric} is {found['mean'][part][metric]:.3g} with a deviation of {spread:.2g}"
    return f"{usual[: usual.rindex('Kept the model from')]}{told}{usual[usual.rindex('. To predict:') :]}"
