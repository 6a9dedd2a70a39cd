"""From a table of mutations, a VCF or a bare reference to a table with scores."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqtune.data import alphabets, mutations
from seqtune.data.columns import guess_input
from seqtune.data.labels.base import as_cells
from seqtune.data.mutations import Edit, Reference, Variant
from seqtune.data.readers import read_chunks, vcf
from seqtune.data.readers.genome import Genome
from seqtune.data.readers.memory import from_memory
from seqtune.data.table import Table
from seqtune.data.writers import Columns
from seqtune.errors import UserError, listing, plural, quote
from seqtune.infer import letters
from seqtune.infer.predictor import Predictor
from seqtune.infer.tables import joined
from seqtune.infer.variants.scorers import Change, VariantScorer
from seqtune.notices import Notice

_POSITIONS_AT_ONCE = 512
_NO_LIKELIHOOD = "the model has no token for a new letter, such as a stop, or cannot read the change in one window"


def read_reference(
    predictor: Predictor, source: str, record: str | None, offset: int, notices: list[Notice]
) -> tuple[Reference, bool]:
    """A record of a FASTA file, or the letters themselves; and whether it is written as RNA."""
    if re.fullmatch(r"[A-Z*]+", source) and not os.path.exists(source):
        table = replace(from_memory({"sequence": [source]}), source="--reference")
    else:
        table = _record(source, record)
    column = "sequence" if "sequence" in table.names else guess_input(table, [])
    [[sequence]], [written] = predictor.clean(table, [column], notices), table.text(column)
    if not sequence:
        raise UserError("the reference is empty.", "Fill in its sequence.", table.where(0))
    alphabet = letters.alphabet_of(predictor)
    lost_stop = written.endswith("*") and not sequence.endswith("*")
    return Reference(sequence, alphabet, offset, lost_stop), alphabets.is_nucleic(alphabet) and "U" in written.upper()


def _record(path: str, wanted: str | None) -> Table:
    names, found = list[str](), None
    for table in read_chunks(path, rows=1):
        names.append(table.text("id")[0] if table.is_fasta else str(len(names) + 1))
        found = table if wanted in (None, names[-1]) else found
        if (found and wanted) or (not wanted and len(names) > 5):
            break
    if found is None or (not wanted and len(names) > 1):
        problem = f"it has no record {quote(wanted)}." if wanted else "it holds several sequences."
        raise UserError(problem, f"Name the reference with --record, such as {listing(names, 5)}.", path)
    return found


@dataclass
class Scoring:
    predictor: Predictor
    scorer: VariantScorer
    strand: str | None  # +, - or both
    notices: list[Notice]

    def table(self, chunks: Iterable[Table], reference: Reference, column: str | None) -> Iterator[Columns]:
        """Mutation strings or whole mutant sequences."""
        whole = None
        for table in chunks:
            column = column or _guess_column(table, self.notices)
            cells = table.text(column)
            if whole is None and (telling := [cell for cell in cells if cell and not mutations.is_unchanged(cell)]):
                whole = sum(bool(re.search("[0-9]", cell)) for cell in telling) < len(telling) / 2
            self.predictor.filled(table, [cells], self.notices)
            self.notices += table.notices
            variants = self._mutants(table, cells, reference) if whole else reference.read(cells, table.where)
            if table.names == ["1"]:  # a bare list
                table = replace(table, names=["sequence" if whole else "mutation"])
            yield self._with_scores(table, self._scores(variants, table))

    def vcf(self, chunks: Iterable[Table], genome: Genome, window: int) -> Iterator[Columns]:
        for table in chunks:
            variants = vcf.in_context(table, genome, window)
            contexts = [variant.reference if variant else "" for variant in variants]
            self.predictor.clean(replace(table, names=["context"], columns=[contexts]), ["context"], self.notices)
            if symbolic := variants.count(None):
                row = variants.index(None)
                message = (
                    f"There is no score for {plural(symbolic, 'allele')} not written as bases; the first is "
                    f"{quote(table.text('ALT')[row])}, at {table.where(row)}."
                )
                self.notices.append(Notice("symbolic-allele", symbolic, message))
            yield self._with_scores(table, self._scores(variants, table, vcf.on_minus_strand(table)))

    def scan(self, reference: Reference, as_rna: bool, grid: np.ndarray) -> Iterator[Columns]:
        """Every single substitution. It also fills `grid`, which is (positions, the alphabet's letters)."""
        sequence, choices = reference.sequence, letters.substitutes(reference.alphabet)
        spelled = str.maketrans("T", "U" if as_rna else "T")
        for first in range(0, len(sequence), _POSITIONS_AT_ONCE):
            places = range(first, min(len(sequence), first + _POSITIONS_AT_ONCE))
            edits = [Edit(place, place + 1, new) for place in places for new in choices if new != sequence[place]]
            olds = [sequence[edit.start].translate(spelled) for edit in edits]
            news = [edit.letters.translate(spelled) for edit in edits]
            numbers = [edit.start + 1 + reference.offset for edit in edits]
            names = [f"{old}{number}{new}" for old, number, new in zip(olds, numbers, news, strict=True)]
            table = Table("the reference", ["mutation"], [names], numbers, unit="position")
            scores = self._scores([Variant(sequence, (edit,)) for edit in edits], table)
            grid[[edit.start for edit in edits], [choices.index(edit.letters) for edit in edits]] = scores
            yield {"mutation": names, "position": numbers, "ref": olds, "alt": news, "score": _cells(scores)}
            if places.stop < len(sequence):
                self.predictor.console.say(f"{places.stop:,} of {len(sequence):,} positions done", "dim")

    def _mutants(self, table: Table, cells: list[str], reference: Reference) -> list[Variant | None]:
        old = reference.sequence
        column = [old if mutations.is_unchanged(cell) else cell for cell in cells]
        alone = replace(table, names=["mutant"], columns=[column], notices=[])
        [mutants] = self.predictor.clean(alone, ["mutant"], self.notices)
        variants = [Variant(old, mutations.aligned_differences(old, new)) if new else None for new in mutants]
        changed = [sum(edit.end - edit.start for edit in variant.edits) if variant else 0 for variant in variants]
        if len(old) >= 20 and (far := [row for row, count in enumerate(changed) if count > len(old) / 2]):
            message = (
                f"Over half of the reference is replaced in {plural(len(far), 'row')}; the first is "
                f"{table.where(far[0])}. Check that they are mutants of this reference."
            )
            self.notices.append(Notice("unlike-reference", len(far), message))
        return variants

    def _scores(self, variants: Sequence[Variant | None], table: Table, minus: list[bool] | None = None) -> np.ndarray:
        """`minus` is which rows lie on the other strand, if --strand does not say."""
        scores, rows = np.full(len(variants), np.nan), [row for row, variant in enumerate(variants) if variant]
        if not rows:
            return scores
        passes, turned = [], dict[str, str]()
        for strand in ("+", "-") if self.strand == "both" else (self.strand,):
            flips = [strand == "-"] * len(variants) if strand or minus is None else minus
            passes.append(
                [v.on_other_strand(turned) if flip else v for v, flip in zip(variants, flips, strict=True) if v]
            )
        with self.predictor.console.counting("Scoring", len(rows) * len(passes)) as advance:
            scores[rows] = np.mean([self.scorer(each, advance) for each in passes], axis=0)
        if lost := [row for row in rows if np.isnan(scores[row])]:
            why = self.scorer.why_unread if isinstance(self.scorer, Change) else _NO_LIKELIHOOD
            message = (
                f"There is no score for {plural(len(lost), 'variant')}: {why}. The first is at {table.where(lost[0])}."
            )
            self.notices.append(Notice("not-scored", len(lost), message))
        return scores

    def _with_scores(self, table: Table, scores: np.ndarray) -> Columns:
        return joined(table, {"score": _cells(scores)}, {}, self.notices)


def _guess_column(table: Table, notices: list[Notice]) -> str:
    """A column of mutation strings, or else one of whole sequences."""
    if table.has_own_sequence:
        return "sequence"
    if len(table.names) == 1:
        return table.names[0]
    samples = {name: alphabets.sample(table.text(name)[:200]) for name in table.names if table.names.count(name) == 1}
    fits = [name for name, cells in samples.items() if sum(map(mutations.is_mutation, cells)) > len(cells) / 2]
    try:
        [name] = fits or [guess_input(table, [])]
    except ValueError:
        fix = f"Name it with --mutation. The columns are {listing(table.names, 50)}."
        raise UserError("it is not clear which column holds the mutations.", fix, table.source) from None
    notices.append(Notice("input-guessed", 1, f"Mutations are taken from {quote(name)}. To change it, add --mutation."))
    return name


def _cells(scores: np.ndarray) -> list[float | None]:
    return [None if np.isnan(score) else score for score in as_cells(scores)]
