"""Name the hardware and versions behind a figure."""

import subprocess
import sys

_PROBE = """
import torch, transformers
features = torch.cpu.get_capabilities()
bf16 = " with bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else ""
print(f"{features.get('cpu_name')}, {torch.backends.cpu.get_cpu_capability()}{bf16},",
      f"{torch.get_num_threads()} threads;",
      f"torch {torch.__version__}, Transformers {transformers.__version__}")
"""


def describe() -> str:
    # In a process of its own: a child inherits its parent's peak memory, so the parent must stay small.
    return subprocess.check_output([sys.executable, "-c", _PROBE], text=True).strip()
