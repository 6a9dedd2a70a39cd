"""A run made of runs: the folds of a cross-validation, or an ensemble's seeds. Each member is an ordinary run."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from seqtune import checks, defaults, splits
from seqtune.checks import Prepared
from seqtune.console import Console, run_summary
from seqtune.data.tokenize import Tokenizer
from seqtune.errors import Interrupted, UserError
from seqtune.hub import ModelFiles
from seqtune.notices import Notice
from seqtune.recipe import Recipe
from seqtune.runs import Origin, RunFolder, storage
from seqtune.runs.mirror import Mirror
from seqtune.runtime.group import Group
from seqtune.training.opening import Opened, OtherRun, opened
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


@dataclass(frozen=True)
class Parent:
    folder: RunFolder
    prepared: Prepared  # with the first member's split
    origin: Origin
    nothing_to_do: bool


def train_members(request: Request, group: Group, console: Console, finish: Finish) -> dict[str, Any]:
    if _is_cross_validation(request.recipe) and request.recipe.data.seeds > 1:
        raise UserError("--folds and --seeds do not go together.", "The folds are an ensemble already: keep one flag.")
    with splits.clustering_once(), _parent(request, group, console) as parent:
        console.plan(parent.prepared)
        console.notices([*request.notices, *parent.prepared.notices])
        if parent.nothing_to_do:
            console.say(f"{parent.folder.path} holds this run, finished. Nothing is trained again.")
        else:
            _train(request, parent, group, console, finish)
        if url := request.recipe.checkpoints.mirror:
            group.lead(partial(_push, parent.folder, Mirror(url)))
        result = group.lead(parent.folder.result)
    console.say(_summary(result, parent.prepared))
    return result


def _train(request: Request, parent: Parent, group: Group, console: Console, finish: Finish) -> None:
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


def _is_new(notice: Notice, parent: Parent) -> bool:
    return notice not in parent.prepared.notices


def _begin(parent: Parent) -> None:
    parent.folder.reopen(parent.origin)
    parent.folder.model.mkdir(exist_ok=True)  # so that no other run takes the folder for an abandoned one
    if url := parent.origin.recipe.checkpoints.mirror:
        Mirror(url).push_origin(parent.folder)


def _push(folder: RunFolder, mirror: Mirror) -> None:
    """The members have sent themselves."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.path) as name:
        others = shutil.ignore_patterns("fold-*", "seed-*", ".*")
        shutil.copytree(folder.path, name, dirs_exist_ok=True, ignore=others, copy_function=storage.link_or_copy)
        mirror.push_finished(RunFolder(Path(name)))


@contextmanager
def _parent(request: Request, group: Group, console: Console) -> Iterator[Parent]:
    """Unless there is nothing to do, the folder is locked for as long as this lasts."""
    if not request.recipe.data.train:
        raise UserError("There is no data to train on.", "Name a file: seqtune train data.csv --target y")
    for folder in [RunFolder(request.out)] if request.out else RunFolder.candidates(request.recipe.data.train[0]):
        try:
            earlier, finished = group.lead(partial(_look, request, folder))
            parent = _compare(request, folder, earlier, finished, group, console)
        except OtherRun:
            if request.out:
                raise
            continue
        with ExitStack() as lock:
            if not parent.nothing_to_do:
                group.lead(partial(_claim, request, folder, earlier, lock))
            yield parent
        return


def _look(request: Request, folder: RunFolder) -> tuple[Origin | None, bool]:
    """How the run here began, if it has got anywhere, and whether it is finished and whole."""
    if folder.empty:
        return None, False
    if not folder.started:
        fix = "Choose a new or empty folder with --out."
        raise OtherRun("this exists and is not a seqtune run.", fix, str(folder.path))
    kept = ("metrics.json", "model/*", "checkpoints/*", "*/model/*", "*/checkpoints/*")
    has_worth = any(any(folder.path.glob(pattern)) for pattern in kept)
    if request.out and not has_worth:
        return None, False
    origin = folder.origin()
    _refuse(folder, origin.differences(request.recipe))
    return (origin, folder.finished and not folder.damage()) if has_worth else (None, False)


def _compare(
    request: Request, folder: RunFolder, earlier: Origin | None, finished: bool, group: Group, console: Console
) -> Parent:
    def transformers_tokenizer(files: ModelFiles) -> Tokenizer:
        from seqtune.infer.saved import load_tokenizer

        return load_tokenizer(files, request.trust_remote_code)

    recipe = earlier.continued(request.recipe) if earlier else request.recipe
    resumed = folder.model if finished else None
    first = RunFolder(folder.path / next(iter(members_of(recipe))))
    split = group.lead(first.saved_split) if earlier else None
    with console.counting("Tokenizing", None) as advance:
        read = checks.read_data(recipe, request.in_memory, split)
        prepared = checks.prepare(read, transformers_tokenizer, request.trust_remote_code, resumed, advance)
    # Each fold finds in its own training rows which positions vary.
    left_open = {"model.positions": recipe.model.positions} if _is_cross_validation(recipe) else {}
    origin = Origin(Origin.given(request.recipe), prepared.recipe.replace(left_open), prepared.data.fingerprint(), None)
    if url := recipe.checkpoints.mirror:
        group.lead(partial(_refuse_other_mirror, url, request.recipe, origin.fingerprint))
    if earlier is None:
        return Parent(folder, prepared, origin, False)
    _refuse(folder, ["the data or its split has changed"] * (origin.fingerprint != earlier.fingerprint))
    steps = sum(defaults.round_lengths(earlier.recipe, [len(rows) for rows in prepared.sources]))
    if prepared.steps < steps:
        _refuse(folder, [*earlier.length_changes(prepared.recipe), "a run can be extended, but not shortened"])
    return Parent(folder, prepared, origin, finished and prepared.steps == steps)


def _claim(request: Request, folder: RunFolder, earlier: Origin | None, lock: ExitStack) -> None:
    lock.enter_context(folder.locked())
    if _look(request, folder)[0] != earlier:
        raise UserError("another seqtune has trained here in the meantime.", "Run the command again.", str(folder.path))


def _refuse_other_mirror(url: str, recipe: Recipe, fingerprint: str) -> None:
    if remote := Mirror(url).origin():
        differences = remote.differences(recipe) or ["the data has changed"] * (remote.fingerprint != fingerprint)
        if differences:
            raise UserError("\n  ".join(["it holds another run.", *differences]), "Change --mirror.", url)


def _refuse(folder: RunFolder, differences: list[str]) -> None:
    if differences:
        state = "a finished" if folder.finished else "an unfinished"
        problem = f"this holds {state} run with other data or settings, which is never overwritten."
        raise OtherRun("\n  ".join([problem, *differences]), "Choose another folder with --out.", str(folder.path))


def _summary(result: dict[str, Any], prepared: Prepared) -> str:
    """The usual one, with the members' scores in place of the step that was kept."""
    kind, metric = "folds" if "folds" in result else "seeds", str(prepared.recipe.training.metric)
    found, usual = result[kind], run_summary(result, prepared.files.has_own_code)
    told = f"Kept the best model of each of the {len(found['members'])} {kind}"
    for part in list(found["mean"])[-1:]:
        if (spread := found["spread"][part].get(metric)) is not None:
            told += f", whose {part} {metric} is {found['mean'][part][metric]:.3g} with a deviation of {spread:.2g}"
    return f"{usual[: usual.rindex('Kept the model from')]}{told}{usual[usual.rindex('. To predict:') :]}"
