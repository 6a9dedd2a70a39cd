"""Zero-shot variant scores against ProteinGym's published figures: python benchmarks/zero_shot.py DATA"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from scipy.stats import spearmanr

MODEL = "facebook/esm2_t6_8M_UR50D"
PUBLISHED = {"dms_dnja1": ("DNJA1", 0.827), "dms_blat": ("BLAT", 0.399)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("--method", default="masked-marginals")
    arguments = parser.parse_args()
    print("| Scan | Mutants | Spearman | Published |\n|---|---|---|---|")
    for name, (start, published) in PUBLISHED.items():
        folder = arguments.data / name
        command = ["variants", MODEL, next(folder.glob(f"{start}*")), "--reference", folder / "wild_type.fasta"]
        command += ["--mutation", "mutant", "--method", arguments.method, "--json", "--quiet"]
        rows = json.loads(subprocess.check_output([sys.executable, "-m", "seqtune", *command]))["variants"]
        found = spearmanr([row["score"] for row in rows], [float(row["DMS_score"]) for row in rows]).statistic
        print(f"| `{name}` | {len(rows):,} | {found:.4f} | {published} |", flush=True)


if __name__ == "__main__":
    main()
