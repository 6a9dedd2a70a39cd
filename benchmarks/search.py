"""Search with default settings on TATA promoters, and print the test score and the steps that pruning saved."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import machine
from public_data import ready_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds gue_prom_300_tata")
    parser.add_argument("--out", default="runs/search-benchmark", help="the same folder again resumes")
    parser.add_argument("--trials", default="8")
    arguments = parser.parse_args()
    files = ready_split(arguments.data / "gue_prom_300_tata", "train", "dev", "test")
    command = [sys.executable, "-m", "seqtune", "tune", files["data"], "--valid", files["valid"], "--test"]
    command += [files["test"], "--target", "label", "--trials", arguments.trials, "--out", arguments.out, "--json"]
    result = json.loads(subprocess.check_output(command))
    seconds, search = os.times().children_user + os.times().children_system, result["search"]

    print(f"{machine.describe()}\n\n| Trial | State | Validation MCC by rung | Steps |\n|---|---|---|---|")
    for trial in result["trials"]:
        scores = ", ".join(f"{score:.3f}" for score in trial["rung_scores"])
        print(f"| {trial['number']} | {trial['state']} | {scores} | {trial['steps']:,} of {trial['planned_steps']:,} |")
    low, high = result["intervals"]["test"]["mcc"]
    print(f"\nTrial {search['winner']} wins: test MCC {result['metrics']['test']['mcc']:.3f} ({low:.3f} to {high:.3f})")
    share = search["steps"] / search["planned_steps"]
    print(f"{search['steps']:,} steps of {search['planned_steps']:,} ({share:.0%}), in {seconds:.0f} s of CPU")


if __name__ == "__main__":
    main()
