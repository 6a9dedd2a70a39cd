"""How many planted families the split tears, how long it takes, and how it compares with MMseqs2.

python benchmarks/splits.py families --rows 100000
python benchmarks/splits.py unrelated --rows 1000000
python benchmarks/splits.py mmseqs2 --data ../shared/data
"""

import argparse
import os
import random
import sys
from pathlib import Path

import numpy as np
from public_data import uniprot_origin

from seqtune import splits
from seqtune.data.readers.memory import from_memory
from seqtune.recipe import DataSettings
from seqtune.splits import clusters, mmseqs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import families


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def split(rows: list[str], alphabet: str, **settings: object) -> tuple[splits.Split, float]:
    tables = {"train": [from_memory({"sequence": rows})], "valid": [], "test": []}
    request = splits.Request(0, DataSettings(**settings), tables, [rows], alphabet, np.zeros(len(rows), int), None)
    started = cpu_seconds()
    return splits.assign(request), cpu_seconds() - started


def share_divided(family: list[int], labels: np.ndarray) -> float:
    pairs = np.unique(np.column_stack([family, labels]), axis=0)
    return float((np.unique(pairs[:, 0], return_counts=True)[1] > 1).mean())


def planted_families(rows: int, only: str) -> None:
    print("| Families | In several clusters | Torn by the split | Clusters that mix families | CPU seconds |")
    for name, (alphabet, make) in families.FAMILIES.items():
        if only in name:
            sequences, family = families.planted(make, rows)
            result, seconds = split(sequences, alphabet)
            divided, torn = share_divided(family, result.groups), share_divided(family, result.parts)
            mixed = share_divided(result.groups.tolist(), np.array(family))
            print(f"| {name} | {divided:.2%} | {torn:.2%} | {mixed:.2%} | {seconds:.1f} |", flush=True)


def unrelated(rows: int) -> None:
    rng = random.Random(0)
    for length in (9, 50):
        result, seconds = split([families.dna(rng, length) for _ in range(rows)], "dna")
        print(f"{rows:,} rows of {length} bases: {len(set(result.groups.tolist())):,} clusters, {seconds:.1f} CPU s")


def against_mmseqs2(data: Path) -> None:
    proteins = uniprot_origin(data)["sequence"]
    started = cpu_seconds()
    links, identities = mmseqs.search(proteins, "protein")
    print(f"MMseqs2: {cpu_seconds() - started:.0f} CPU s")
    theirs = clusters.connected(len(proteins), links)
    own, seconds = split(proteins, "protein")
    print(f"seqtune: {seconds:.1f} CPU s")
    for name, groups in (("MMseqs2", theirs), ("seqtune", own.groups)):
        print(f"{name}: {len(np.unique(groups)):,} clusters, the largest of {np.bincount(groups).max()}")
    shuffled = split(proteins, "protein", split="random")[0]
    print("| Identity | MMseqs2's pairs | In one cluster | Test rows with a partner in training: auto | random |")
    for lowest, highest in ((0.6, 1.01), (0.5, 0.6), (0.4, 0.5), (0.3, 0.4)):
        chosen = (identities >= lowest) & (identities < highest) & (links[:, 0] != links[:, 1])
        pairs = np.unique(np.sort(links[chosen], axis=1), axis=0)
        together, ends = (own.groups[pairs[:, 0]] == own.groups[pairs[:, 1]]).mean(), np.r_[pairs, pairs[:, ::-1]]
        leaking = [
            f"{len(np.unique(ends[(each.parts[ends] == (splits.TEST, splits.TRAIN)).all(axis=1), 0]))} of "
            f"{np.count_nonzero(each.parts == splits.TEST)}"
            for each in (own, shuffled)
        ]
        print(f"| {lowest:.0%} to {min(highest, 1):.0%} | {len(pairs):,} | {together:.1%} | {' | '.join(leaking)} |")
    same = [np.equal.outer(each, each)[np.triu_indices(len(proteins), 1)] for each in (own.groups, theirs)]
    print(f"Of {same[0].sum():,} pairs in seqtune's clusters, {same[1][same[0]].mean():.1%} are in one of MMseqs2's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["families", "unrelated", "mmseqs2"])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only", default="", help="only the families whose name has this in it")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    if arguments.what == "families":
        planted_families(arguments.rows, arguments.only)
    elif arguments.what == "unrelated":
        unrelated(arguments.rows)
    else:
        against_mmseqs2(arguments.data)
