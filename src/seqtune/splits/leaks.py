"""Count what crosses from training into the held-out rows."""

import numpy as np

from seqtune.errors import plural
from seqtune.notices import Notice
from seqtune.splits.assign import Split
from seqtune.splits.shares import TEST, TRAIN, UNLABELLED, VALID


def audit(assignment: Split, labels: np.ndarray) -> list[Notice]:
    """Count held-out rows that training has seen, and copies whose labels disagree."""
    used = assignment.parts != UNLABELLED
    copy_groups, split, labels = assignment.copies[used], assignment.parts[used], labels[used]
    notices = []
    seen = np.isin(copy_groups, copy_groups[split == TRAIN])
    for part, name in ((TEST, "test"), (VALID, "validation")):
        if leaked := int((seen & (split == part)).sum()):
            message = (
                f"The training rows include a copy of {plural(leaked, f'{name} row')} (of {(split == part).sum():,}), "
                f"which flatters the {name} score."
            )
            notices.append(Notice("duplicates" if part == TEST else "duplicates-in-validation", leaked, message))
    _, first_row, group_of_row = np.unique(copy_groups, return_index=True, return_inverse=True)
    differs = (np.abs(labels - labels[first_row[group_of_row]]) > 0).any(axis=1)
    if conflicts := len(np.unique(group_of_row[differs])):
        message = f"Copies of {plural(conflicts, 'sequence')} carry different labels. All of them are kept."
        notices.append(Notice("conflicting-labels", conflicts, message))
    return notices
