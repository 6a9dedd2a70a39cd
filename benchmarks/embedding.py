"""Race `embed` against a Transformers loop that sorts by length: python benchmarks/embedding.py DATA

Both sides read the proteins of uniprot_origin that fit one window, take the mean without special tokens, and write an
npz file, at one precision. Each turn is a new process, and the sides alternate. The loop first tries several sizes of
batch on a sample, and keeps its best. "Work" leaves out the imports; "whole" is the process from start to end.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import machine
import numpy as np

MODEL = "facebook/esm2_t6_8M_UR50D"
LONGEST = 1022
BATCH_TOKENS = (1024, 4096, 16_384, 65_536)
TUNING_ROWS = 100


def transformers_loop(file: str, out: str, settings: argparse.Namespace) -> None:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False).to(settings.device).eval()
    lines = Path(file).read_text().split()
    ids, proteins = [line[1:] for line in lines[::2]], lines[1::2]
    order = sorted(range(len(proteins)), key=lambda row: -len(proteins[row]))
    vectors = np.zeros((len(proteins), model.config.hidden_size), dtype=np.float32)
    with torch.inference_mode(), torch.autocast(settings.device, torch.bfloat16, settings.precision == "bf16"):
        while order:
            size = max(1, settings.batch_tokens // (len(proteins[order[0]]) + 2))
            rows, order = order[:size], order[size:]
            texts = [proteins[row] for row in rows]
            batch = tokenizer(texts, padding=True, return_special_tokens_mask=True, return_tensors="pt")
            batch = batch.to(settings.device)
            plain = (1 - batch.pop("special_tokens_mask"))[..., None]
            vectors[rows] = ((model(**batch).last_hidden_state.float() * plain).sum(1) / plain.sum(1)).cpu().numpy()
    np.savez(out, ids=np.array(ids), embeddings=vectors)


def one_side(settings: argparse.Namespace) -> None:
    side, file, out = settings.side
    if side == "seqtune":
        import seqtune.infer.embedding
    else:
        import transformers.models.esm.modeling_esm  # noqa: F401
    clock = time.process_time if settings.cpu_time else time.perf_counter
    start = clock()
    if side == "seqtune":
        seqtune.embed(MODEL, file, out=out, device=settings.device, precision=settings.precision, quiet=True)
    else:
        transformers_loop(file, out, settings)
    print(json.dumps(clock() - start))


def timed(side: str, file: Path, batch_tokens: int, settings: argparse.Namespace) -> tuple[float, float]:
    def clock() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if settings.cpu_time else time.perf_counter()

    command = [sys.executable, __file__, *sys.argv[1:], "--batch-tokens", str(batch_tokens)]
    start = clock()
    printed = subprocess.run(
        [*command, "--side", side, file, file.with_name(f"{side}.npz")], capture_output=True, check=True
    ).stdout
    return json.loads(printed), clock() - start


def write_fasta(path: Path, proteins: list[str]) -> Path:
    path.write_text("".join(f">{number}\n{protein}\n" for number, protein in enumerate(proteins)))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("--rows", type=int, help="a random sample of this many")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=("fp32", "bf16"))
    parser.add_argument("--batch-tokens", type=int, help="the loop's, in place of trying several")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.side:
        one_side(settings)
        return
    from public_data import uniprot_origin

    proteins = [protein for protein in uniprot_origin(settings.data)["sequence"] if len(protein) <= LONGEST]
    proteins = random.Random(0).sample(proteins, settings.rows or len(proteins))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sample = write_fasta(folder / "sample.fasta", proteins[: TUNING_ROWS if settings.device == "cpu" else None])
        best = settings.batch_tokens or min(BATCH_TOKENS, key=lambda size: timed("loop", sample, size, settings)[0])
        file = write_fasta(folder / "all.fasta", proteins)
        times: dict[str, list[tuple[float, float]]] = {"seqtune": [], "loop": []}
        for turn in range(settings.turns):
            for side in list(times)[:: -1 if turn % 2 else 1]:
                times[side].append(timed(side, file, best, settings))
        ours, theirs = (np.load(folder / f"{side}.npz")["embeddings"] for side in times)
    print(f"{machine.describe()}; {settings.device}, {settings.precision}")
    print(f"{len(proteins):,} proteins, {sum(map(len, proteins)):,} residues; the loop's batches have {best:,} tokens")
    print(f"Vectors differ by at most {np.abs(ours - theirs).max():.1e}\n")
    print(f"| Median {'CPU ' * settings.cpu_time}seconds | seqtune | Transformers loop | Ratio |\n|---|---|---|---|")
    for column, name in enumerate(("Work", "Whole")):
        first, second = (statistics.median(each[column] for each in turns) for turns in times.values())
        print(f"| {name} | {first:.1f} | {second:.1f} | {second / first:.2f}x |")


if __name__ == "__main__":
    main()
