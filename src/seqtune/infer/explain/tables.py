"""From a table of inputs to a row for each of their letters or words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqtune.data import alphabets
from seqtune.data.columns import input_names
from seqtune.data.labels.base import as_cells
from seqtune.data.table import Table
from seqtune.data.writers import Columns
from seqtune.errors import UserError, plural, quote
from seqtune.infer import letters
from seqtune.infer.explain import gradient, mutagenesis
from seqtune.infer.figures import Explained
from seqtune.infer.predictor import Predictor
from seqtune.infer.readout import TASKS, Readout
from seqtune.notices import Notice

METHODS = ("mutagenesis", "gradient")
_LETTERS_AT_ONCE = 2**17


class Explainer:
    def __init__(
        self, predictor: Predictor, method: str, target: str | None, steps: int | None, draw: int, notices: list[Notice]
    ) -> None:
        """The first `draw` rows are kept in `drawn`, for a figure."""
        if method not in METHODS:
            raise UserError(f"--method is {quote(method)}.", f"Use {' or '.join(METHODS)}.")
        if steps is not None and (steps < 1 or method != "gradient"):
            raise UserError(f"--steps is {steps}.", "It goes with --method gradient, and is 1 or more.")
        if (task := predictor.trained.task) not in TASKS:
            fix = "Use a regression, classification or multilabel run. For a language model, use variants."
            raise UserError(f"A {task} model gives no one number to explain.", fix)
        self.readout, self.drawn = Readout(predictor, target, notices), list[Explained]()
        self._method, self._steps, self._draw, self._notices = method, steps or gradient.STEPS, draw, notices
        self._alphabet = letters.alphabet_of(predictor)

    def explain(self, table: Table, inputs: list[str], ids: list[str]) -> Iterator[Columns]:
        predictor, card = self.readout.predictor, self.readout.card
        names = input_names(table, inputs, card.inputs, card.targets, self._notices)
        cleaned, written = predictor.clean(table, names, self._notices), [table.text(name) for name in names]
        filled = np.flatnonzero(predictor.filled(table, cleaned, self._notices))
        if not len(filled):
            yield self._no_rows(len(names))
            return
        values = self.readout.values([[column[row] for row in filled] for column in cleaned], self._notices)
        for run in letters.runs([sum(len(column[row]) for column in cleaned) for row in filled], _LETTERS_AT_ONCE):
            rows, before, found = filled[run], values[run], self._no_rows(len(names))
            effects, changes = self._effects([[column[row] for row in rows] for column in cleaned], before)
            for place, (row, column) in enumerate(zip(rows, self.readout.columns(before), strict=True)):
                for which, name in enumerate(names):
                    as_rna = alphabets.is_nucleic(self._alphabet) and "U" in written[which][row].upper()
                    spelled = str.maketrans("T", "U" if as_rna else "T")
                    units, own = (
                        letters.units(cleaned[which][row].translate(spelled), self._alphabet),
                        effects[which][place],
                    )
                    same = {"id": ids[row], "input": table.find(name), "target": self.readout.names[column]}
                    for key in same.keys() & found.keys():
                        found[key] += [same[key]] * len(units)
                    found["position"] += range(1, len(units) + 1)
                    found["letter"] += units
                    found["effect"] += [None if np.isnan(effect) else effect for effect in as_cells(own)]
                    if self._draw:
                        title = f"{ids[row][:80]}{f', {name}' * (len(names) > 1)}: {self.readout.describe(column)}"
                        choices = "" if self._alphabet == "text" else letters.substitutes(self._alphabet)
                        grid = None if changes is None else np.nan_to_num(changes[which][place])
                        if grid is not None:
                            grid[np.isnan(own)] = np.nan
                        title += f" is {before[place, column]:.3g}"
                        self.drawn.append(Explained(title, units, own, choices.translate(spelled), grid))
                self._draw = max(0, self._draw - 1)
            if empty := found["effect"].count(None):
                message = f"The effect is left empty at {plural(empty, 'position')}: {self.readout.why_unread}."
                self._notices.append(Notice("not-scored", empty, message))
            yield found

    def _no_rows(self, inputs: int) -> dict[str, list[Any]]:
        more = ["input"] * (inputs > 1) + ["target"] * (self.readout.column is None)
        return {name: [] for name in ("id", "position", "letter", "effect", *more)}

    def _effects(
        self, inputs: list[list[str]], before: np.ndarray
    ) -> tuple[list[list[np.ndarray]], list[list[np.ndarray]] | None]:
        if self._method == "gradient":
            return gradient.effects(self.readout, inputs, before, self._steps), None
        changes = mutagenesis.substitutions(self.readout, inputs, before, self._units_read(inputs))
        return [[0.0 - _mean_change(grid) for grid in rows] for rows in changes], changes

    def _units_read(self, inputs: list[list[str]]) -> list[list[np.ndarray]]:
        read = self.readout.letters_read(inputs)
        if self._alphabet != "text":
            return read
        return [
            [own[[start for start, _ in letters.word_spans(text)]] for text, own in zip(texts, rows, strict=True)]
            for texts, rows in zip(inputs, read, strict=True)
        ]


def _mean_change(grid: np.ndarray) -> np.ndarray:
    """NaN for a unit that was never changed, of which `nanmean` would warn."""
    tried = np.isfinite(grid).sum(axis=1)
    return np.where(tried, np.nansum(grid, axis=1) / np.maximum(1, tried), np.nan)
