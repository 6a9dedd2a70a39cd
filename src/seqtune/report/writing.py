"""Write a page: when a run or a search ends, or when asked."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqtune.data.corpus import Corpus
from seqtune.dataset import Dataset
from seqtune.errors import UserError, quote
from seqtune.notices import Notice
from seqtune.report import evidence, page
from seqtune.report.subject import EVIDENCE, TRIALS, read_subject, read_subjects
from seqtune.runs import RunFolder, storage
from seqtune.verdict.scoring import Predictions

PAGE = "report.html"
_OUR_MARK = b'<meta name="generator" content="seqtune">'


def save_run(
    folder: RunFolder, result: dict[str, Any], data: Dataset | Corpus, said: Callable[[], Mapping[str, Predictions]]
) -> list[Notice]:
    """Call it just before the run is finished with `result`. It never raises."""

    def save_evidence() -> None:
        for name in (EVIDENCE, PAGE):  # those of an earlier end
            (folder.path / name).unlink(missing_ok=True)
        content = evidence.gather(data, said(), str(folder.recipe().training.metric))
        storage.write_whole(folder.path / EVIDENCE, json.dumps(content, allow_nan=False) + "\n")

    def save_page() -> None:
        storage.write_whole(folder.path / PAGE, page.render([read_subject(folder.path, result)]))

    return [*_trying(save_evidence), *_trying(save_page)][:1]


def save_search(folder: Path, winner: RunFolder, summary: dict[str, Any]) -> list[Notice]:
    """The winner gets the trials too, so that its report keeps them wherever it is moved."""

    def save() -> None:
        for place in (folder, winner.path) if winner.started else (folder,):
            storage.write_whole(place / TRIALS, storage.as_json(summary))
            storage.write_whole(place / PAGE, page.render(read_subjects(place)))

    return _trying(save)


def _trying(work: Callable[[], None]) -> list[Notice]:
    try:
        work()
    except Exception as error:  # a page is never worth a trained model
        reason = quote(f"{type(error).__name__}: {error}", 200)
        return [Notice("report-failed", 1, f"The report is missing or incomplete ({reason}). The run is unharmed.")]
    return []


def write_report(paths: Sequence[Path], out: Path | None) -> tuple[Path, list[Notice]]:
    if not paths:
        raise UserError("There is nothing to report on.", "Name a run folder or a record: seqtune report runs/data")
    subjects = [subject for path in paths for subject in read_subjects(path)]
    if out is None:
        own = len(paths) == 1 and (paths[0] if (paths[0] / "search.json").is_file() else subjects[0].folder)
        out = own / PAGE if own else Path(PAGE if len(paths) == 1 else "comparison.html")
        if out.is_file() and (_OUR_MARK not in out.read_bytes() or (not own and RunFolder(out.parent).started)):
            raise UserError("this file exists, and is not this report.", "Name the page with --out.", str(out))
    elif out.is_dir():
        raise UserError("this is a folder.", "Give --out a file, such as report.html.", str(out))
    elif out.exists() and out.suffix.lower() not in (".html", ".htm") and (not out.is_file() or out.stat().st_size):
        raise UserError("this file exists, and is not a page.", "Give --out a name ending in .html.", str(out))
    text = page.render(subjects)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        storage.write_whole(out, text)
    except OSError as error:
        raise UserError(f"cannot write the report ({error.strerror}).", "Change --out.", str(out)) from None
    return out, [notice for subject in subjects for notice in subject.notices]
