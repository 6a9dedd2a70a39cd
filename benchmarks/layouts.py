"""What chained rounds cost, and what a second process gains. Use a quiet machine."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

import machine
from speed import WORKLOADS, Timing, measure, seqtune_command, write_sample

ROUNDS, ROUND_STEPS = 80, 14


def take_turns(commands: dict[str, list[str]], folder: Path, repeats: int) -> None:
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    for repeat in range(repeats):
        for place, (name, command) in enumerate(commands.items()):
            timings[name].append(measure([*command, "--out", str(folder / f"run-{place}-{repeat}")], folder))
    for name, runs in timings.items():
        loops = [timing.loop for timing in runs]
        whole = median(timing.process for timing in runs)
        print(f"| {name} | {median(loops):.1f} ({min(loops):.1f} to {max(loops):.1f}) | {whole:.1f} |", flush=True)


def processes(data: Path, folder: Path) -> dict[str, list[str]]:
    write_sample(WORKLOADS["proteins"], data, folder / "rows.jsonl")
    command = seqtune_command(WORKLOADS["proteins"], folder / "rows.jsonl", folder, "fp32")
    return {f"`proteins`, --devices {count}": [*command, "--devices", str(count)] for count in (1, 2)}


def rounds(data: Path, folder: Path) -> dict[str, list[str]]:
    words = Path(__file__).parents[1] / "examples" / "data" / "pronunciation"
    command = [*seqtune_command(WORKLOADS["proteins"], folder, folder, "fp32")[:4], *map(str, words.glob("part*"))]
    command += (
        f"--model scratch:tiny --steps {ROUNDS * ROUND_STEPS} --batch-size 16 --split none --json --quiet".split()
    )
    chained = ["--rounds", str(ROUNDS), "--set", "training.reset_each_round=true"]
    return {f"One run of {ROUNDS * ROUND_STEPS:,} steps": command, f"{ROUNDS} rounds": [*command, *chained]}


def main() -> None:
    cases = {"processes": processes, "rounds": rounds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds uniprot_origin/")
    parser.add_argument("--case", action="append", choices=cases, help="default: both")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{machine.describe()}\n\n| Run | Loop, s | Process, s |\n|---|---|---|", flush=True)
    for name in arguments.case or cases:
        with tempfile.TemporaryDirectory() as folder:
            take_turns(cases[name](arguments.data, Path(folder)), Path(folder), arguments.repeats)


if __name__ == "__main__":
    main()
