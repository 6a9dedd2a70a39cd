"""Time `seqtune check` as the rows grow tenfold: python benchmarks/reading.py [FORMAT...]"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from seqtune.data.writers import TableWriter

SIZES = (100_000, 1_000_000)
BASES = 100
CHUNK = 10_000


def write(path: Path, rows: int) -> None:
    rng, letters = random.Random(0), b"ACGT" * 64
    with TableWriter(path) as writer:
        for _ in range(rows // CHUNK):
            dna = [rng.randbytes(BASES).translate(letters).decode() for _ in range(CHUNK)]
            writer.write({"sequence": dna, "y": [round(rng.random(), 6) for _ in dna]})


def measure(path: Path, split: str) -> tuple[float, float]:
    """CPU seconds, and peak memory in MB."""
    flags = ["--target", "y", "--split", split, "--model", "scratch:tiny", "--json"]
    command = [sys.executable, "-m", "seqtune", "check", str(path), *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for suffix in sys.argv[1:] or ["csv", "jsonl", "parquet"]:
            for rows in SIZES:
                write(path := Path(folder, f"data.{suffix}"), rows)
                for split in ("none", "auto"):
                    seconds, memory = measure(path, split)
                    print(f"{suffix:8} {split} {rows:>9,} rows {seconds:6.1f} s of CPU {memory:6,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
