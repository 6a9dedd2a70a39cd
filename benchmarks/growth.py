"""How training's time and memory grow at ten times the rows, and at ten times the length.

ESM-2 8M learns to classify random proteins for one epoch. Each run is a process of its own. Use a quiet machine.
"""

import argparse
import json
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import machine
from speed import WORKLOADS, measure, seqtune_command

from seqtune.hub import find_model

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
SIZES = [(128, 100), (1280, 100), (128, 1000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="auto")
    precision, draws = parser.parse_args().precision, random.Random(0)
    workload = replace(WORKLOADS["proteins"], max_length=1024)
    find_model(workload.model).weight_files()
    print(f"{machine.describe()}\n\n| Rows | Residues in each | Loop, s | Peak MB |\n{'|---' * 4}|")
    for rows, length in SIZES:
        with tempfile.TemporaryDirectory() as name:
            file = Path(name, "rows.jsonl")
            table = ({"sequence": "".join(draws.choices(RESIDUES, k=length)), "label": row % 2} for row in range(rows))
            file.write_text("".join(f"{json.dumps(row)}\n" for row in table))
            arguments = seqtune_command(workload, file, Path(name, "run"), precision)[3:]
            timing = measure([sys.executable, str(Path(__file__).with_name("seqtune_side.py")), *arguments], Path(name))
        print(f"| {rows:,} | {length:,} | {timing.loop:.1f} | {timing.megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
