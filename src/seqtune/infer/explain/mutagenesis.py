"""In-silico mutagenesis: change each letter to every other, or delete each word, and predict again."""

from collections.abc import Iterator
from itertools import chain, compress, count, pairwise

import numpy as np

from seqtune.infer import letters
from seqtune.infer.readout import LETTERS_AT_ONCE, Readout

_MUTANTS_AT_ONCE = 8192


def substitutions(
    readout: Readout, inputs: list[list[str]], before: np.ndarray, read: list[list[np.ndarray]]
) -> list[list[np.ndarray]]:
    """For each input and row, (units, choices): the change in the prediction, and NaN for the letter that is there.

    A word has one choice, which is to be left out. `before` holds the values of the unchanged rows. Only the units
    that are `read` are changed, and the rest stay NaN.
    """
    alphabet, columns = readout.card.cleaner.alphabet, readout.columns(before)
    choices = [""] if alphabet == "text" else list(letters.substitutes(alphabet))
    changes = [
        [np.full((len(letters.units(text, alphabet)), len(choices)), np.nan) for text in each] for each in inputs
    ]
    mutants = _mutants(inputs, choices, read)
    total = sum(
        len(choices) - (unit in choices)
        for text, own in zip(chain(*inputs), chain(*read), strict=True)
        for unit in compress(letters.units(text, alphabet), own)
    )
    with readout.predictor.console.counting("Mutating", total) as advance:
        while some := _take(mutants):
            values = readout.values(
                [list(each) for each in zip(*(texts for *_, texts in some), strict=True)], [], advance
            )
            for (which, row, unit, choice, _), after in zip(some, values, strict=True):
                changes[which][row][unit, choice] = after[columns[row]] - before[row, columns[row]]
    return changes


# Which input, row, unit and choice it is, and the row's inputs with that change.
_Mutant = tuple[int, int, int, int, list[str]]


def _mutants(inputs: list[list[str]], choices: list[str], read: list[list[np.ndarray]]) -> Iterator[_Mutant]:
    for row, texts in enumerate(zip(*inputs, strict=True)):
        for which, text in enumerate(texts):
            spans = _with_a_space(text) if choices == [""] else zip(range(len(text)), count(1), strict=False)
            for unit, (start, end) in compress(enumerate(spans), read[which][row]):
                for choice, new in enumerate(choices):
                    if new != text[start:end]:
                        changed = text[:start] + new + text[end:]
                        yield which, row, unit, choice, [*texts[:which], changed, *texts[which + 1 :]]


def _with_a_space(text: str) -> list[tuple[int, int]]:
    """Each word with the space after it, or the last with the space before, since some tokenizers count spaces."""
    starts = [start for start, _ in letters.word_spans(text)]
    return [*pairwise(starts), (len(text[: starts[-1]].rstrip()), len(text))]


def _take(mutants: Iterator[_Mutant]) -> list[_Mutant]:
    some, size = [], 0
    for mutant in mutants:
        some.append(mutant)
        size += sum(map(len, mutant[-1]))
        if size > LETTERS_AT_ONCE or len(some) == _MUTANTS_AT_ONCE:
            break
    return some
