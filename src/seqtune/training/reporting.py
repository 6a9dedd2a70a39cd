"""Give a run its report, and only then finish it."""

from collections.abc import Callable, Mapping
from typing import Any

from seqtune import report, splits
from seqtune.checks import Prepared
from seqtune.console import Console
from seqtune.data.corpus import Corpus
from seqtune.dataset import Dataset
from seqtune.hub import find_model
from seqtune.infer.saved import read_card
from seqtune.notices import as_json
from seqtune.runs import RunFolder
from seqtune.tasks import Evaluation
from seqtune.verdict.scoring import Predictions, truth_of


def finish(
    folder: RunFolder,
    result: dict[str, Any],
    data: Dataset | Corpus,
    said: Callable[[], Mapping[str, Predictions]],
    console: Console,
) -> None:
    """`said` gives the final predictions for each held-out split."""
    notices = report.save_run(folder, result, data, said)
    console.notices(notices)
    if not notices:
        console.fields({"Report": str(folder.path / report.PAGE)})
    folder.finish(result | {"warnings": [*result["warnings"], *as_json(notices)]})


def predictions(prepared: Prepared, folder: RunFolder, evaluations: Mapping[str, Evaluation]) -> dict[str, Predictions]:
    if (dataset := prepared.dataset) is None:
        return {}
    card, truth = read_card(find_model(str(folder.model))), truth_of(dataset)
    task, calibration = str(prepared.recipe.task), card.calibration if card else None
    rows = {name: dataset.rows(splits.NAMES.index(name)) for name in evaluations}
    return {
        name: Predictions.of(task, dataset.label_map, truth[rows[name]], each.outputs, calibration)
        for name, each in evaluations.items()
    }
