"""TensorBoard, MLflow and Weights & Biases, behind one small interface."""

import re
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

Ending = Literal["finished", "failed", "stopped"]


@dataclass(frozen=True)
class Tracked:
    """A run, as a tracker is told of it."""

    folder: Path
    project: str
    name: str
    settings: Mapping[str, Any]
    first_step: int  # what the tracker holds from here on is about to be done again


class Tracker(Protocol):
    id: str  # by which a resumed run finds its place again
    wants_history: bool  # whether to send it what was logged before this start

    def __init__(self, run: Tracked, known_as: str | None) -> None: ...
    def log(self, step: int, values: Mapping[str, float]) -> None: ...
    def close(self, ending: Ending) -> None: ...


class TensorBoard:
    def __init__(self, run: Tracked, known_as: str | None) -> None:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self.id, self._events = "tensorboard", event_pb2
        self.wants_history = not (run.folder / self.id).exists()
        self._writer = EventFileWriter(str(run.folder / self.id), flush_secs=10)
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # makes readers drop the steps from here on
        self._writer.add_event(event_pb2.Event(wall_time=time.time(), step=run.first_step, session_log=start))

    def log(self, step: int, values: Mapping[str, float]) -> None:
        event = self._events.Event(wall_time=time.time(), step=step)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._writer.add_event(event)

    def close(self, ending: Ending) -> None:
        self._writer.close()


class MLflow:
    """Through a client of its own, so that a run which the user has open is left alone."""

    wants_history = True

    def __init__(self, run: Tracked, known_as: str | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param
        from mlflow.exceptions import MlflowException

        self._client = client = MlflowClient()
        try:
            found = client.get_run(known_as) if known_as else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            found = None
        if found is None or found.info.lifecycle_stage != "active":
            try:
                experiment = client.create_experiment(run.project)
            except MlflowException:
                if not (existing := client.get_experiment_by_name(run.project)):
                    raise
                experiment = existing.experiment_id
            found = client.create_run(experiment, run_name=run.name)
        self.id = found.info.run_id
        client.update_run(self.id, status="RUNNING")
        # MLflow can neither change a parameter nor take back a value.
        new = [Param(key, str(value)[:500]) for key, value in run.settings.items() if key not in found.data.params]
        client.log_batch(self.id, params=new)
        self._held = {(name, m.step) for name in found.data.metrics for m in client.get_metric_history(self.id, name)}

    def log(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        allowed = {re.sub(r"[^\w\- /]|(?<=/)/|/$", "_", name)[:250]: value for name, value in values.items()}
        now = int(1000 * time.time())
        if new := [Metric(name, value, now, step) for name, value in allowed.items() if (name, step) not in self._held]:
            self._client.log_batch(self.id, metrics=new)

    def close(self, ending: Ending) -> None:
        # set_terminated would print a link on standard output.
        status = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}[ending]
        self._client.update_run(self.id, status=status)


class WeightsAndBiases:
    def __init__(self, run: Tracked, known_as: str | None) -> None:
        import wandb

        self.id, self.wants_history = known_as or uuid.uuid4().hex[:12], known_as is None
        self._run = wandb.init(
            id=self.id,
            project=run.project,
            name=run.name,
            dir=run.folder,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True),
        )
        self._run.config.update(dict(run.settings), allow_val_change=True)
        # Its own step may never go back, and a resumed run's does.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self, ending: Ending) -> None:
        self._run.finish(exit_code=int(ending == "failed"))


# By the name of the extra, which is also that of the module.
TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WeightsAndBiases}
