"""Related pairs from MMseqs2, for `data.cluster_with: mmseqs2`."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqtune.data import alphabets
from seqtune.errors import UserError, printable
from seqtune.splits.letters import RULES

_WITHOUT = "Leave out data.cluster_with to use seqtune's own search."
_COVERAGE = 0.5  # of either sequence, since each is the query in turn


def program(alphabet: str) -> str:
    if alphabet == "text":
        raise UserError("data.cluster_with is mmseqs2, which compares DNA and protein, but this is text.", _WITHOUT)
    if path := shutil.which("mmseqs"):
        return path
    raise UserError(
        "data.cluster_with is mmseqs2, but there is no program named mmseqs on the PATH.",
        f"Install it, for example with: apt install mmseqs2. {_WITHOUT}",
    )


def links(sequences: Sequence[str], alphabet: str, identity: float | None = None) -> np.ndarray:
    return search(sequences, alphabet, identity)[0]


def search(sequences: Sequence[str], alphabet: str, identity: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Pairs and their identities. All against all, since MMseqs2's own clustering is greedy and parts relatives."""
    nucleic = alphabets.is_nucleic(alphabet)
    options = {
        "--dbtype": 2 if nucleic else 1,
        **({"--search-type": 3, "--strand": 2, "-k": 11} if nucleic else {}),
        "--min-seq-id": identity or RULES[alphabets.family(alphabet)].identity,
        "--alignment-mode": 3,  # count identical letters, where the default would estimate them
        "-c": _COVERAGE,
        "--cov-mode": 2,
        "--format-output": "query,target,fident",
        "-v": 1,
    }
    command = [program(alphabet), "easy-search", "rows.fasta", "rows.fasta", "hits.tsv", "work"]
    command += [str(word) for option in options.items() for word in option]
    with tempfile.TemporaryDirectory(prefix="seqtune-") as folder:
        with Path(folder, "rows.fasta").open("w", encoding="ascii") as stream:
            stream.writelines(f">{row}\n{sequence}\n" for row, sequence in enumerate(sequences))
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            said = printable("\n".join((done.stdout + done.stderr).strip().splitlines()[-5:]))
            raise UserError(f"MMseqs2 ended with status {done.returncode}.\n{said}".strip(), _WITHOUT)
        hits = np.array(Path(folder, "hits.tsv").read_text(encoding="ascii").split(), float).reshape(-1, 3)
    return hits[:, :2].astype(np.int64), hits[:, 2]
