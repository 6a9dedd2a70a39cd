"""Made-up families of related rows. Each maker returns the members of one family."""

import random
from collections.abc import Callable

from seqtune.data.alphabets import BASES, RESIDUES, reverse_complement

# Roughly as common as they are in Swiss-Prot, in percent.
_RESIDUE_WEIGHTS = (8, 1, 5, 7, 4, 7, 2, 6, 6, 10, 2, 4, 5, 4, 6, 7, 5, 7, 1, 3)
_WORDS = ["".join(random.Random(word).choices("etaoinshrdlucmfwypvbgk", k=2 + word % 8)) for word in range(5000)]
_WORD_WEIGHTS = [1 / (rank + 3) for rank in range(len(_WORDS))]

Maker = Callable[[random.Random], list[str]]


def dna(rng: random.Random, length: int) -> str:
    return "".join(rng.choices(BASES, k=length))


def protein(rng: random.Random, length: int) -> str:
    return "".join(rng.choices(RESIDUES, _RESIDUE_WEIGHTS, k=length))


def mutate(rng: random.Random, sequence: str, share: float, letters: str, gaps: float = 0.2) -> str:
    """Change exactly this share of the positions. `gaps` of the changes are insertions or deletions."""
    changed = list(sequence)
    for place in rng.sample(range(len(sequence)), round(share * len(sequence))):
        if rng.random() < gaps:
            changed[place] = rng.choice(["", changed[place] + rng.choice(letters)])
        else:
            changed[place] = rng.choice(letters.replace(changed[place], ""))
    return "".join(changed)


def dna_copies(length: int) -> Maker:
    def make(rng: random.Random) -> list[str]:
        parent = dna(rng, length)
        return [parent, mutate(rng, parent, 0.1, BASES), reverse_complement(mutate(rng, parent, 0.1, BASES))]

    return make


def dna_siblings(length: int) -> Maker:
    def make(rng: random.Random) -> list[str]:
        parent = dna(rng, length)
        return [mutate(rng, parent, 0.1, BASES) for _ in range(3)]

    return make


def windows(length: int, overlap: float) -> Maker:
    def make(rng: random.Random) -> list[str]:
        step = round(length * (1 - overlap))
        locus = dna(rng, length + 2 * step)
        return [locus[:length], reverse_complement(locus[step : step + length]), locus[2 * step :]]

    return make


def homologues(shortest: int, longest: int, identity: float) -> Maker:
    def make(rng: random.Random) -> list[str]:
        parent = protein(rng, rng.randint(shortest, longest))
        return [parent, mutate(rng, parent, 1 - identity, RESIDUES, gaps=0.05)]

    return make


def reworded(rng: random.Random) -> list[str]:
    words = rng.choices(_WORDS, _WORD_WEIGHTS, k=rng.randint(10, 40))
    changed = words.copy()
    for place in rng.sample(range(len(words)), len(words) // 10):
        changed[place] = rng.choice(_WORDS)
    return [" ".join(words), " ".join(changed).capitalize() + "!"]


FAMILIES: dict[str, tuple[str, Maker]] = {
    "DNA, 60 bases, 10% mutated, either strand": ("dna", dna_copies(60)),
    "DNA, 300 bases, 10% mutated, either strand": ("dna", dna_copies(300)),
    "DNA, 200 bases, each 10% from an absent parent": ("dna", dna_siblings(200)),
    "DNA windows of 500 that overlap by half": ("dna", windows(500, 0.5)),
    "DNA windows of 200 that overlap by a quarter": ("dna", windows(200, 0.25)),
    "Proteins of 50 to 100, 60% identical": ("protein", homologues(50, 100, 0.6)),
    "Proteins of 100 to 600, 60% identical": ("protein", homologues(100, 600, 0.6)),
    "Proteins of 100 to 600, 40% identical": ("protein", homologues(100, 600, 0.4)),
    "Text, a tenth of the words replaced": ("text", reworded),
}


def planted(make: Maker, rows: int, seed: int = 0) -> tuple[list[str], list[int]]:
    """About so many rows in random order, and the family of each."""
    rng, found = random.Random(seed), list[tuple[str, int]]()
    while len(found) < rows:
        family = len(found)
        found += [(member, family) for member in make(rng)]
    rng.shuffle(found)
    return [member for member, _ in found], [family for _, family in found]
