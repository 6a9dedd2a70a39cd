"""Score mutations of a reference sequence."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from seqtune.api.opening import Location, names_of, open_predictor
from seqtune.api.streaming import CHUNK_ROWS, chunks_of, figure_path, refuse_bad_file, reported, results, summed
from seqtune.errors import UserError, plural, quote
from seqtune.notices import Notice, as_json

if TYPE_CHECKING:
    from seqtune.infer.predictor import Predictor

_STRANDS = {"+": "+", "plus": "+", "forward": "+", "-": "-", "minus": "-", "reverse": "-", "both": "both", None: None}


def variants(
    model: Location,
    data: Any = None,
    *,
    reference: Location,
    mutation: str | int | None = None,
    out: Location | TextIO | None = None,
    figure: Location | bool = True,
    method: str | None = None,
    target: str | None = None,
    record: str | None = None,
    offset: int = 0,
    strand: str | None = None,
    window: int | None = None,
    header: bool | None = None,
    model_config: Location | None = None,
    tokenizer: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Score mutation strings, mutant sequences or a VCF, and return what `seqtune variants --json` prints.

    The table is written to `out`, or returned as "variants". With no `data` it holds every single substitution, and
    a heat map is drawn: to `figure`, or beside `out`.
    """
    import numpy as np

    from seqtune.data import alphabets
    from seqtune.data.readers import vcf
    from seqtune.data.readers.genome import open_genome
    from seqtune.data.sources import is_path

    if is_path(out):
        refuse_bad_file(Path(out).expanduser(), data, reference)  # type: ignore[arg-type]
    is_vcf = is_path(data) and vcf.is_vcf(os.fspath(data))
    _refuse_idle_flags(data, is_vcf, figure, mutation, record, offset, window)
    picture = figure_path(figure, out) if data is None else None
    if strand not in _STRANDS:
        raise UserError(f"--strand is {quote(strand)}.", "Use +, - or both.")

    from seqtune.infer import figures, letters
    from seqtune.infer.variants.scorers import scorer_for
    from seqtune.infer.variants.tables import Scoring, read_reference

    predictor = open_predictor(model, device, precision, trust_remote_code, quiet, None, model_config, tokenizer)
    notices: list[Notice] = []
    scorer, alphabet = scorer_for(predictor, method, target, notices), letters.alphabet_of(predictor)
    if (is_vcf or strand) and not alphabets.is_nucleic(alphabet):
        problem = f"{'A VCF' if is_vcf else '--strand'} is for DNA, but the model reads protein."
        raise UserError(problem, "Use a DNA model, or give the protein and its mutations, such as A13C.")
    scoring, records, rows = Scoring(predictor, scorer, _STRANDS[strand], notices), list[dict[str, Any]](), 0
    with ExitStack() as cleanup:
        if is_vcf:
            genome = cleanup.enter_context(open_genome(os.fspath(reference)))
            window = window or _default_window(predictor, notices)
            chunks = scoring.vcf(reported(predictor, vcf.read_vcf(os.fspath(data), CHUNK_ROWS)), genome, window)
        else:
            parent, as_rna = read_reference(predictor, os.fspath(reference), record, offset, notices)
            choices, named = letters.substitutes(alphabet), names_of(mutation)
            if data is None:
                grid = np.zeros((len(parent.sequence), len(choices)), dtype=np.float32)
                chunks = scoring.scan(parent, as_rna, grid)
            else:
                tables = chunks_of(predictor, data, header, named or ["mutant", "mutation"])
                chunks = scoring.table(tables, parent, named[0] if named else None)
        write = cleanup.enter_context(results(out, records, notices))
        for columns in chunks:
            write(columns)
            rows += len(columns["score"])
    if picture:
        spelled = str.maketrans("T", "U" if as_rna else "T")
        sequence, choices = parent.sequence.translate(spelled), choices.translate(spelled)
        figures.save(figures.scan_map(sequence, choices, grid, offset + 1, scorer.meaning), picture)
    notices, written = summed(notices), os.fspath(out) if isinstance(out, str | os.PathLike) else None
    predictor.console.notices(notices)
    predictor.console.say(f"Scored {plural(rows, 'variant')}. The score is the {scorer.meaning}.")
    if files := [str(path) for path in (written, picture) if path]:
        predictor.console.say(f"Wrote {' and '.join(files)}")
    result = {"model": os.fspath(model), "method": scorer.method, "rows": rows, "out": written}
    result |= {"figure": picture and str(picture), "warnings": as_json(notices)}
    return result if out is not None else result | {"variants": records}


def _refuse_idle_flags(
    data: Any, is_vcf: bool, figure: Any, mutation: Any, record: str | None, offset: int, window: int | None
) -> None:
    idle = {
        "--mutation needs a table of mutations": mutation is not None and (is_vcf or data is None),
        "--figure draws the full scan, which takes no file": data is not None and not isinstance(figure, bool),
        "--record does not apply to a VCF, which names its chromosomes": is_vcf and record,
        "--offset does not apply to a VCF, whose positions count from 1": is_vcf and offset,
        "--window is the stretch of the genome around each variant of a VCF": window is not None and not is_vcf,
    }
    if problem := next((problem for problem, given in idle.items() if given), None):
        raise UserError(f"{problem}.", "Leave it out.")
    if window is not None and window < 1:
        raise UserError(f"--window is {window}.", "Give a number of bases, 1 or more.")


def _default_window(predictor: Predictor, notices: list[Notice]) -> int:
    """What a run was trained on, or else as many bases as the model reads at once if each were a token."""
    card = predictor.card
    if card and card.labels and predictor.training_rows:
        window, why = predictor.training_rows._longest // len(card.inputs), "like the longest training row"
    else:
        limit = (card and card.recipe.data.max_length) or predictor.files.length_limit
        window, why = limit - max(1, predictor.tokenizer.template(1).size), "which fit the model's limit"
    message = f"Each variant is read in the middle of {plural(window, 'base')}, {why}. To change it, add --window."
    notices.append(Notice("window-chosen", 1, message))
    return window
