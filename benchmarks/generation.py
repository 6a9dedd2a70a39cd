"""Race seqtune's decoding against Transformers' `generate`, with T5-small on conala's intents, in fp32.

Both sides take the rows sorted by length, in the same batches, and they take turns. Use a quiet machine.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median

import machine
import numpy as np
import public_data
import torch
import transformers
from speed import T5

from seqtune.hub import find_model
from seqtune.model.backbones import Backbone, load_backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.generate import generate

ROWS, BATCH, NEW_TOKENS = 128, 64, 32
Rows = list[list[int]]


def with_seqtune(model: Backbone, rows: Rows, beams: int) -> Rows:
    batch = PackedBatch.of_tokens(torch.from_numpy(np.concatenate(rows)), np.array(list(map(len, rows))))
    return generate(model, batch, max_tokens=NEW_TOKENS, beams=beams)


def with_transformers(model: transformers.GenerationMixin, rows: Rows, beams: int) -> Rows:
    tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
    written = model.generate(tokens, attention_mask=tokens != 0, max_new_tokens=NEW_TOKENS, num_beams=beams)
    end = model.config.eos_token_id
    return [row[1 : row.index(end) if end in row else None] for row in written.tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds conala/")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    intents = public_data.conala_training_pairs(options.data)["intent"][:ROWS]
    texts = [f"translate English to German: {intent}" for intent in intents]
    rows = sorted(transformers.AutoTokenizer.from_pretrained(T5)(texts)["input_ids"], key=len, reverse=True)
    sides = [
        partial(with_seqtune, load_backbone(find_model(T5), None, False, language_head=True)),
        partial(with_transformers, transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)),
    ]
    print(f"{machine.describe()}\n\n| Beams | seqtune, s | Transformers, s | Ratio | Rows alike |\n{'|---' * 5}|")
    for beams in (1, 4):
        times, written = [[], []], [[], []]
        for _ in range(options.repeats):
            for number, side in enumerate(sides):
                started = time.perf_counter()
                written[number] = [row for at in range(0, ROWS, BATCH) for row in side(rows[at : at + BATCH], beams)]
                times[number].append(time.perf_counter() - started)
        (ours, theirs), alike = map(median, times), sum(one == other for one, other in zip(*written, strict=True))
        print(f"| {beams} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}x | {alike} of {ROWS} |", flush=True)


if __name__ == "__main__":
    main()
