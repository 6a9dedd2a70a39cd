"""Peak memory of tokenizing a corpus and reading one shuffled epoch of it, at one size and at ten times that.

python benchmarks/corpus_memory.py [--letters N] [--characters N]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from seqtune.data.corpus import build, survey
from seqtune.data.vocabularies import new_tokenizer
from seqtune.recipe import Recipe

LENGTH, BATCH = 128, 64


def write_genome(path: Path, letters: int) -> None:
    """One record, as a chromosome is."""
    chance = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b">chromosome\n")
        for _ in range(letters // 80_000):
            lines = np.frombuffer(b"ACGT", dtype=np.uint8)[chance.integers(0, 4, (1000, 81))]
            lines[:, -1] = ord("\n")
            file.write(lines.tobytes())


def write_text(path: Path, characters: int) -> None:
    """Made-up words with Zipf's frequencies."""
    chance = np.random.default_rng(0)
    words = np.array(["".join(chance.choice(list("etaoinshrdlcum"), size)) for size in chance.integers(2, 9, 20_000)])
    weights = 1 / np.arange(1, len(words) + 1)
    with path.open("w") as file:
        while file.tell() < characters:
            file.writelines(" ".join(line) + "\n" for line in chance.choice(words, (200, 40), p=weights / sum(weights)))


def measure(path: str) -> None:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    source = survey(Recipe.from_flat({"data.train": path}), {})
    corpus = build(source, new_tokenizer(source.cleaner.alphabet, source.training_texts()), LENGTH)
    built, seconds, rows = peak(), time.process_time(), len(corpus.rows(0))
    step = next(n for n in range(int(rows * 0.618), rows) if np.gcd(n, rows) == 1)  # scatters rows with no list of them
    for first in range(0, rows, BATCH):
        corpus.pack(np.arange(first, min(first + BATCH, rows)) * step % rows)
    print(json.dumps([corpus.tokens, built, peak(), seconds, time.process_time() - seconds]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letters", type=int, default=20_000_000, help="of the smaller genome")
    parser.add_argument("--characters", type=int, default=5_000_000, help="of the smaller text")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure)
        return
    print("| Corpus | Tokens | Peak after tokenizing | Peak after an epoch | CPU to tokenize | CPU to read an epoch |")
    print("|---|---|---|---|---|---|")
    for name, write, small in [
        ("genome.fa", write_genome, options.letters),
        ("text.txt", write_text, options.characters),
    ]:
        for size in (small, 10 * small):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, name), size)
                command = [sys.executable, __file__, "--measure", str(path)]
                output = subprocess.check_output(command, env={**os.environ, "SEQTUNE_CACHE": folder})
            tokens, built, read, building, reading = json.loads(output)
            figures = f"{tokens:,} | {built:.0f} MB | {read:.0f} MB | {building:.1f} s | {reading:.1f} s"
            print(f"| {path.stem}, {size / 1e6:g} MB | {figures} |", flush=True)


if __name__ == "__main__":
    main()
