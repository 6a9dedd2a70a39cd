"""Find a record, tell its format, and gather what its importer made of it."""

import math
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from seqtune.errors import UserError, listing, plural
from seqtune.importers import determined, lm_experiments, native, simpletransformers, t5maru, trainer_state, writing
from seqtune.importers.documents import Document, read_document
from seqtune.importers.history import History, Schedule
from seqtune.importers.ledger import Entry, Ledger, Setting
from seqtune.notices import Notice
from seqtune.recipe import Recipe, read_recipe
from seqtune.recipe.compose import located


class Importer(Protocol):
    FORMAT: str

    def recognises(self, document: Document) -> bool: ...
    def read(self, document: Document) -> Ledger: ...


# In the order in which a folder is searched.
_IMPORTERS: dict[Importer, tuple[str, ...]] = {
    native: ("recipe.yaml",),
    trainer_state: ("trainer_state.json",),
    simpletransformers: ("model_args.json",),
    determined: ("load_data.json", "metadata.json"),
    t5maru: ("t5marulog.jsonl",),
    lm_experiments: ("config.json",),
}
_FORMATS = "These formats are read:\n" + "\n".join(
    f"  {importer.FORMAT}: {', '.join(names)}{', or an experiment config' * (importer is determined)}"
    for importer, names in _IMPORTERS.items()
)
_SUMMARY = {
    "task": "task",
    "lr": "training.lr",
    "batch_size": "training.batch_size",
    "steps": "training.steps",
    "epochs": "training.epochs",
    "max_length": "data.max_length",
}


@dataclass(frozen=True)
class Record:
    path: Path
    history: History
    settings: dict[str, Setting]
    keys: dict[str, Entry]
    summary: dict[str, Any]
    notices: list[Notice]  # where the recipe falls short of the record, or departs from it

    @property
    def recipe(self) -> Recipe:
        return self.history.settings

    def to_yaml(self) -> str:
        heading = [f"Imported from {self.path.name} ({self.history.format}).", *(n.message for n in self.notices)]
        return writing.commented_yaml(self.recipe, self.settings, heading)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": self.history.format,
            "recipe": writing.short_form(self.recipe, self.settings),
            "summary": self.summary,
            "keys": {key: asdict(entry) for key, entry in self.keys.items()},
        }


def read_record(path: str | Path) -> Record:
    """`path` is a record, or a folder that holds one."""
    document, importer = _find(Path(path))
    if importer is not None:
        return _gather(document, importer.read(document))
    if document.damage:
        raise UserError(document.damage, f"Correct the file, or copy it again. {_FORMATS}", str(document.path))
    if document.entries and "determined_version" in document.entries[0]:
        fix = "Import the load_data.json that lies beside it, or the experiment's YAML config."
        raise UserError("from version 0.17.7, Determined's metadata.json holds no config.", fix, str(path))
    problem = "this folder holds no run record." if Path(path).is_dir() else "this is not a run record."
    raise UserError(
        "the file is cut off too early to tell its format." if document.cut_off else problem, _FORMATS, str(path)
    )


def load_recipe(path: str | Path) -> tuple[Recipe, list[Notice]]:
    """A recipe, or the one that a foreign record describes, with what is worth saying before it trains."""
    document, importer = _find(Path(path))
    is_yaml = document.path.suffix.lower() in (".yaml", ".yml")
    if importer is native or (importer is None and is_yaml):
        return read_recipe(document.path), []
    if importer is None and document.entries and document.entries[0].keys() & Recipe.model_fields.keys():
        return read_recipe(document.path), []  # for its advice on the misspelt key
    record = read_record(path) if importer is None else _gather(document, importer.read(document))
    return record.recipe, record.notices


def _find(path: Path) -> tuple[Document, Importer | None]:
    if not _is_folder(path):
        document = read_document(path)
        return document, _importer_of(document)
    numbered = [each for each in path.glob("checkpoint-*") if re.match(r"checkpoint-\d+", each.name)]
    latest_first = sorted(numbered, key=lambda each: -int(re.findall(r"\d+", each.name)[0]))
    for folder in (path, *latest_first):
        for file in (folder / name for names in _IMPORTERS.values() for name in names):
            if file.is_file() and (importer := _importer_of(document := read_document(file))):
                return document, importer
    return Document(path, []), None


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # too long for a path, which reading it will say
        return False


def _importer_of(document: Document) -> Importer | None:
    return next((each for each in _IMPORTERS if document.entries and each.recognises(document)), None)


def _gather(document: Document, ledger: Ledger) -> Record:
    history, keys, notices = ledger.history, ledger.entries(), list(ledger.notices)
    values = {key: setting.value for key, setting in ledger.settings.items()}
    history.settings = recipe = located(Recipe.from_flat(values, history.source), document.path.parent)
    history.planned_steps = history.planned_steps or recipe.training.steps
    stated = {key: setting.value for key, setting in ledger.settings.items() if not setting.assumed}
    history.stated = frozenset(stated)
    if history.schedule is None and history.format != trainer_state.FORMAT:  # whose schedule is fitted or unknown
        history.schedule = stated_schedule(recipe, history.planned_steps)
        in_doubt = {"schedule.kind", "training.lr"} & (values.keys() - stated.keys())
        if in_doubt or (document.cut_off and history.steps is None):
            history.schedule = replace(
                history.schedule, note="a guess: the record does not give all of it", guessed=True
            )
    if reused := sorted({*recipe.data.valid} & {*recipe.data.test}):
        message = (
            f"The test file {listing(Path(name).name for name in reused)} is also the validation file, so it picks the "
            "best checkpoint and the test score is optimistic. Validate on other rows, with --valid."
        )
        history.findings.insert(0, Notice("test-used-for-validation", len(reused), message))
    if unsupported := [key for key, entry in keys.items() if entry.status == "unsupported"]:
        message = f"The recipe leaves out {plural(len(unsupported), 'key')} that seqtune cannot follow: "
        notices.append(Notice("unsupported-keys", len(unsupported), f"{message}{listing(unsupported)}."))
    if document.cut_off:
        message = "The record is cut off. Only what is whole was read, and the rest is left to defaults."
        notices.insert(0, Notice("cut-off", 1, message))
    summary = {name: ledger.summary.get(name) or stated.get(key) for name, key in _SUMMARY.items()}
    return Record(document.path, history, ledger.settings, keys, summary, notices)


def stated_schedule(recipe: Recipe, planned_steps: int | None) -> Schedule:
    settings, training = recipe.schedule, recipe.training
    length = settings.steps or planned_steps
    if length and not settings.steps and training.reset_each_round:
        length = training.round_steps or math.ceil(length / training.rounds)
    warmup = settings.warmup_steps
    if warmup is None and (length or not settings.warmup_ratio):
        warmup = min(math.ceil(settings.warmup_ratio * (length or 0)), (length or 1) - 1)
    note = f"the warm-up is {settings.warmup_ratio:g} of the run" if warmup is None else ""
    return Schedule(settings.kind, training.lr, warmup, length, note)
