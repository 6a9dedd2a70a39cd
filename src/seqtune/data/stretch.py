"""The part of a long parent that holds a library's sites, which is all that its model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from seqtune.data.alignment import align, is_shifted
from seqtune.recipe import Recipe


@dataclass(frozen=True)
class Stretch:
    """`parent[start:end]`, and whatever lies there in each of its variants."""

    parent: str
    start: int
    end: int

    @classmethod
    def around(cls, parent: str, sites: Sequence[int], margin: int) -> Self:
        """`sites` are counted from 1."""
        return cls(parent, max(0, min(sites) - 1 - margin), min(len(parent), max(sites) + margin))

    @classmethod
    def of(cls, recipe: Recipe) -> Self | None:
        """None where the model reads whole rows."""
        model = recipe.model
        if not (isinstance(model.margin, int) and model.parent and model.positions):
            return None
        stretch = cls.around(model.parent, model.positions, model.margin)
        return stretch if len(stretch) < len(model.parent) else None

    def __len__(self) -> int:
        return self.end - self.start

    def __str__(self) -> str:
        return f"positions {self.start + 1:,} to {self.end:,} of the parent's {len(self.parent):,}"

    def find(self, row: str) -> slice:
        """Where it lies in a row. A row that has lost all of it gives the nearest letter, so that none is empty."""
        if len(row) == len(self.parent) and not is_shifted(self.parent, row):
            return slice(self.start, self.end)
        start, end = 0, len(row)
        for kind, first, stop, own_first, _ in align(self.parent, row):
            if self.start > 0 and first <= self.start < stop:
                start = own_first + (self.start - first) * (kind != "delete")
            if first < self.end <= stop and self.end < len(self.parent):
                end = own_first + (self.end - first) * (kind != "delete")
        start = max(0, min(start, len(row) - 1))
        return slice(start, max(end, start + 1))

    def cut(self, rows: Sequence[str]) -> list[str]:
        return [row[self.find(row)] for row in rows]

    def misses(self, row: str) -> bool:
        """Whether the row differs from the parent outside it."""
        found = self.find(row)
        return row[: found.start] != self.parent[: self.start] or row[found.stop :] != self.parent[self.end :]


def as_read(recipe: Recipe, inputs: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    stretch = Stretch.of(recipe)
    return [stretch.cut(inputs[0]), *inputs[1:]] if stretch else inputs


def parent_as_read(recipe: Recipe) -> tuple[str, list[int]]:
    """The parent's letters that the model reads, and the pooled positions among them, from 1."""
    parent, stretch = str(recipe.model.parent), Stretch.of(recipe)
    start, end = (stretch.start, stretch.end) if stretch else (0, len(parent))
    return parent[start:end], [site - start for site in recipe.model.positions]
