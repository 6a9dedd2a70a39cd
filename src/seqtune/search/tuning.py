"""A whole search: run its trials, then score the winner."""

import os
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from seqtune import report
from seqtune.console import Console, run_summary
from seqtune.errors import TrainingError, UserError, plural
from seqtune.notices import Notice, as_json
from seqtune.runtime.group import is_launched
from seqtune.search import plan, space
from seqtune.search.asha import Trial
from seqtune.search.devices import work_on_all
from seqtune.search.study import Study
from seqtune.search.trials import POLL_SECONDS, describe, tried
from seqtune.training.request import Request
from seqtune.training.start import carry_out


def tune(request: Request, fixed: Collection[str]) -> dict[str, Any]:
    if is_launched():
        raise UserError("tune starts its own processes.", "Run it without torchrun, once on each host.")
    console, prepared = Console(request.quiet), plan.prepare(request)
    planned, notices = plan.plan_for(request, prepared, fixed)
    study = Study(search := plan.open_search(request, planned))
    rungs = ", ".join(f"{share:.0%}" for share in search.plan.shares[:-1])
    how = [plural(search.plan.trials, "trial"), search.settings.sampler, rungs and f"judged at {rungs} of their steps"]
    console.plan(prepared)
    console.fields({"Search": ", ".join(filter(None, how)), "Varies": ", ".join(search.space)})
    console.notices([*request.notices, *prepared.notices, *notices])
    has_own_code = prepared.files.has_own_code
    del prepared  # each trial reads the data for itself
    with study.beating():
        work_on_all(study)
        with search.lock("choice"):
            trials = _close(study)
            winner = _winner(study, trials)
            console.say(f"\nTrial {winner.number} wins: {describe(winner)}", "bold")
            result, found = _score(study, winner, console), _outcome_notices(study, trials, winner)
            summary = _summary(study, trials, winner)
            found += report.save_search(search.folder, search.run_folder(winner.number), summary)
    console.say(run_summary(result, has_own_code))
    console.notices(found)
    counts = ", ".join(f"{n:,} {state}" for state, n in Counter(trial.state for trial in trials).items())
    steps = f"{summary['search']['steps']:,} steps of {summary['search']['planned_steps']:,}"
    console.fields({"Trials": f"{counts}; {steps}", "Report": str(search.folder / report.PAGE)})
    return result | summary | {"warnings": [*result["warnings"], *as_json([*notices, *found])]}


def _close(study: Study) -> list[Trial]:
    """Those that are still paused have lost."""
    trials = study.trials()
    for trial in trials:
        if trial.state == "open":
            trial.state = "pruned"
            if trial.home == study.home:
                study.save(trial)
    return trials


def _winner(study: Study, trials: list[Trial]) -> Trial:
    if complete := [trial for trial in trials if trial.state == "complete"]:
        return max(complete, key=lambda trial: trial.merit(study.search.sign))
    reasons = [f"Trial {trial.number}: {trial.error}" for trial in trials if trial.error][:3]
    raise TrainingError("\n  ".join(["No trial came to its end.", *reasons]) + "\nChange search.space, and --out.")


def _score(study: Study, winner: Trial, console: Console) -> dict[str, Any]:
    """The one look at the test rows. It is taken by the host that has the winner's folder."""
    search, name = study.search, f"result {winner.number}"
    if winner.home == study.home:
        console.say("Scoring it on the held-out rows.")
        result = carry_out(replace(search.request_for(winner), quiet=True, started=time.time()))
        if not study.note(name):
            study.set_note(name, result)
        with suppress(OSError):  # some file systems have no links
            (link := search.folder / "best").unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(result["run"], search.folder), target_is_directory=True)
        return result
    while not (result := study.note(name)):
        if study.silent(winner.home):
            raise TrainingError("The winner is on a host that has stopped answering.\nRun the command there again.")
        time.sleep(POLL_SECONDS)
    return result


def _outcome_notices(study: Study, trials: list[Trial], winner: Trial) -> list[Notice]:
    notices = []
    if failed := [trial for trial in trials if trial.state == "failed"]:
        message = f"{plural(len(failed), 'trial')} failed. Trial {failed[0].number}: {failed[0].error}"
        notices.append(Notice("trial-failed", len(failed), message))
    if earlier := [trial for trial in trials if trial is not winner and study.note(f"result {trial.number}")]:
        message = (
            f"Trial {earlier[0].number} won before more trials were added, so the test rows were scored for it too."
        )
        notices.append(Notice("test-scored-again", len(earlier), message))
    if winner.home != study.home:
        notices.append(Notice("winner-elsewhere", 1, "The winner's folder is on the host that trained it."))
    return notices


def _summary(study: Study, trials: list[Trial], winner: Trial) -> dict[str, Any]:
    search = study.search
    entries = [
        {
            "number": trial.number,
            "params": trial.params or {},
            "score": trial.scores[-1] if trial.scores and trial.state != "failed" else None,
            "state": trial.state,
            "rung_scores": trial.scores,
            "steps": trial.steps,
            "planned_steps": trial.planned_steps,
            "run": str(search.run_folder(trial.number).path) if trial.home == study.home else None,
            "error": trial.error,
        }
        for trial in trials
    ]
    facts = {
        "folder": str(search.folder),
        "metric": search.plan.metric,
        "sampler": search.settings.sampler,
        "rungs": search.plan.shares,
        "space": search.plan.space,
        "winner": winner.number,
        "steps": sum(trial.steps for trial in trials),
        "planned_steps": sum(trial.planned_steps for trial in trials),
        "importance": space.importance(search.space, [tried(study, trial) for trial in trials]),
    }
    return {"trials": entries, "search": facts}
