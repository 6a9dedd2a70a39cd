"""Count what crosses from training into the held-out rows."""

from functools import cached_property

import numpy as np

from seqtune.errors import plural
from seqtune.notices import Notice
from seqtune.splits.relations import Relations
from seqtune.splits.shares import TEST, TRAIN, UNLABELLED, VALID
from seqtune.splits.split import Split

_SHARE_THAT_CHOOSES = 0.05  # of the test rows


class Search:
    """Looks for each held-out row among the training rows, once, and only when asked."""

    def __init__(self, relations: Relations, parts: np.ndarray) -> None:
        self._relations, self._parts = relations, parts

    def identities(self) -> np.ndarray:
        return self._found[0]

    @property
    def related(self) -> np.ndarray:
        return self._found[1]

    def finds_one_family(self) -> bool:
        """Whether nearly every held-out row has a relative because most rows are related to each other."""
        held_out = np.flatnonzero(self._parts > TRAIN)
        if len(held_out) < 20 or self.related[held_out].mean() < 0.9:
            return False
        sizes = np.sort(np.unique(self._relations.clusters(held_out), return_counts=True)[1])
        return bool(sizes[-2:].sum() >= 0.9 * len(held_out))

    @cached_property
    def _found(self) -> tuple[np.ndarray, np.ndarray]:
        training, held_out = np.flatnonzero(self._parts == TRAIN), np.flatnonzero(self._parts > TRAIN)
        identity, related = np.full(len(self._parts), np.nan), np.zeros(len(self._parts), bool)
        if len(held_out):
            identity[held_out], related[held_out] = self._relations.nearest(training, held_out)
        return identity, related


def audit(assignment: Split, labels: np.ndarray) -> list[Notice]:
    """Count held-out rows that training or validation has seen, and copies whose labels disagree."""
    return crossings(assignment) + _conflicts(assignment, labels)


def crossings(assignment: Split) -> list[Notice]:
    parts, copies, exact, notices = assignment.parts, assignment.copies, assignment.exact_leaked, []
    kinds = (
        ("duplicates", "a copy", exact),
        ("near-duplicates", "a near copy or relative", assignment.leaked & ~exact),
    )
    for part, name, suffix in ((TEST, "test", ""), (VALID, "validation", "-in-validation")):
        for code, what, rows in kinds:
            if count := int((rows & (parts == part)).sum()):
                message = (
                    f"The training rows include {what} of {plural(count, f'{name} row')} "
                    f"(of {(parts == part).sum():,}), which flatters the {name} score."
                )
                notices.append(Notice(code + suffix, count, message))
    # Rows that training has too are counted above, and a stray copy does not choose a model.
    seen = np.isin(copies[parts == TEST], copies[parts == VALID])
    unique_to_both = seen & ~exact[parts == TEST]
    if seen.any() and (seen.all() or unique_to_both.sum() >= _SHARE_THAT_CHOOSES * len(seen)):
        message = (
            f"The validation rows include {seen.sum():,} of the {plural(len(seen), 'test row')}. Validation chooses "
            "the model that is kept, so the test score is not independent."
        )
        notices.append(Notice("test-used-for-validation", int(seen.sum()), message))
    return notices


def _conflicts(assignment: Split, labels: np.ndarray) -> list[Notice]:
    used = assignment.parts != UNLABELLED
    copy_groups, labels, notices = assignment.copies[used], labels[used], []
    _, first_row, group_of_row = np.unique(copy_groups, return_index=True, return_inverse=True)
    differs = (np.abs(labels - labels[first_row[group_of_row]]) > 0).any(axis=1)
    if conflicts := len(np.unique(group_of_row[differs])):
        message = f"Copies of {plural(conflicts, 'sequence')} carry different labels. All of them are kept."
        notices.append(Notice("conflicting-labels", conflicts, message))
    return notices
