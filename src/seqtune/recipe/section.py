"""What all sections of a recipe share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]


def _as_names(value: Any) -> Any:
    """One name stands for a list of one. Column numbers and paths become text."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(str(item) if isinstance(item, int | Path) else item for item in values)


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def key(default: Any, description: str) -> Any:
    """A recipe key. Its description is what editors and the reference page show."""
    return Field(default, description=description)
