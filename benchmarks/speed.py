"""Race seqtune against Hugging Face Trainer: the same rows, model, batch size, dropout and updates.

Each run is a process of its own, and the sides take turns. Use a quiet machine.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import machine
import public_data

from seqtune.hub import find_model

RATE = 1e-4
ESM, MINILM = "facebook/esm2_t6_8M_UR50D", "sentence-transformers/all-MiniLM-L6-v2"
BERT_TINY, BERT, T5 = "google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased", "google-t5/t5-small"
_TOKENS_IN_A_LINE = 108  # of wikitext2, on average


@dataclass(frozen=True)
class Workload:
    columns: Callable[[Path], dict[str, list[Any]]]
    rows: int  # for a masked model, lines, which are joined into blocks
    inputs: list[str]
    task: str
    model: str
    max_length: int
    batch_size: int

    def resized(self, batch_size: int | None, updates: int | None) -> "Workload":
        batch_size = batch_size or self.batch_size
        each = self.max_length / _TOKENS_IN_A_LINE if self.task == "mlm" else 1
        rows = updates * batch_size * each if updates else self.rows * batch_size / self.batch_size
        return replace(self, batch_size=batch_size, rows=round(rows))


WORKLOADS = {
    "proteins": Workload(public_data.uniprot_origin, 128, ["sequence"], "classification", ESM, 512, 16),
    "fragments": Workload(public_data.uniprot_origin, 640, ["sequence"], "classification", ESM, 102, 64),
    "pairs": Workload(public_data.stsb_training_pairs, 960, ["first", "second"], "regression", MINILM, 128, 32),
    "mlm-tiny": Workload(public_data.wikitext2_lines, 900, [], "mlm", BERT_TINY, 128, 8),
    "mlm-base": Workload(public_data.wikitext2_lines, 100, [], "mlm", BERT, 128, 8),
    "seq2seq": Workload(public_data.conala_training_pairs, 384, ["intent"], "seq2seq", T5, 128, 64),
}

_GROUPED = {"train_sampling_strategy": "group_by_length"}
# Trainer's arguments. On a GPU, the grouped ones also get `_GPU_TUNING`.
TRAINERS: dict[str, dict[str, Any]] = {
    "trainer": {},
    "trainer-bf16": {"bf16": True},
    "trainer-grouped": _GROUPED,
    "trainer-grouped-bf16": _GROUPED | {"bf16": True},
    "trainer-grouped-bf16-compile": _GROUPED | {"bf16": True, "torch_compile": True},
}
_GPU_TUNING = {"dataloader_num_workers": 4, "logging_nan_inf_filter": False}
SIDES = [*TRAINERS, "seqtune", "seqtune-compile"]
USUAL_SIDES = ["trainer", "trainer-grouped", "trainer-grouped-bf16", "seqtune"]


@dataclass(frozen=True)
class Timing:
    steps: int
    tokens: int
    loop: float
    process: float | None  # None, like `first_update`, unless the run had a process of its own
    megabytes: float | None  # the GPU's, if it used one
    first_update: float | None
    settled: float | None  # seconds for an update, over the second half
    flops: float | None
    precision: str | None

    @classmethod
    def of(cls, result: dict[str, Any], started: float | None = None, megabytes: float | None = None) -> "Timing":
        first = result.get("first_update_at")
        return cls(
            *(result["steps"], result["tokens"], result["seconds"]["train"], started and time.time() - started),
            *(result.get("gpu_megabytes") or megabytes, started and first and first - started),
            *(result.get(key) for key in ("settled", "flops", "precision")),
        )


def write_sample(workload: Workload, data: Path, path: Path) -> None:
    """A data set with too few rows is repeated."""
    columns = workload.columns(data)
    if workload.task == "mlm":
        lines = columns["text"]
    else:
        count = len(columns["label"])
        chosen = random.Random(0).sample(range(count), min(count, workload.rows))
        lines = [json.dumps({name: columns[name][row] for name in (*workload.inputs, "label")}) for row in chosen]
    path.write_text("".join(f"{line}\n" for line in islice(cycle(lines), workload.rows)), encoding="utf-8")


def seqtune_command(workload: Workload, rows: Path, out: Path, precision: str, device: str = "cpu") -> list[str]:
    flags = (
        f"--task {workload.task} --model {workload.model} --max-length {workload.max_length} --split none --epochs 1 "
        f"--batch-size {workload.batch_size} --lr {RATE} --device {device} --precision {precision} --no-baselines "
        "--set schedule.warmup_ratio=0 --set training.weight_decay=0 --set training.eval_every=1000000 --json --quiet"
    )
    if workload.task != "mlm":
        flags += " --target label --long truncate" + "".join(f" --input={name}" for name in workload.inputs)
    if workload.task == "seq2seq":
        flags += f" --set data.max_target_length={workload.max_length}"
    return [sys.executable, "-m", "seqtune", "train", str(rows), "--out", str(out), *flags.split()]


def measure(command: list[str], folder: Path) -> Timing:
    output, errors = folder / "stdout", folder / "stderr"
    started = time.time()
    with output.open("w") as stdout, errors.open("w") as stderr:
        # The models are cached by now, so neither side waits for the network.
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=os.environ | {"HF_HUB_OFFLINE": "1"})
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{errors.read_text()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Timing.of(json.loads(output.read_text().splitlines()[-1]), started, megabytes)


def run_side(side: str, workload: Workload, rows: Path, options: argparse.Namespace) -> Timing:
    with tempfile.TemporaryDirectory() as name:
        if side in TRAINERS:
            tuned = options.device == "cuda" and "grouped" in side
            settings = {key: getattr(workload, key) for key in ("inputs", "task", "model", "max_length", "batch_size")}
            settings |= {
                "lr": RATE,
                "device": options.device,
                "arguments": TRAINERS[side] | (_GPU_TUNING if tuned else {}),
            }
            # cuDNN's attention makes a plan for each new shape, so it suits only blocks of one length.
            settings["cudnn_attention"] = not tuned or workload.task == "mlm"
            script, arguments = "trainer_side.py", [str(rows), json.dumps(settings)]
        else:
            script = "seqtune_side.py"
            arguments = seqtune_command(workload, rows, Path(name, "run"), options.precision, options.device)[3:]
            arguments += ["--set", f"runtime.compile={side.endswith('compile')}"]
            os.environ["SEQTUNE_CACHE"] = str(Path(name, "cache"))  # Trainer's side also tokenizes afresh
        if not options.one_process:
            return measure([sys.executable, str(Path(__file__).with_name(script)), *arguments], Path(name))
        import seqtune_side
        import trainer_side

        gc.collect()  # the last run's model must not count toward this one's memory
        return Timing.of(
            trainer_side.run(str(rows), settings) if side in TRAINERS else seqtune_side.run(arguments, saves=False)
        )


def race(workload: Workload, options: argparse.Namespace) -> dict[str, list[Timing]]:
    find_model(workload.model).weight_files()
    timings: dict[str, list[Timing]] = {side: [] for side in options.side or USUAL_SIDES}
    with tempfile.TemporaryDirectory() as name:
        rows = Path(name, "rows.txt" if workload.task == "mlm" else "rows.jsonl")
        write_sample(workload, options.data, rows)
        for _ in range(options.repeats):
            for side, runs in timings.items():
                runs.append(run_side(side, workload, rows, options))
    if len(work := {(timing.steps, timing.tokens) for side in timings.values() for timing in side}) > 1:
        sys.exit(f"The sides did different work, as (updates, real tokens): {work}")
    return timings


def middle(runs: list[Timing], field: str) -> float | None:
    return None if getattr(runs[0], field) is None else median(getattr(run, field) for run in runs)


def report(name: str, timings: dict[str, list[Timing]], limits: dict[str, Any]) -> None:
    """Speeds are against the first side. The share of the limit is that of the second half of the updates."""
    first = next(iter(timings.values()))
    flops = next((runs[0].flops for runs in timings.values() if runs[0].flops), None)
    for side, runs in timings.items():
        loops, settled = [run.loop for run in runs], middle(runs, "settled") or 0.0
        precision = runs[0].precision or ("bf16" if "bf16" in side else "fp32")
        rate = flops and flops / runs[0].steps / settled
        cells = [
            f"{median(loops):.2f} ({min(loops):.2f} to {max(loops):.2f})",
            f"{1000 * settled:,.1f}",
            f"{runs[0].tokens / median(loops):,.0f}",
            *(_shown(middle(runs, field), ".1f") for field in ("first_update", "process")),
            _shown(middle(runs, "megabytes"), ",.0f"),
            f"{rate / 1e9:,.0f} ({rate / limits[precision]:.0%} in {precision})" if rate else "",
            *(_shown(_speed(runs, first, field), ".2f") for field in ("loop", "settled", "process")),
        ]
        print(f"| `{name}` | {side} | {' | '.join(cells)} |", flush=True)


def _speed(runs: list[Timing], against: list[Timing], field: str) -> float | None:
    ours, theirs = middle(runs, field), middle(against, field)
    return ours and theirs and theirs / ours


def _shown(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def summarise(races: list[dict[str, list[Timing]]]) -> None:
    trainers = [side for side in races[0] if side in TRAINERS]
    for side in (side for side in races[0] if trainers and side not in TRAINERS):
        speeds = [[_speed(timings[side], timings[other], "loop") or 0.0 for other in trainers] for timings in races]
        first, best = (geometric_mean(map(choose, speeds)) for choose in (lambda each: each[0], min))
        print(f"\n{side}'s loop, as a geometric mean: {first:.2f}x {trainers[0]}, {best:.2f}x Trainer at its best")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds uniprot_origin/, stsb/, wikitext2/ and conala/")
    parser.add_argument(
        "--workload", action="append", help=f"{', '.join(WORKLOADS)}; add :N for a batch of N. Default: all"
    )
    parser.add_argument("--side", action="append", choices=SIDES, help=f"default: {', '.join(USUAL_SIDES)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--updates", type=int, help="take rows for about this many")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", default="auto", help="for seqtune")
    parser.add_argument("--one-process", action="store_true", help="quicker, but times only the loop")
    options = parser.parse_args(arguments)
    chosen = {each: each.partition(":") for each in options.workload or WORKLOADS}
    if unknown := [
        each for each, (name, _, size) in chosen.items() if name not in WORKLOADS or not (size or "1").isdigit()
    ]:
        parser.error(f"there is no workload {unknown[0]}")
    precisions = sorted({"fp32", "bf16", options.precision} - {"auto"})
    limits = (machine.probe if options.one_process else machine.probe_apart)(options.device, precisions)
    rates = ", ".join(f"{limits[precision] / 1e9:,.0f} in {precision}" for precision in precisions)
    print(f"{limits['name']}; medians of {options.repeats}\nThe best matrix multiply, in GFLOP/s: {rates}\n")
    columns = ["Workload", "Side", "Loop, s", "Settled update, ms", "Real tokens/s", "First update, s", "Process, s"]
    columns += ["Peak MB", "Useful GFLOP/s", "Loop speed", "Settled speed", "Process speed"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    races = []
    for each, (name, _, size) in chosen.items():
        races.append(race(WORKLOADS[name].resized(int(size or 0), options.updates), options))
        report(each, races[-1], limits)
    summarise(races)


if __name__ == "__main__":
    main()
