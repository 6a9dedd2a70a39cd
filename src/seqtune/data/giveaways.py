"""Find the columns from which a target can be read off, such as the counts that it was computed from."""

from collections.abc import Collection, Mapping

import numpy as np

from seqtune.data.labels import cells
from seqtune.data.table import Table, cell_text

_SAMPLE_ROWS = 5000
_FEWEST_ROWS = 20
_MOST_COLUMNS = 500
_CORRELATION = 0.8
_EXPLAINED = 0.9  # the share of a target's variance, or of the errors made by always naming the largest class


def find_giveaways(table: Table, taken: Collection[str], labels: np.ndarray, are_classes: bool) -> list[str]:
    """`labels` are the encoded ones of the table's rows. Judged on rows from all over it."""
    found: set[str] = set()
    others = [(name, column) for name, column in zip(table.names, table.columns, strict=True) if name not in taken]
    for target in labels.T[:20]:
        known = np.flatnonzero(~np.isnan(target))
        rows = known[:: max(1, len(known) // _SAMPLE_ROWS)]
        if len(rows) >= _FEWEST_ROWS and np.ptp(target[rows]) > 0:
            sampled = {
                name: [cell_text(column[row]).strip() for row in rows] for name, column in others[:_MOST_COLUMNS]
            }
            found |= _giving_away(sampled, target[rows], are_classes)
    return sorted(found)


def _giving_away(columns: Mapping[str, list[str]], target: np.ndarray, are_classes: bool) -> set[str]:
    numbers = {name: values for name, column in columns.items() if (values := _numbers(column)) is not None}
    found = set()
    for name, column in columns.items():
        groups = np.unique(numbers.get(name, np.array(column, dtype=object)), return_inverse=True)[1]
        if are_classes:
            classes = np.unique(target, return_inverse=True)[1]
            gives = _names_the_class(groups, classes) or (name in numbers and _sorts_classes(groups, classes))
        else:
            gives = _bins_the_target(groups, target) or (name in numbers and _correlates(numbers[name], target))
        if gives:
            found.add(name)
    rest = {name: values for name, values in numbers.items() if name not in found}
    return found if are_classes else found | _in_pairs(rest, target)


def _numbers(column: list[str]) -> np.ndarray | None:
    values = np.array([cells.number(cell.replace(",", ".")) for cell in column], dtype=np.float64)
    known = ~np.isnan(values)
    if known.mean() < 0.9 or np.abs(values[known]).max() > 1e100:
        return None
    values[~known] = np.median(values[known])
    return values if np.ptp(values) > 0 else None


def _ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")


def _correlates(values: np.ndarray, target: np.ndarray) -> bool:
    pairs = ((values, target), (_ranks(values), _ranks(target)))
    return any(abs(np.corrcoef(first, second)[0, 1]) >= _CORRELATION for first, second in pairs)


def _bins_the_target(groups: np.ndarray, target: np.ndarray) -> bool:
    """Whether a few values stand for ranges of the target that do not overlap, as a cut-off makes them."""
    sizes = np.bincount(groups)
    if not 1 < len(sizes) <= len(groups) / 10 or len(groups) - sizes.max() < 5:
        return False
    lows, highs = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
    np.minimum.at(lows, groups, target)
    np.maximum.at(highs, groups, target)
    order = np.argsort(lows)
    return bool((highs[order][:-1] < lows[order][1:]).all())


def _names_the_class(groups: np.ndarray, classes: np.ndarray) -> bool:
    if groups.max() >= len(groups) / 5:  # so many values could name anything
        return False
    pairs, counts = np.unique(np.stack([groups, classes]), axis=1, return_counts=True)
    right = np.zeros(groups.max() + 1)
    np.maximum.at(right, pairs[0], counts)
    return _few_errors(len(classes) - right.sum(), classes)


def _sorts_classes(groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether neighbours in the column's order have the same class. Row numbers do so in any sorted file."""
    if (np.diff(groups) >= 0).all():
        return False
    shuffled = np.random.default_rng(0).permutation(len(groups))  # ties must not keep the file's order
    changes = np.count_nonzero(np.diff(classes[np.lexsort((shuffled, groups))]))
    return _few_errors(changes - classes.max(), classes)


def _few_errors(errors: float, classes: np.ndarray) -> bool:
    constant = len(classes) - np.bincount(classes).max()
    return bool(constant >= 5 and errors <= (1 - _EXPLAINED) * constant)


def _in_pairs(numbers: Mapping[str, np.ndarray], target: np.ndarray) -> set[str]:
    """Two columns whose difference or ratio is the target, or its logarithm."""
    if len(numbers) < 2:
        return set()
    found, names = set[str](), np.array(list(numbers), dtype=object)
    for columns in (list(numbers.values()), list(map(_logarithm, numbers.values()))):
        for goal in (target, _logarithm(target)):
            with np.errstate(all="ignore"):
                matrix = np.corrcoef([goal, *columns])
                own, shared = matrix[0, 1:], matrix[1:, 1:]
                explained = (own[:, None] ** 2 + own**2 - 2 * np.outer(own, own) * shared) / (1 - shared**2)
            found.update(names[((explained >= _EXPLAINED) & (shared**2 < 1 - 1e-9)).any(axis=1)])
    return found


def _logarithm(values: np.ndarray) -> np.ndarray:
    return values if values.min() < 0 else np.log(values + (values.min() == 0) * values[values > 0].min())
