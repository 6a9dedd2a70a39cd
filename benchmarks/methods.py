"""Measure the time and memory of LoRA and of a frozen backbone beside full tuning, on the same rows and updates.

Each run is a process of its own, and the methods take turns. Use a quiet machine.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import machine
from safetensors import safe_open
from speed import WORKLOADS, Timing, measure, seqtune_command, write_sample

from seqtune.hub import find_model

METHODS = ("full", "lora", "frozen")


def trained_weights(run: Path) -> int:
    """AdamW keeps one running mean for each."""
    with safe_open(max(run.glob("checkpoints/*/optimizer.safetensors")), "np") as state:
        names = state.keys()
        return sum(state.get_tensor(name).size for name in names if name.startswith("exp_avg/"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds uniprot_origin/ and stsb/")
    parser.add_argument("--workload", choices=WORKLOADS, default="fragments")
    parser.add_argument("--model", help="in place of the workload's")
    parser.add_argument("--updates", type=int, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    workload = WORKLOADS[arguments.workload].resized(None, arguments.updates)
    workload = replace(workload, model=arguments.model or workload.model)
    find_model(workload.model).weight_files()
    timings: dict[str, list[Timing]] = {method: [] for method in METHODS}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sample(workload, arguments.data, rows := folder / "rows.jsonl")
        for repeat in range(arguments.repeats):
            for method in METHODS:
                command = seqtune_command(workload, rows, folder / f"{method}-{repeat}", arguments.precision)
                timings[method].append(
                    measure([*command, f"--method={method}", f"--epochs={arguments.epochs}"], folder)
                )
        trained = {method: trained_weights(folder / f"{method}-0") for method in METHODS}
    print(f"{machine.describe()}; `{arguments.workload}`, {arguments.epochs} epochs in {arguments.precision}\n")
    print("| Method | Trained weights | An epoch's updates, s | Process, s | Peak MB |")
    print("|---" * 5 + "|")
    for method, runs in timings.items():
        loop, process, peak = (median(getattr(run, key) for run in runs) for key in ("loop", "process", "megabytes"))
        print(f"| `{method}` | {trained[method]:,} | {loop / arguments.epochs:.2f} | {process:.1f} | {peak:,.0f} |")


if __name__ == "__main__":
    main()
