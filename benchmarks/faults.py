"""Kill runs at random moments, damage their files, and check that each still ends as an unbroken run does.

Every attempt is the real command in a process of its own. It is forked from this one, which has imported torch already.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1"}

import sacrebleu  # noqa: F401
import scipy.optimize  # noqa: F401

import seqtune.training.run  # noqa: F401
from seqtune import cli

USUAL = "--model scratch:tiny --batch-size 8 --save-every 3 --eval-every 4 --log-every 1 --no-baselines --json --quiet"
PLATEAU = "--set schedule.kind=plateau --set schedule.patience=0 --set schedule.factor=0.5 --set training.patience=2"
SCENARIOS = {
    "regression": f"rows.csv --target noise --steps 200 {PLATEAU}",
    "classification": "rows.csv --target kind --epochs 2 --set optimizer.name=lamb --set checkpoints.keep_best=2",
    "multilabel": "rows.csv --target starts --target ends --steps 20 --precision bf16",
    "tokens": "rows.csv --target purines --steps 20 --max-length 20",
    "lora": "rows.csv --target kind --steps 20 --method lora --set model.lora_dropout=0.1",
    "frozen": "rows.csv --target purines --steps 40 --method frozen",
    "mlm": "genome.fa --task mlm --max-length 32 --steps 20",
    "clm": "genome.fa --task clm --max-length 32 --steps 20 --set optimizer.name=adafactor",
    "electra": "genome.fa --task electra --max-length 32 --steps 20",
    "seq2seq": "a.jsonl b.jsonl --rounds 4 --steps 20 --set training.reset_each_round=true",
}
SIGNALS = [signal.SIGKILL] * 7 + [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]


def write_data() -> None:
    draw = random.Random(0)

    def dna(length: int) -> str:
        return "".join(draw.choices("ACGT", k=length))

    rows = [dna(draw.randint(12, 30)) for _ in range(100)]
    lines = [
        f"{row},{draw.random():.3f},{'gc' if row[0] in 'GC' else 'at'},{row < 'C':d},{row[-1] < 'G':d}" for row in rows
    ]
    lines = [f"{line},{row.translate(str.maketrans('ACGT', 'ryry'))}" for line, row in zip(lines, rows, strict=True)]
    Path("rows.csv").write_text("\n".join(["sequence,noise,kind,starts,ends,purines", *lines]))
    Path("genome.fa").write_text(f">one\n{dna(2500)}\n")
    for name in ("a.jsonl", "b.jsonl"):
        Path(name).write_text("\n".join(json.dumps({"in": (word := dna(6)), "out": word[::-1]}) for _ in range(40)))


def attempt(scenario: str, out: Path, stop: tuple[float, int] | None = None) -> int:
    """Run the command, and send it a signal after some seconds. Returns its exit status."""
    if (child := os.fork()) == 0:
        status = 70
        try:
            for number, name in ((1, "stdout"), (2, "stderr")):
                os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
            sys.argv = ["seqtune", "train", *f"{SCENARIOS[scenario]} {USUAL}".split(), "--out", str(out)]
            cli.main()
        except SystemExit as ended:
            status = int(ended.code or 0)
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    if stop:
        time.sleep(stop[0])
        os.kill(child, stop[1])
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def outcome(run: Path) -> dict[str, Any]:
    """All of a run that must not depend on what befell it."""
    events = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
    kept = ("event", "step", "loss", "lr", "grad_norm", "metrics", "best")
    last = sorted(run.glob("checkpoints/*"))[-1:]
    files = [*(run / "model").rglob("*"), *(path for each in last for path in each.rglob("*.safetensors"))]
    return {
        "events": [[event.get(key) for key in kept] for event in events if event["event"] in ("train", "valid")],
        "metrics": json.loads((run / "metrics.json").read_text())["metrics"],
        **{str(path.relative_to(run)): hashlib.sha256(path.read_bytes()).digest() for path in files if path.is_file()},
    }


def damage(run: Path, draw: random.Random) -> Path | None:
    """Cut short, alter, zero or delete one file: in the newest checkpoint, or else anywhere in the run."""
    newest = max(run.glob("checkpoints/*"), default=None)
    place = newest if newest and draw.random() < 0.6 else run
    files = sorted(
        path
        for path in place.rglob("*")
        if path.is_file() and path.stat().st_size and path.relative_to(run).parts[0] not in ("damaged", "predictions")
    )
    if not files:
        return None
    path = draw.choice(files)
    content, how = bytearray(path.read_bytes()), draw.choice(["cut", "flip", "zero", "delete"])
    spot = draw.randrange(len(content) - 1)
    if how == "delete":
        path.unlink()
        return path
    if how == "flip":
        content[spot] ^= 1 << draw.randrange(8)
    path.write_bytes({"cut": content[:spot], "flip": content, "zero": bytes(len(content))}[how])
    return path


@dataclass(frozen=True)
class Reference:
    seconds: float
    outcome: dict[str, Any]


def unbroken(scenario: str) -> Reference:
    started = time.perf_counter()
    if attempt(scenario, Path(scenario)):
        sys.exit(f"{scenario} fails even with no fault:\n{Path('stderr').read_text()}")
    return Reference(time.perf_counter() - started, outcome(Path(scenario)))


def trial(scenario: str, reference: Reference, draw: random.Random, tally: Counter[str]) -> str | None:
    """What went wrong, if anything."""
    run, spoilt = Path("run"), set[str]()
    shutil.rmtree(run, ignore_errors=True)
    for left in range(draw.randint(1, 3), 0, -1):
        number = draw.choice(SIGNALS)
        status = attempt(scenario, run, (draw.uniform(0, reference.seconds / left), number))
        if status not in (0, -number, 128 + number):
            return f"lost: exit status {status} after {number.name}: {Path('stderr').read_text()}"
        tally[number.name] += status != 0
        tally["stopped in the middle of a save"] += any(run.glob(".incoming/*")) or (run / ".model.new").exists()
        if draw.random() < 0.6 and (path := damage(run, draw)):
            tally["files damaged"] += 1
            spoilt.update(path.relative_to(run).parts[1:2])
    whole = [int(path.name.removeprefix("step-")) for path in run.glob("checkpoints/*") if path.name not in spoilt]
    finished = (run / "metrics.json").exists()
    if status := attempt(scenario, run):
        return f"lost: exit status {status}: {Path('stderr').read_text()}"
    resumed = json.loads(Path("stdout").read_text())["resumed_from"] or 0
    tally["resumed from a checkpoint"] += resumed > 0
    if not finished and resumed < max(whole, default=0):
        return f"lost: went on from step {resumed}, though step {max(whole)} was saved"
    found, expected = outcome(run), reference.outcome
    # No command looks inside a finished run's checkpoints until it needs one.
    compared = [name for name in expected if not (name.startswith("checkpoints") and name.split("/")[1] in spoilt)]
    differing = [name for name in compared if found.get(name) != expected[name]]
    return f"changed: {', '.join(differing)}" if differing else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments, tally, references = parser.parse_args(), Counter[str](), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["SEQTUNE_CACHE"] = f"{folder}/cache"
        write_data()
        for case in range(arguments.cases):
            scenario = list(SCENARIOS)[case % len(SCENARIOS)]
            references[scenario] = references.get(scenario) or unbroken(scenario)
            if fault := trial(scenario, references[scenario], random.Random(f"{arguments.seed} {case}"), tally):
                tally[fault.partition(":")[0]] += 1
                print(f"Case {case} ({scenario}) was {fault}", file=sys.stderr, flush=True)
    print(json.dumps({"cases": arguments.cases, "lost": 0, "changed": 0} | dict(sorted(tally.items()))))
    sys.exit(bool(tally["lost"] or tally["changed"]))


if __name__ == "__main__":
    main()
