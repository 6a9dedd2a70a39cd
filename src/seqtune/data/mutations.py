"""Changes to a reference sequence, and the ways in which people write them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seqtune.data import alphabets
from seqtune.errors import UserError, plural, quote

_THREE_LETTERS = "AlaCysAspGluPheGlyHisIleLysLeuMetAsnProGlnArgSerThrValTrpTyrSecPylXaaTer"
_ONE_LETTER = dict(zip(re.findall("...", _THREE_LETTERS), alphabets.RESIDUES + "UOX*", strict=True))
_NAMED = re.compile("|".join(_ONE_LETTER))
_UNCHANGED = re.compile(r"(?i)_?wt|wild[ _-]?type|ref|([pcgnr]\.)?=")
_SEPARATORS = re.compile(r"[:;,/+\s]+")
_NUMBER = r"[0-9]{1,12}"
_SUBSTITUTION = re.compile(rf"(?P<old>[A-Z*])(?P<at>{_NUMBER})(?P<new>[A-Z*=-])")
_ARROW = re.compile(rf"(?P<at>{_NUMBER})(?P<old>[A-Z])>(?P<new>[A-Z])")
_STRETCH = re.compile(rf"([A-Z*]?)({_NUMBER})(?:_([A-Z*]?)({_NUMBER}))?(DELINS|DEL|INS|DUP)([A-Z*]*)")
_FORMS = "Write A13C, A13C:T20G, A13del, A13_T15del, A13_T14insGG or WT, with positions from 1."
_OFFSETS_TRIED, _CLAIMS_TRIED = 20_000, 200
_SHARE_FOR_AN_OFFSET = 0.9

# A position in the user's numbering, and the letter that is said to be there.
Claim = tuple[int, str]


@dataclass(frozen=True, order=True)
class Edit:
    """`reference[start:end]` becomes `letters`."""

    start: int
    end: int
    letters: str

    @property
    def is_substitution(self) -> bool:
        return self.end - self.start == len(self.letters) == 1


@dataclass(frozen=True)
class Variant:
    reference: str
    edits: tuple[Edit, ...]  # in order, and apart

    def mutant(self) -> str:
        pieces, done = [], 0
        for edit in self.edits:
            pieces += [self.reference[done : edit.start], edit.letters]
            done = edit.end
        return "".join([*pieces, self.reference[done:]])

    def on_other_strand(self, known: dict[str, str]) -> "Variant":
        """`known` keeps each reference's other strand, so that its variants share one copy."""
        size, turned = len(self.reference), alphabets.reverse_complement
        if self.reference not in known:
            known[self.reference] = turned(self.reference)
        edits = (Edit(size - edit.end, size - edit.start, turned(edit.letters)) for edit in reversed(self.edits))
        return Variant(known[self.reference], tuple(edits))


def differences(old: str, new: str, start: int = 0) -> tuple[Edit, ...]:
    """Substitutions, if the lengths are equal. Otherwise one edit, between the common start and the common end."""
    if len(old) == len(new):
        places = np.flatnonzero(_codes(old) != _codes(new)).tolist()
        return tuple(Edit(start + place, start + place + 1, new[place]) for place in places)
    before = common_start(_codes(old), _codes(new))
    after = common_start(_codes(old)[before:][::-1], _codes(new)[before:][::-1])
    return (Edit(start + before, start + len(old) - after, new[before : len(new) - after]),)


def aligned_differences(old: str, new: str) -> tuple[Edit, ...]:
    """Each change by itself, for a whole sequence that may have several insertions and deletions."""
    from rapidfuzz.distance import Levenshtein

    plain = differences(old, new)
    # A few neighbouring substitutions can always be told as a shift, so a shift must be far simpler to be believed.
    if len(old) == len(new) and len(plain) <= 2 * Levenshtein.distance(old, new, score_cutoff=len(plain)) + 2:
        return plain
    edits, place, own_place = list[Edit](), 0, 0
    for start, own_start, size in Levenshtein.opcodes(old, new).as_matching_blocks():
        if start > place or own_start > own_place:
            edits += differences(old[place:start], new[own_place:own_start], place)
        place, own_place = start + size, own_start + size
    return tuple(edits)


def common_start(first: np.ndarray, second: np.ndarray) -> int:
    shared = min(len(first), len(second))
    differ = np.flatnonzero(first[:shared] != second[:shared])
    return int(differ[0]) if len(differ) else shared


def is_mutation(cell: str) -> bool:
    parts = _parts(cell)
    return bool(parts) and all(
        any(form.fullmatch(part) for form in (_SUBSTITUTION, _ARROW, _STRETCH)) for part in parts
    )


def is_unchanged(cell: str) -> bool:
    return bool(_UNCHANGED.fullmatch(cell))


@dataclass(frozen=True)
class Reference:
    """A cleaned sequence. The user's number for its first letter is 1 + `offset`."""

    sequence: str
    alphabet: str
    offset: int = 0
    lost_stop: bool = False  # whether cleaning took away a final *, which still has a number

    def read(self, cells: Sequence[str], where: Callable[[int], str]) -> list[Variant | None]:
        """Mutation strings, with None for an empty cell."""
        parsed = [self._parse(cell, where(row)) for row, cell in enumerate(cells)]
        numbered = self.sequence + "*" * self.lost_stop

        def found(position: int) -> str:
            return numbered[position - self.offset - 1] if 0 < position - self.offset <= len(numbered) else ""

        wrong = [
            (row, position, letter)
            for row, (_, claims) in enumerate(parsed)
            for position, letter in claims
            if not found(position) or (letter and letter != found(position))
        ]
        if wrong:
            row, position, letter = wrong[0]
            span = f"{self.offset + 1:,} to {self.offset + len(numbered):,}"
            problem = f"{quote(cells[row])} names position {position}, but the reference runs from {span}"
            if found(position):
                problem = (
                    f"{quote(cells[row])} expects {letter} at position {position} (counting from {self.offset + 1}), "
                    f"but the reference has {found(position)}"
                )
            claims = [(position, letter), *(claim for _, each in parsed for claim in each)]
            count = plural(len({row for row, *_ in wrong}), "such row")
            raise UserError(f"{problem} ({count}).", _offset_advice(numbered, claims, self.offset), where(row))
        return [
            self._variant(edits, cell, where(row)) if cell else None
            for row, (cell, (edits, _)) in enumerate(zip(cells, parsed, strict=True))
        ]

    def _variant(self, edits: list[Edit], cell: str, where: str) -> Variant:
        edits = sorted(edits)
        if any(b.start < a.end or (a.start, a.end) == (b.start, b.end) for a, b in pairwise(edits)):
            raise UserError(f"{quote(cell)} changes one position twice.", "Give each mutant a row of its own.", where)
        size = len(self.sequence)
        numbered = self.sequence + "*" if self.lost_stop else self.sequence
        real = [edit for edit in edits if numbered[edit.start : edit.end] != edit.letters]
        return Variant(self.sequence, tuple(Edit(min(e.start, size), min(e.end, size), e.letters) for e in real))

    def _parse(self, cell: str, where: str) -> tuple[list[Edit], list[Claim]]:
        edits, claims = list[Edit](), list[Claim]()
        if not cell or is_unchanged(cell):
            return edits, claims
        nucleic = alphabets.is_nucleic(self.alphabet)
        allowed = alphabets.BASES + alphabets.AMBIGUOUS_BASES if nucleic else alphabets.RESIDUES + "BJOUXZ*"
        for written in _parts(cell) or [""]:
            part = re.sub("U(?!P)", "T", written) if nucleic else written  # but for the U of DUP
            if match := _SUBSTITUTION.fullmatch(part) or _ARROW.fullmatch(part):
                at, old, new = int(match["at"]), match["old"], match["new"]
                edits.append(Edit(at - self.offset - 1, at - self.offset, {"=": old, "-": ""}.get(new, new)))
                claims.append((at, old))
            elif (match := _STRETCH.fullmatch(part)) and (stretch := self._stretch(match)):
                edits.append(stretch[0])
                claims += stretch[1]
            else:
                raise UserError(f"{quote(cell)} is not a mutation.", _FORMS, where)
            if other := edits[-1].letters.strip(allowed):
                problem = f"{quote(cell)} has {other[0]}, which is not a {alphabets.NAMES[self.alphabet]} letter."
                raise UserError(
                    problem, "Check that the mutations, the reference and the model belong together.", where
                )
        return edits, claims

    def _stretch(self, match: re.Match[str]) -> tuple[Edit, list[Claim]] | None:
        first, last, kind, letters = int(match[2]), int(match[4] or match[2]), match[5], match[6]
        start, end = first - self.offset - 1, last - self.offset
        claims = [(first, match[1]), (last, match[3] or "")]
        if last < first:
            return None
        if kind == "INS":
            return (Edit(start + 1, start + 1, letters), claims) if letters and last <= first + 1 else None
        if kind == "DELINS":
            return (Edit(start, end, letters), claims) if letters else None
        if letters and len(letters) != end - start:
            return None
        edit = Edit(start, end, "") if kind == "DEL" else Edit(end, end, self.sequence[start:end])
        return edit, [*claims, *enumerate(letters, first)]


def likely_offset(sequence: str, claims: Iterable[Claim], near: int = 0) -> tuple[int, float] | None:
    """The offset under which most claims hold, and their share. Of equally good ones, that nearest to `near`."""
    stated = [claim for claim in dict.fromkeys(claims) if claim[1]]
    if not stated:
        return None
    stated = stated[:: max(1, len(stated) // _CLAIMS_TRIED)]
    codes = _codes(f" {sequence} ")
    offsets = np.unique(np.concatenate([at - np.flatnonzero(codes == ord(letter)) for at, letter in stated[:3]]))
    offsets = offsets[np.argsort(np.abs(offsets - near), kind="stable")[:_OFFSETS_TRIED]]
    if not len(offsets):
        return None
    shares = np.mean([codes[np.clip(at - offsets, 0, len(codes) - 1)] == ord(letter) for at, letter in stated], axis=0)
    best = int(shares.argmax())
    return (int(offsets[best]), float(shares[best])) if shares[best] >= _SHARE_FOR_AN_OFFSET else None


def _offset_advice(sequence: str, claims: list[Claim], current: int) -> str:
    found = likely_offset(sequence, claims, current)
    if found is None:
        return "No offset fits either. Check that this is the right reference."
    offset, share = found
    if offset == current:
        return "Most mutations fit this reference with no other offset, so correct this one."
    return (
        f"{'All the' if share == 1 else 'Most'} mutations fit if the reference's first letter is number {offset + 1}. "
        f"If that is so, add --offset {offset}."
    )


def _parts(cell: str) -> list[str]:
    """Upper case, in one-letter codes, and without HGVS's prefixes and brackets."""
    bare = _NAMED.sub(lambda name: _ONE_LETTER[name[0]], re.sub(r"\b[pcgnr]\.|[][()]", "", cell))
    return [part for part in _SEPARATORS.split(bare.upper()) if part]


def _codes(letters: str) -> np.ndarray:
    return np.frombuffer(letters.encode("latin-1"), dtype=np.uint8)
