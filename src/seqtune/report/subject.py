"""All that is known of one run or record."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqtune import diagnosis
from seqtune.errors import UserError
from seqtune.hub import read_json
from seqtune.importers import History
from seqtune.notices import Notice
from seqtune.report import evidence
from seqtune.runs import RunFolder

EVIDENCE, TRIALS = "report.json", "trials.json"


@dataclass(frozen=True)
class Subject:
    name: str
    history: History
    notices: list[Notice]  # what could not be read
    folder: Path | None = None  # the rest are only for runs of ours
    result: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    trials: dict[str, Any] = field(default_factory=dict)

    @property
    def split(self) -> str | None:
        """The one that the verdict rests on."""
        return next((name for name in ("test", "valid") if self.result.get("metrics", {}).get(name)), None)

    @property
    def metric(self) -> str | None:
        return self.evidence.get("metric") or self.history.settings.training.metric

    @property
    def has_members(self) -> bool:
        return "folds" in self.result or "seeds" in self.result

    def warnings(self) -> list[Notice]:
        given = [Notice(each["code"], each["count"], each["message"]) for each in self.result.get("warnings", [])]
        return list(dict.fromkeys([*diagnosis.diagnose(self.history), *given, *self.notices]))

    def members(self) -> list["Subject"]:
        """The runs inside a cross-validation or an ensemble."""
        entries = (self.result.get("folds") or self.result.get("seeds") or {}).get("members", [])
        folders = [self.folder / Path(each["name"]).name for each in entries] if self.folder else []
        return [read_subject(folder) for folder in folders if RunFolder(folder).started]


def read_subject(path: Path, result: dict[str, Any] | None = None) -> Subject:
    """`result` is that of a run that is about to finish."""
    history, notices = diagnosis.read_history(path)
    source = Path(history.source)
    subject = Subject(source.resolve().name, history, notices)
    if history.format != "seqtune" or not RunFolder(source).started:
        return subject

    def read(name: str, *keys: str) -> dict[str, Any]:
        try:
            content = read_json(source / name) if (source / name).exists() else None
        except UserError:
            content = {}
        if content is not None and not content.keys() >= set(keys):
            notices.append(Notice("cut-off", 1, f"{name} is damaged, so the report lacks what it held."))
            return {}
        return content or {}

    if result:
        history.state = "stopped-early" if result["steps"] < result.get("planned_steps", 0) else "finished"
        history.timings.total = result["seconds"]["total"]
    result = result or read("metrics.json", "metrics")
    subject = replace(subject, folder=source, result=result, origin=read("run.json", "versions"))
    if not result:  # a run that is being extended still has the files of its last end
        return subject
    gathered = read(EVIDENCE, "format_version", "data")
    if gathered and gathered["format_version"] != evidence.FORMAT_VERSION:
        raise UserError("a newer seqtune wrote this run.", "Upgrade seqtune.", str(source))
    return replace(subject, evidence=gathered, trials=read(TRIALS, "trials", "search"))


def read_subjects(path: Path) -> list[Subject]:
    """A search stands for its winner, or until it has one, for all its trials."""
    if not (path / "search.json").is_file() or RunFolder(path).started:
        return [read_subject(path)]
    trials = [each for each in sorted(path.glob("trials/*")) if RunFolder(each).started]
    winner = read_json(path / TRIALS).get("search", {}).get("winner") if (path / TRIALS).exists() else None
    if won := [each for each in trials if each.name.lstrip("0") == str(winner)]:
        return [replace(read_subject(won[0]), name=path.resolve().name, trials=read_json(path / TRIALS))]
    if not trials:
        raise UserError("this search has no trial yet.", "Try again when one has begun.", str(path))
    return [read_subject(each) for each in trials]
