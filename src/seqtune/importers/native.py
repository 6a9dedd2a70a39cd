"""seqtune's own recipes, so that every command that takes a record takes them too."""

from seqtune.importers.documents import Document
from seqtune.importers.ledger import Ledger, Setting
from seqtune.recipe import Recipe
from seqtune.recipe.schema import default_values, flatten

FORMAT = "seqtune"


def recognises(document: Document) -> bool:
    content = document.entries[0]
    keys = flatten(content).keys()
    return bool(keys & default_values().keys()) and all(
        str(key).partition(".")[0] in Recipe.model_fields for key in keys
    )


def read(document: Document) -> Ledger:
    ledger = Ledger(FORMAT, str(document.path), document.entries[0])
    values = Recipe.from_flat(flatten(document.entries[0]), str(document.path)).flat()
    ledger.settings = {key: Setting(value, "") for key, value in values.items()}
    ledger.mark("used", "A recipe key.", "*")
    return ledger
