"""Every setting of a run, and where its values come from."""

from seqtune.recipe.compose import compose, parse_assignments, read_recipe
from seqtune.recipe.data import Alphabet, DataSettings
from seqtune.recipe.flags import FLAGS
from seqtune.recipe.model import SCRATCH
from seqtune.recipe.schema import Recipe
from seqtune.recipe.training import RuntimeSettings, TrainingSettings

__all__ = [
    "FLAGS",
    "SCRATCH",
    "Alphabet",
    "DataSettings",
    "Recipe",
    "RuntimeSettings",
    "TrainingSettings",
    "compose",
    "parse_assignments",
    "read_recipe",
]
