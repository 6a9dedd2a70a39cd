"""Heat maps, sequence logos and shaded text. Figures are made without pyplot, so no state is shared with the caller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqtune.data.vectors import replacing
from seqtune.errors import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

# Okabe and Ito's colours, and a scale from blue to red: both stay apart in the common kinds of colour blindness.
_GREEN, _BLUE, _ORANGE, _RED, _PURPLE, _BLACK = "#009E73", "#0072B2", "#E69F00", "#D55E00", "#CC79A7", "#333333"
_BASE_COLOURS = {"A": _GREEN, "C": _BLUE, "G": _ORANGE, "T": _RED, "U": _RED}
_GROUPS = {"KRH": _BLUE, "DE": _RED, "STNQ": _GREEN, "FWY": _PURPLE, "GPC": _ORANGE}
_RESIDUE_COLOURS = {letter: colour for group, colour in _GROUPS.items() for letter in group}
_RESIDUE_ORDER = "GAVLIMFYWPCSTNQDEHKR"  # like beside like
_SCALE = "RdBu_r"

_WIDTH = 12  # inches
_LINE_LETTERS, _MOST_LINES = 100, 8
_LINE_CHARACTERS, _MOST_TEXT_LINES = 120, 30


@dataclass(frozen=True)
class Explained:
    """One input, as it is drawn."""

    title: str
    units: list[str]
    effects: np.ndarray
    choices: str  # the alphabet's letters; none for text
    changes: np.ndarray | None = None  # (units, choices): what each substitution does to the prediction


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)


def scan_map(sequence: str, choices: str, scores: np.ndarray, first: int, meaning: str) -> Figure:
    """`first` is the number of the first letter. A long sequence is wrapped, and a very long one loses its letters."""
    lines = min(_MOST_LINES, -(-len(sequence) // _LINE_LETTERS))
    size = -(-len(sequence) // lines)
    figure = _figure(lines * (0.8 + 0.125 * len(choices)) + 0.5, min(_WIDTH, max(6, 2.5 + size / 6)))
    limit, all_axes = _limit(scores, 99), figure.subplots(lines, squeeze=False)[:, 0]
    for start, axes in zip(range(0, len(sequence), size), all_axes, strict=False):
        part = slice(start, start + size)
        image = _heat_map(axes, sequence[part], choices, scores[part], first + start, limit)
        axes.set_xlim(first + start - 0.5, first + start + size - 0.5)
    all_axes[-1].set_xlabel("Position")
    figure.colorbar(image, ax=list(all_axes), label="Score", extend="both", shrink=1 / lines, pad=0.01, aspect=15)
    figure.suptitle(printable(meaning[0].upper() + meaning[1:]), fontsize=10, parse_math=False)
    return figure


def explanations(rows: Sequence[Explained]) -> Figure:
    heights = [_height(row) for row in rows]
    figure = _figure(sum(heights), _WIDTH)
    panels = figure.subfigures(len(rows), height_ratios=heights, squeeze=False)[:, 0]
    for row, panel in zip(rows, panels, strict=True):
        panel.suptitle(printable(row.title), x=0.01, ha="left", fontsize=10, parse_math=False)
        (_sequence if row.choices else _shaded)(panel, row)
    return figure


def _figure(height: float, width: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _height(row: Explained) -> float:
    return sum(_parts(row).values()) + 0.8 if row.choices else 0.28 * (_wrapped(row.units)[-1][0] + 1) + 0.9


def _parts(row: Explained) -> dict[str, float]:
    parts = {"track": 1.1} if len(row.units) > _LINE_LETTERS else {}
    return parts | {"logo": 1.2} | ({} if row.changes is None else {"map": 0.3 + 0.125 * len(row.choices)})


def _sequence(panel: SubFigure, row: Explained) -> None:
    """A logo, and the substitutions behind it. Of a long sequence: all as a track, and the strongest part as a logo."""
    parts, effects = _parts(row), np.nan_to_num(row.effects)
    axes = dict(
        zip(parts, panel.subplots(len(parts), height_ratios=[*parts.values()], squeeze=False)[:, 0], strict=True)
    )
    start = max(0, min(int(np.abs(effects).argmax()) - _LINE_LETTERS // 2, len(effects) - _LINE_LETTERS))
    shown = slice(start, start + _LINE_LETTERS)
    sequence = "".join(row.units[shown])
    if track := axes.get("track"):
        track.stairs(row.effects, np.arange(len(effects) + 1) + 0.5, color=_BLACK, linewidth=0.8)
        track.axvspan(start + 0.5, start + _LINE_LETTERS + 0.5, color="0.9", zorder=0)
        track.set(xlim=(0.5, len(effects) + 0.5), ylabel="Effect")
        _plain(track)
    _logo(
        axes["logo"], sequence, effects[shown], start + 1, _BASE_COLOURS if len(row.choices) == 4 else _RESIDUE_COLOURS
    )
    if row.changes is not None:
        image = _heat_map(axes["map"], sequence, row.choices, row.changes[shown], start + 1, _limit(row.changes, 100))
        bar = panel.colorbar(image, ax=axes["map"], label="Change", pad=0.01, aspect=len(row.choices))
        bar.ax.tick_params(labelsize=8)
    axes[next(reversed(parts))].set_xlabel("Position")


def _logo(axes: Axes, sequence: str, effects: np.ndarray, first: int, colours: dict[str, str]) -> None:
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import PathPatch
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Affine2D

    font = FontProperties(family="DejaVu Sans Mono", weight="bold")
    shapes = {letter: TextPath((0, 0), letter, 1, font) for letter in set(sequence)}
    boxes = {letter: shape.get_extents() for letter, shape in shapes.items()}
    for position, (letter, effect) in enumerate(zip(sequence, effects, strict=True), first):
        box = boxes[letter]
        # A letter below the line stays upright, since an upside-down M is a W.
        fitted = Affine2D().translate(-box.x0, -box.y0).scale(0.9 / box.width, abs(effect) / box.height)
        shape = fitted.translate(position - 0.45, min(0, effect)).transform_path(shapes[letter])
        axes.add_artist(PathPatch(shape, facecolor=colours.get(letter, _BLACK), linewidth=0))
    margin = 0.05 * _limit(effects, 100)
    axes.axhline(0, color="0.5", linewidth=0.5)
    axes.set_xlim(first - 0.5, first + len(sequence) - 0.5)
    axes.set(ylim=(min(0, effects.min()) - margin, max(0, effects.max()) + margin), ylabel="Effect")
    _plain(axes)


def _heat_map(axes: Axes, sequence: str, choices: str, values: np.ndarray, first: int, limit: float) -> Any:
    """The reference's own letters get a dot, and a cell with no value is grey."""
    order = [letter for letter in _RESIDUE_ORDER if letter in choices] if len(choices) > 4 else list(choices)
    grid, positions = values[:, [choices.index(letter) for letter in order]].T, np.arange(len(sequence)) + first
    extent = (first - 0.5, first + len(sequence) - 0.5, len(order) - 0.5, -0.5)
    fine = len(sequence) <= _LINE_LETTERS
    options: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest" if len(sequence) <= 1200 else "auto"}
    image = axes.imshow(grid, _SCALE, vmin=-limit, vmax=limit, extent=extent, **options)
    image.set_cmap(image.get_cmap().with_extremes(bad="0.7"))
    axes.set_yticks(range(len(order)), order)
    _plain(axes)
    if fine:
        axes.plot(positions, [order.index(x) if x in order else np.nan for x in sequence], ".", color=_BLACK, ms=3)
        above = axes.secondary_xaxis("top")
        above.set_xticks(positions, list(sequence), fontsize=7)
        above.tick_params(length=0, pad=1)
    return image


def _shaded(panel: SubFigure, row: Explained) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    axes, limit, places = panel.subplots(), _limit(row.effects, 100), _wrapped(row.units)
    colours = ScalarMappable(Normalize(-limit, limit), _SCALE)
    for (line, column), word, effect in zip(places, row.units, np.nan_to_num(row.effects), strict=False):
        box = {"facecolor": colours.to_rgba(effect), "linewidth": 0, "pad": 2}
        style: dict[str, Any] = {"family": "DejaVu Sans Mono", "fontsize": 10, "va": "center", "parse_math": False}
        ink = "white" if abs(effect) > 0.6 * limit else "black"
        axes.text(column, line, _short(word), color=ink, bbox=box, in_layout=False, **style)
    lines = places[-1][0] + 1
    if hidden := len(row.units) - len(places):
        axes.text(0, lines, f"The other {hidden:,} words are in the table.", va="center", fontsize=9)
    axes.set(xlim=(0, _LINE_CHARACTERS), ylim=(max(2, lines + bool(hidden)) - 0.5, -0.5))
    axes.set_axis_off()
    panel.colorbar(colours, ax=axes, label="Effect", pad=0.01, aspect=2 + 2 * lines).ax.tick_params(labelsize=8)


def _wrapped(words: list[str]) -> list[tuple[int, int]]:
    """The line and column of each word that fits."""
    places, line, column = [], 0, 0
    for size in (len(_short(word)) for word in words):
        if column + size > _LINE_CHARACTERS:
            line, column = line + 1, 0
        if line == _MOST_TEXT_LINES:
            break
        places.append((line, column))
        column += size + 1
    return places


def _short(word: str) -> str:
    shown = printable(word)
    return shown if len(shown) <= 40 else f"{shown[:39]}…"


def _plain(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(axis="x", integer=True)


def _limit(values: np.ndarray, percentile: float) -> float:
    known = np.abs(values[np.isfinite(values)])
    return float(np.percentile(known, percentile) or known.max() or 1) if len(known) else 1.0
