"""Carry out a request: in this process, or in several that it starts."""

from typing import Any

from seqtune.console import Console, run_summary
from seqtune.errors import UserError
from seqtune.runtime.group import Group, is_launched, joined
from seqtune.training.members import has_members, train_members
from seqtune.training.opening import Opened, opened
from seqtune.training.request import Request


def carry_out(request: Request) -> dict[str, Any]:
    """Returns the run's result, in every process."""
    runtime = request.recipe.runtime
    if request.pause_at is not None and has_members(request.recipe):
        raise UserError("A search does not go with --folds or --seeds.", "Search first, then train its recipe so.")
    if runtime.devices > 1 and not is_launched():
        from seqtune.training.launch import launch

        return launch(request)
    with joined(runtime.device, runtime.timeout) as group:
        console = Console(request.quiet or not group.leads)
        if has_members(request.recipe):
            return train_members(request, group, console, _finish)
        with opened(request, group, console) as run:
            console.plan(run.prepared)
            console.notices([*request.notices, *run.prepared.notices, *run.past.notices])
            _finish(request, run, group, console)
            if request.pause_at is not None:
                return {"run": str(run.folder.path), "planned_steps": run.prepared.steps}
            result = group.lead(run.folder.result)
        console.say(run_summary(result, run.prepared.files.has_own_code))
        return result


def _finish(request: Request, run: Opened, group: Group, console: Console) -> int:
    """Returns the number of any signal that came too late to stop the run."""
    if run.nothing_to_do:
        console.say(f"{run.folder.path} holds this run, finished. Nothing is trained again.")
        if run.mirror:
            run.mirror.push_finished(run.folder)
        return 0
    from seqtune.training.run import Training  # torch takes seconds to import

    training = Training(request, run, group, console)
    training.execute()
    return training.stop.number
