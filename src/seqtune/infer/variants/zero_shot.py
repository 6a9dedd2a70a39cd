"""How much more likely a language model finds a mutant than its reference, in natural logarithms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from seqtune import checks
from seqtune.data import alphabets
from seqtune.data.mutations import Edit, Variant, common_start
from seqtune.data.tokenize import Template, Tokens
from seqtune.data.windows import EncodedRows
from seqtune.errors import UserError, quote
from seqtune.infer import letters
from seqtune.infer.forward import Advance, map_rows
from seqtune.infer.predictor import Predictor
from seqtune.model.backbones import Backbone, load_backbone
from seqtune.model.batch import PackedBatch
from seqtune.notices import Notice
from seqtune.runtime.random import seeded

MASKED_METHODS = ("masked-marginals", "wild-type-marginals", "pseudo-likelihood")

_FLANK_TOKENS = 5  # on each side of an insertion or deletion, which are scored with it
_MOST_LETTERS_IN_A_TOKEN = 16  # on average over a window
_TOKENS_AT_ONCE = 2**18
_POSITIONS_KEPT = 2**16


@dataclass
class _Passes:
    """Scores as weighted sums of log probabilities. Sequences that are asked about twice are run once."""

    known: dict[bytes, int] = field(default_factory=dict)
    # For each sequence: the places and tokens asked about, the score that each belongs to, and its weight.
    asked: list[list[tuple[np.ndarray, ...]]] = field(default_factory=list)
    size: int = 0

    def add(self, shown: np.ndarray, places: ArrayLike, tokens: ArrayLike, owners: ArrayLike, weight: float) -> None:
        index = self.known.setdefault(shown.astype(np.int32).tobytes(), len(self.asked))
        if index == len(self.asked):
            self.asked.append([])
            self.size += len(shown)
        self.asked[index].append(tuple(np.broadcast_arrays(places, np.atleast_1d(tokens), owners, weight)))
        self.size += np.size(tokens)


class _LanguageScorer:
    method: str
    shift = 0  # how far before a token its probability is given

    def __init__(self, predictor: Predictor, notices: list[Notice]) -> None:
        self.predictor, self.tokenizer, self._notices = predictor, predictor.tokenizer, notices
        self.alphabet = letters.alphabet_of(predictor)
        self.meaning = f"log-likelihood ratio to the reference ({self.method})"
        self.limit = (predictor.card and predictor.card.recipe.data.max_length) or predictor.files.length_limit
        self._said_windowed = False

    @cached_property
    def backbone(self) -> Backbone:
        predictor = self.predictor
        if predictor.card:
            return predictor.backbone
        with seeded(torch.device("cpu"), "load"):
            backbone = load_backbone(predictor.files, None, predictor.trust_remote_code, language_head=True).eval()
        if any(notice.code == "new-language-head" for notice in backbone.notices):
            problem = f"{quote(predictor.files.name, 200)} has no language-model head to score mutations with."
            raise UserError(problem, "Use the model's pretrained checkpoint, or fine-tune it and use the run.")
        return backbone.to(predictor.runtime_for(backbone).device)

    @cached_property
    def template(self) -> Template:
        return self.tokenizer.template(1)

    @cached_property
    def room(self) -> int:
        return self.limit - self.template.size

    def both_sides(self, variant: Variant) -> tuple[np.ndarray, np.ndarray, int, int]:
        """Tokens of the reference and the mutant around the edits, and how many they share at the start and end."""
        reach = self.room * (1 if self.tokenizer.word_length else _MOST_LETTERS_IN_A_TOKEN)
        start, cut = (
            max(0, variant.edits[0].start - reach),
            max(0, len(variant.reference) - variant.edits[-1].end - reach),
        )
        texts = [text[start : len(text) - cut] for text in (variant.reference, variant.mutant())]
        tokens = self.tokenizer.encode(texts, self.alphabet)
        old, new = np.split(tokens.ids, tokens.offsets[1:2])
        before = common_start(old, new)
        return old, new, before, common_start(old[before:][::-1], new[before:][::-1])

    def gains_unknown(self, old: np.ndarray, new: np.ndarray) -> bool:
        unknown = self.tokenizer.unknown_id
        return bool((new == unknown).sum() > (old == unknown).sum())

    def window(self, length: int, centre: int) -> slice:
        start = max(0, min(centre - self.room // 2, length - self.room))
        if length > self.room:
            self.say_windowed()
        return slice(start, start + self.room)

    def say_windowed(self) -> None:
        if not self._said_windowed:
            message = f"The limit is {self.limit:,} tokens, so each mutation is scored in a window centred on it."
            self._notices.append(Notice("windowed", 1, message))
        self._said_windowed = True

    def run(self, passes: _Passes, scores: np.ndarray) -> None:
        """Add the sums to `scores`, and empty `passes`."""
        if not passes.asked:
            return
        backbone, runtime = self.backbone, self.predictor.runtime
        offsets = np.cumsum([0, *(len(key) // 4 for key in passes.known)])
        shown = Tokens(np.frombuffer(b"".join(passes.known), dtype=np.int32), offsets)
        encoded = EncodedRows([shown], self.template, self.limit, "truncate")
        checks.refuse_foreign_tokens(encoded, self.predictor.files)
        asked = [[np.concatenate(part) for part in zip(*each, strict=True)] for each in passes.asked]

        def log_probabilities(rows: np.ndarray) -> np.ndarray:
            batch = PackedBatch.from_pack(encoded.pack(rows), runtime.device)
            starts = batch.offsets[:-1] + len(self.template.specials[0]) - self.shift
            places = np.concatenate([start + asked[row][0] for start, row in zip(starts, rows, strict=True)])
            wanted, which = np.unique(places, return_inverse=True)
            logs = backbone.token_logits(batch, batch.index(wanted)).float().log_softmax(dim=1)
            found = logs[batch.index(which), batch.index(np.concatenate([asked[row][1] for row in rows]))].cpu().numpy()
            if not np.isfinite(found).all():
                raise self.predictor.not_finite()
            return letters.ragged(np.split(found, np.cumsum([len(asked[row][0]) for row in rows])[:-1]))

        for logs, (_, _, owners, weights) in zip(
            map_rows(log_probabilities, encoded, np.arange(len(asked)), runtime), asked, strict=True
        ):
            np.add.at(scores, owners, logs * weights)
        passes.known, passes.asked, passes.size = {}, [], 0


class Masked(_LanguageScorer):
    def __init__(self, predictor: Predictor, method: str, notices: list[Notice]) -> None:
        self.method = method
        super().__init__(predictor, notices)
        if "mask" not in self.tokenizer.special_ids:
            raise UserError("its tokenizer has no mask token.", "Use a masked language model.", predictor.files.name)
        if method == "wild-type-marginals" and not self.tokenizer.by_letter:
            raise UserError(f"{method} needs a model with one token for each letter.", "Leave out --method.")
        self._mask = self.tokenizer.special_ids["mask"]
        every = alphabets.RESIDUES + alphabets.RARE_RESIDUES
        ids = self.tokenizer.encode([every], self.alphabet).ids.tolist() if self.tokenizer.by_letter else []
        self._ids = {letter: id for letter, id in zip(every, ids, strict=False) if id != self.tokenizer.unknown_id}
        self._columns = {letter: column for column, letter in enumerate(self._ids)}
        # For a position of a reference, the log probability of each of those letters.
        self._marginals: dict[tuple[str, int], np.ndarray] = {}

    def __call__(self, variants: Sequence[Variant], advance: Advance) -> np.ndarray:
        scores, passes, done = np.zeros(len(variants)), _Passes(), 0
        whole = self.method == "pseudo-likelihood"
        if len(self._marginals) > _POSITIONS_KEPT or len({variant.reference for variant in variants}) > 2:
            self._marginals.clear()
        step = max(1, _TOKENS_AT_ONCE // min(self.room, len(variants[0].reference)) // 8)
        for row, variant in enumerate(variants):
            if whole and variant.edits:
                self._compare(variant, row, passes, scores)
            elif not whole:
                if row % step == 0:
                    self._learn_marginals(variants[row : row + step])
                for edit in variant.edits:
                    if self._is_simple(variant, edit):
                        logs, old = self._marginals[variant.reference, edit.start], variant.reference[edit.start]
                        scores[row] += logs[self._columns[edit.letters]] - logs[self._columns[old]]
                    else:
                        self._compare(Variant(variant.reference, (edit,)), row, passes, scores)
            if passes.size > _TOKENS_AT_ONCE:
                self.run(passes, scores)
            if not passes.asked:
                advance(row + 1 - done)
                done = row + 1
        self.run(passes, scores)
        advance(len(variants) - done)
        return scores

    def _is_simple(self, variant: Variant, edit: Edit) -> bool:
        return edit.is_substitution and edit.letters in self._ids and variant.reference[edit.start] in self._ids

    def _learn_marginals(self, variants: Sequence[Variant]) -> None:
        """One pass for each position that is new. With nothing masked, positions near each other share one."""
        sites = {(v.reference, edit.start): None for v in variants for edit in v.edits if self._is_simple(v, edit)}
        new = [site for site in sites if site not in self._marginals]
        logs, passes = np.zeros((len(new), len(self._ids))), _Passes()
        ids, masks = np.array(list(self._ids.values())), self.method == "masked-marginals"
        for number, (reference, place) in enumerate(new):
            window = self.window(len(reference), place if masks else place - place % max(1, self.room // 4))
            shown = self.tokenizer.encode([reference[window]], self.alphabet).ids
            if masks:
                shown[place - window.start] = self._mask
            passes.add(shown, place - window.start, ids, number * len(ids) + np.arange(len(ids)), 1.0)
            if passes.size > _TOKENS_AT_ONCE:
                self.run(passes, logs.reshape(-1))
        self.run(passes, logs.reshape(-1))
        self._marginals.update(zip(new, logs, strict=True))

    def _compare(self, variant: Variant, row: int, passes: _Passes, scores: np.ndarray) -> None:
        """Mask in turn each token that differs, in the mutant and in the reference.

        A shorter stretch is likelier for its length alone, so the mutant's sum is scaled to the reference's letters.
        """
        old, new, before, after = self.both_sides(variant)
        if self.gains_unknown(old, new):
            scores[row] = np.nan
            return
        gained = sum(len(edit.letters) - (edit.end - edit.start) for edit in variant.edits)
        flank = self.room if self.method == "pseudo-likelihood" else _FLANK_TOKENS if gained else 0
        before, after = max(0, before - flank), max(0, after - flank)
        sizes = [self._letters_in(ids[before : len(ids) - after]) for ids in (old, new)]
        if gained and not all(sizes):
            scores[row] = np.nan
            return
        overlap = (self.tokenizer.word_length or 1) - 1  # neighbouring k-mers would give a masked one away
        for ids, weight in ((old, -1.0), (new, sizes[0] / sizes[1] if gained else 1.0)):
            for place in range(before, len(ids) - after):
                window = self.window(len(ids), place)
                shown, within = ids[window].copy(), place - window.start
                shown[max(0, within - overlap) : within + overlap + 1] = self._mask
                passes.add(shown, within, ids[place], row, weight)

    def _letters_in(self, ids: np.ndarray) -> int:
        if self.tokenizer.word_length:
            return len(ids)
        return sum(max(1, len(word)) for word in self.tokenizer.decode(ids[:, None].tolist()))


class Causal(_LanguageScorer):
    method = "likelihood"
    shift = 1

    @cached_property
    def template(self) -> Template:
        """With a start token, if the model has one, so that the first letter has a probability too."""
        own, start = self.tokenizer.template(1), self.backbone.start_id
        before = own.specials[0] if len(own.specials[0]) or start is None else np.array([start], dtype=np.int32)
        return Template([before, before[:0]], [np.zeros_like(before), before[:0]], [0])

    def __call__(self, variants: Sequence[Variant], advance: Advance) -> np.ndarray:
        scores, passes, done = np.zeros(len(variants)), _Passes(), 0
        for row, variant in enumerate(variants):
            if variant.edits:
                self._compare(variant, row, passes, scores)
            if passes.size > _TOKENS_AT_ONCE or row + 1 == len(variants):
                self.run(passes, scores)
                advance(row + 1 - done)
                done = row + 1
        return scores

    def _compare(self, variant: Variant, row: int, passes: _Passes, scores: np.ndarray) -> None:
        """What comes before the first change is as likely in both. Edits that fit no one window are summed."""
        old, new, before, after = self.both_sides(variant)
        longest = max(len(old), len(new))
        start = min(before, self.window(longest, (before + longest - after) // 2).start)
        cut = max(0, longest - start - self.room)
        if cut > after and len(variant.edits) > 1:
            for edit in variant.edits:
                self._compare(Variant(variant.reference, (edit,)), row, passes, scores)
        elif cut > after or self.gains_unknown(old, new) or (before == start and not self.template.size):
            scores[row] = np.nan
        else:
            for ids, weight in ((old, -1.0), (new, 1.0)):
                shown = ids[start : len(ids) - cut]
                if len(places := np.arange(before - start, len(shown))):
                    passes.add(shown, places, shown[places], row, weight)
