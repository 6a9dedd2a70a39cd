"""Race seqtune against Hugging Face Trainer on the CPU: the same rows, model, batch size, dropout and updates.

Each run is a process of its own, and the two sides take turns. Use a quiet machine.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import machine
import public_data

from seqtune.hub import find_model

RATE = 1e-4
ESM, MINILM = "facebook/esm2_t6_8M_UR50D", "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Workload:
    columns: Callable[[Path], dict[str, list[Any]]]
    rows: int
    inputs: list[str]
    task: str
    model: str
    max_length: int
    batch_size: int


WORKLOADS = {
    "proteins": Workload(public_data.uniprot_origin, 128, ["sequence"], "classification", ESM, 512, 16),
    "fragments": Workload(public_data.uniprot_origin, 640, ["sequence"], "classification", ESM, 102, 64),
    "pairs": Workload(public_data.stsb_training_pairs, 960, ["first", "second"], "regression", MINILM, 128, 32),
}


@dataclass(frozen=True)
class Timing:
    steps: int
    tokens: int
    loop: float
    process: float
    megabytes: float


def write_sample(workload: Workload, data: Path, path: Path) -> None:
    columns = workload.columns(data)
    chosen = random.Random(0).sample(range(len(columns["label"])), workload.rows)
    rows = ({name: columns[name][row] for name in (*workload.inputs, "label")} for row in chosen)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def seqtune_command(workload: Workload, rows: Path, out: Path, precision: str) -> list[str]:
    flags = (
        f"--target label --task {workload.task} --model {workload.model} --max-length {workload.max_length} "
        f"--long truncate --split none --epochs 1 --batch-size {workload.batch_size} --lr {RATE} --device cpu "
        f"--precision {precision} --set schedule.warmup_ratio=0 --set training.weight_decay=0 --json --quiet"
    )
    inputs = [f"--input={name}" for name in workload.inputs]
    return [sys.executable, "-m", "seqtune", "train", str(rows), "--out", str(out), *inputs, *flags.split()]


def trainer_command(workload: Workload, rows: Path) -> list[str]:
    settings = {name: getattr(workload, name) for name in ("inputs", "task", "model", "max_length", "batch_size")}
    script = Path(__file__).with_name("trainer_side.py")
    return [sys.executable, str(script), str(rows), json.dumps(settings | {"lr": RATE, "device": "cpu"})]


def measure(command: list[str], folder: Path) -> Timing:
    output, errors = folder / "stdout", folder / "stderr"
    started = time.perf_counter()
    with output.open("w") as stdout, errors.open("w") as stderr:
        # The models are cached by now, so neither side waits for the network.
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=os.environ | {"HF_HUB_OFFLINE": "1"})
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{errors.read_text()}")
    result = json.loads(output.read_text().splitlines()[-1])
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Timing(result["steps"], result["tokens"], result["seconds"]["train"], seconds, megabytes)


def race(workload: Workload, data: Path, repeats: int, precision: str) -> dict[str, list[Timing]]:
    find_model(workload.model).weight_files()
    timings: dict[str, list[Timing]] = {"Trainer": [], "seqtune": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = folder / "rows.jsonl"
        write_sample(workload, data, rows)
        for repeat in range(repeats):
            timings["Trainer"].append(measure(trainer_command(workload, rows), folder))
            timings["seqtune"].append(measure(seqtune_command(workload, rows, folder / str(repeat), precision), folder))
    if len(work := {(timing.steps, timing.tokens) for side in timings.values() for timing in side}) > 1:
        sys.exit(f"The sides did different work, as (updates, real tokens): {work}")
    return timings


def report(name: str, timings: dict[str, list[Timing]]) -> None:
    def middle(side: str, field: str) -> float:
        return median(getattr(timing, field) for timing in timings[side])

    for side, runs in timings.items():
        loops = [timing.loop for timing in runs]
        cells = [
            f"{median(loops):.1f} ({min(loops):.1f} to {max(loops):.1f})",
            f"{runs[0].tokens / median(loops):,.0f}",
            f"{middle(side, 'process'):.1f}",
            f"{middle(side, 'megabytes'):,.0f}",
            *(f"{middle('Trainer', field) / middle(side, field):.2f}x" for field in ("loop", "process")),
        ]
        print(f"| `{name}` | {side} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds uniprot_origin/ and stsb/")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", default="fp32", help="for seqtune; Trainer's default is fp32")
    arguments = parser.parse_args()
    print(f"{machine.describe()}; seqtune in {arguments.precision}; medians of {arguments.repeats}\n")
    print("| Workload | Side | Loop, s | Real tokens/s | Process, s | Peak MB | Loop speed | Process speed |")
    print("|---" * 8 + "|", flush=True)
    for name in arguments.workload or WORKLOADS:
        report(name, race(WORKLOADS[name], arguments.data, arguments.repeats, arguments.precision))


if __name__ == "__main__":
    main()
