"""Settings for experiment trackers."""

from pydantic import field_validator

from seqtune.recipe.section import Names, Section, key

TRACKERS = ("tensorboard", "mlflow", "wandb")


class TrackingSettings(Section):
    to: Names = key((), "The trackers that get the run's curves: any of `tensorboard`, `mlflow` and `wandb`.")
    project: str = key("seqtune", "MLflow's experiment, and the project in Weights & Biases.")
    name: str | None = key(None, "The run's name there. Default: its folder's.")

    @field_validator("to")
    @classmethod
    def _known_trackers(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if set(value) - set(TRACKERS):
            raise ValueError(f"the trackers are {', '.join(TRACKERS)}")
        return tuple(dict.fromkeys(value))
