"""The part of a row that tells it from others: no adapters, primers, scaffolds or prompts, and in text no styling."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqtune.data import alphabets
from seqtune.splits.letters import all_of_next, as_matrix, consensus

_SAMPLE_ROWS = 2000
_WIDTH = 600  # how far from an end constant stretches are looked for
_SHORTEST_STRETCH = 8
_FEWEST_ROWS, _SMALLEST_SHARE = 12, 0.01  # that must carry a stretch
_CONSTANT, _VARIABLE = 0.85, 0.6  # shares of the rows that have a column's commonest letter
_NOT_WORDS = re.compile(r"[\W_]+")


@dataclass(frozen=True)
class _Template:
    """Stretches that many rows have at the same distance from their start, or from their end."""

    from_end: bool
    columns: np.ndarray
    codes: np.ndarray

    def removed_from(self, rows: list[str]) -> list[str]:
        width = int(self.columns[-1]) + 1
        edges = np.flatnonzero(np.diff(np.isin(np.arange(width + 1), self.columns), prepend=True)).tolist()
        kept = [slice(start, end) for start, end in zip(edges[::2], [*edges[1::2], None], strict=True)]
        step = -1 if self.from_end else 1
        facing = [row[::step] for row in rows]
        carries = (as_matrix(facing, width)[:, self.columns] == self.codes).mean(axis=1) >= 0.8
        rows = rows.copy()
        for row in np.flatnonzero(carries).tolist():
            rows[row] = "".join([facing[row][part] for part in kept])[::step] or rows[row]
        return rows


class Cores:
    """Learns the constant stretches of some rows, and takes them out of any."""

    def __init__(self, sequences: Sequence[str], alphabet: str) -> None:
        self._is_text = alphabet == "text"
        self._fewest_variable = 6 if alphabet == "protein" else 10
        self.templates: list[_Template] = []
        sample = list(dict.fromkeys(self.of(sequences[:: max(1, len(sequences) // _SAMPLE_ROWS)])))
        fewest = max(_FEWEST_ROWS, _SMALLEST_SHARE * len(sample))
        size = 10 if alphabets.is_nucleic(alphabet) else _SHORTEST_STRETCH
        for step in (1, -1):
            # All rows first; then, for a pool of libraries, the rows of each common beginning.
            beginnings = Counter(row[::step][:size] for row in sample)
            for beginning in ["", *(each for each, count in beginnings.most_common() if count >= fewest)]:
                rows = [row[::step] for row in sample if row[::step].startswith(beginning)]
                if len(rows) >= fewest and (template := self._template(rows, step == -1)):
                    self.templates.append(template)
                    sample = template.removed_from(sample)

    def of(self, sequences: Sequence[str]) -> list[str]:
        rows = list(sequences)
        if self._is_text:
            rows = [_NOT_WORDS.sub(" ", row.casefold()).strip() or row for row in rows]
        for template in self.templates:
            rows = template.removed_from(rows)
        return rows

    def _template(self, rows: list[str], from_end: bool) -> _Template | None:
        codes, shares = consensus(as_matrix(rows, min(_WIDTH, max(1, *map(len, rows)))))
        starts = np.flatnonzero(all_of_next((shares >= _CONSTANT) & (codes != 0), _SHORTEST_STRETCH))
        columns = np.unique(starts[:, None] + np.arange(_SHORTEST_STRETCH))
        # A family is alike all along. A library has an insert, in which most columns vary.
        variable = np.count_nonzero((shares < _VARIABLE) & (codes != 0))
        if not len(columns) or variable < max(self._fewest_variable, (np.count_nonzero(codes) - len(columns)) / 2):
            return None
        return _Template(from_end, columns, codes[columns])
