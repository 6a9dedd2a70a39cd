"""Carry out a request: in this process, or in several that it starts."""

from typing import Any

from seqtune.console import Console, run_summary
from seqtune.runtime.group import is_launched, joined
from seqtune.training.opening import opened
from seqtune.training.request import Request


def carry_out(request: Request) -> dict[str, Any]:
    """Returns the run's result, in every process."""
    runtime = request.recipe.runtime
    if runtime.devices > 1 and not is_launched():
        from seqtune.training.launch import launch

        return launch(request)
    with joined(runtime.device, runtime.timeout) as group:
        console = Console(request.quiet or not group.leads)
        with opened(request, group, console) as run:
            console.plan(run.prepared)
            console.notices([*request.notices, *run.prepared.notices, *run.past.notices])
            if run.nothing_to_do:
                console.say(f"{run.folder.path} holds this run, finished. Nothing is trained again.")
                if run.mirror:
                    run.mirror.push_origin(run.folder)
                    run.mirror.push_finished(run.folder)
            else:
                from seqtune.training.run import Training  # torch takes seconds to import

                Training(request, run, group, console).execute()
            if request.pause_at is not None:
                return {"run": str(run.folder.path), "planned_steps": run.prepared.steps}
            result = group.lead(run.folder.result)
        console.say(run_summary(result, run.prepared.files.has_own_code))
        return result
