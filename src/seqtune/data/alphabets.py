"""Tell DNA, RNA, protein and text apart, and clean sequences the same way for training and prediction."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice
from seqtune.recipe import Alphabet

BASES = "ACGT"
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
AMBIGUOUS_BASES = "NRYSWKMBDHVX-."
RARE_RESIDUES = "BJOUXZ*-."
NAMES = {"dna": "DNA", "rna": "RNA", "protein": "protein", "text": "text"}

_SAMPLE_ROWS = 2000
_WORDS = re.compile(r"[a-z]{2}\W{0,20} [A-Za-z]")
_COMPLEMENT = str.maketrans("ACGTRYKMBDHV", "TGCAYRMKVHDB")


def is_nucleic(alphabet: str) -> bool:
    return alphabet in ("dna", "rna")


def family(alphabet: str) -> str:
    """DNA and RNA are read alike, so one model serves both."""
    return "dna" if is_nucleic(alphabet) else alphabet


def reverse_complement(sequence: str) -> str:
    return sequence.translate(_COMPLEMENT)[::-1]


def sample(cells: Sequence[str]) -> list[str]:
    """Non-empty cells from all over a column."""
    filled = list(filter(None, cells))
    return filled[:: max(1, len(filled) // _SAMPLE_ROWS)]


def detect(cells: Sequence[str]) -> Alphabet:
    """Judge a whole column, since any one DNA sequence is also a valid protein."""
    cells = [cell[:5000] for cell in sample(cells)]
    counts = Counter("".join("".join(cells).split()).upper())
    total = max(1, counts.total())

    def share(letters: str) -> float:
        return sum(counts[letter] for letter in letters) / total

    few = total < 200  # letters, whose shares chance can skew
    bases = share(BASES + "UN-.")
    if share(BASES + "U") > 0 and (
        bases >= 0.85 or (bases >= (0.6 if few else 0.75) and share(BASES + "U" + AMBIGUOUS_BASES) >= 0.99)
    ):
        return "rna" if counts["U"] > counts["T"] else "dna"
    wordy = sum(bool(_WORDS.search(cell)) for cell in cells) > len(cells) / 2
    # B, J, O, U and Z are an eighth of English, and almost absent from proteins.
    foreign = share("BJOUZ") > 0.04 and not (few and all(cell.isupper() for cell in cells))
    return "protein" if share(RESIDUES + RARE_RESIDUES) >= 0.95 and not wordy and not foreign else "text"


def is_clearly_nucleic(cells: Sequence[str]) -> bool:
    """Bases are also residues, so it takes a good many, and of all four kinds, to rule out protein."""
    letters = "".join(sample(cells))
    return len(letters) >= 50 and len(set(letters) & set(BASES + "U")) >= 4 and is_nucleic(detect(cells))


@dataclass(frozen=True)
class Cleaner:
    """Saved with a model. Sequences lose their spaces and become upper case, with T for U. Text stays as it is."""

    alphabet: Alphabet
    keep_final_stop: bool = False
    resembles_dna: bool = False  # protein that the user had to declare as such

    @classmethod
    def fit(cls, alphabet: Alphabet, columns: Sequence[Sequence[str]]) -> "Cleaner":
        # Where stops occur inside sequences they are mutations, and so is one at the end.
        inner_stops = alphabet == "protein" and any("*" in cell[:-1] for column in columns for cell in column)
        return cls(alphabet, inner_stops, alphabet == "protein" and is_nucleic(detect(columns[0])))

    def clean(self, cells: Sequence[str], where: Callable[[int], str]) -> tuple[list[str], list[Notice]]:
        if self.alphabet == "text":
            return list(cells), []
        sequences, nucleic = list(cells), is_nucleic(self.alphabet)
        letters = BASES + "U" + AMBIGUOUS_BASES if nucleic else RESIDUES + RARE_RESIDUES
        if not _has_only(sequences, letters):
            sequences = ["".join(cell.split()) for cell in cells]
            if not _has_only(sequences, letters + letters.lower()):
                self._refuse_other_letters(sequences, letters, where)
            sequences = list(map(str.upper, sequences))
        return self._clean_nucleic(sequences) if nucleic else self._clean_protein(sequences, where)

    def _refuse_other_letters(self, sequences: list[str], letters: str, where: Callable[[int], str]) -> None:
        other = re.compile(f"[^{re.escape(letters + letters.lower())}]")
        bad = [(row, match) for row, sequence in enumerate(sequences) if (match := other.search(sequence))]
        if bad:
            row, match = bad[0]
            raise UserError(
                f"{quote(sequences[row])} has {quote(match[0])} at position {match.start() + 1}, which is not a "
                f"{NAMES[self.alphabet]} letter ({plural(len(bad), 'such row')}).",
                f"Correct the sequence. If the data is not {NAMES[self.alphabet]}, train with another --alphabet.",
                where(row),
            )

    def _clean_nucleic(self, sequences: list[str]) -> tuple[list[str], list[Notice]]:
        notices = []
        if with_u := sum("U" in sequence for sequence in sequences):
            notices.append(Notice("rna-as-dna", with_u, f"U is read as T in {plural(with_u, 'sequence')}."))
            sequences = [sequence.replace("U", "T") for sequence in sequences]
        return sequences, notices + _count_letters(sequences, AMBIGUOUS_BASES, "ambiguous bases or gaps")

    def _clean_protein(self, sequences: list[str], where: Callable[[int], str]) -> tuple[list[str], list[Notice]]:
        notices = []
        if not self.keep_final_stop and (ended := sum(sequence.endswith("*") for sequence in sequences)):
            notices.append(Notice("final-stop", ended, f"The final * is left out of {plural(ended, 'sequence')}."))
            sequences = [sequence.removesuffix("*") for sequence in sequences]
        if stopped := [row for row, sequence in enumerate(sequences) if "*" in sequence]:
            message = (
                f"A stop (*) is kept as one token in {plural(len(stopped), 'sequence')}; "
                f"the first is {quote(sequences[stopped[0]])}, at {where(stopped[0])}."
            )
            notices.append(Notice("inner-stop", len(stopped), message))
        return sequences, notices + _count_letters(sequences, RARE_RESIDUES.replace("*", ""), "rare residues or gaps")


def _has_only(sequences: list[str], letters: str) -> bool:
    """Most files are clean, and this finds that out far faster than a search of each row."""
    batches = ("".join(sequences[start : start + 4096]) for start in range(0, len(sequences), 4096))
    return all(text.isascii() and not text.encode().translate(None, letters.encode()) for text in batches)


def _count_letters(sequences: list[str], letters: str, what: str) -> list[Notice]:
    if _has_only(sequences, "".join(set(RESIDUES + RARE_RESIDUES) - set(letters))):
        return []
    pattern = re.compile(f"[{re.escape(letters)}]")
    affected = [sequence for sequence in sequences if pattern.search(sequence)]
    if not affected:
        return []
    joined = "".join(affected)
    counts = {letter: joined.count(letter) for letter in letters if letter in joined}
    message = (
        f"There are {what} ({listing(counts)}; {sum(counts.values()):,} in all) in "
        f"{plural(len(affected), 'sequence')}. Each is kept, as the unknown token if the model lacks it."
    )
    return [Notice("unknown-letters", len(affected), message)]
