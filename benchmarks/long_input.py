"""How the cost of a training pass grows with length: python benchmarks/long_input.py

Two layers of GENA-LM's size, forward and backward over one sequence, on one CPU thread in fp32. Time is CPU time, the
least of two passes. Memory is the peak of the tensors that a pass allocates, gradients of the weights included.
"""

import time

import machine
import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from seqtune.hub import ModelFiles
from seqtune.model.backbones import load_backbone
from seqtune.model.batch import PackedBatch

LENGTHS = (1024, 2048, 4096)
SHAPE = {
    "vocab_size": 100,
    "hidden_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "max_position_embeddings": max(LENGTHS),
}
GENA = SHAPE | {"model_type": "bert", "pre_layer_norm": True, "position_embedding_type": "rotary", "rotary_dim": 32}
BIGBIRD = {"block": 64, "num_global_blocks": 2, "num_random_blocks": 3, "different_layout_per_head": True}
MODELS = {
    "GENA-LM, dense": GENA,
    "GENA-LM, block-sparse": GENA | {"sparse_config_cls": "BigBirdSparsityConfig", "sparse_attention": BIGBIRD},
    "ModernBERT, local layers": SHAPE
    | {"model_type": "modernbert", "intermediate_size": 1152, "layer_types": ["sliding_attention"] * 2},
}


def cost(model: torch.nn.Module, length: int) -> str:
    batch = PackedBatch.of_tokens(torch.randint(100, (length,)), np.array([length]))

    def one_pass() -> float:
        start = time.process_time()
        model(batch).square().mean().backward()
        model.zero_grad()
        return time.process_time() - start

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        one_pass()
    changes = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = np.cumsum([event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())]).max()
    return f"{min(one_pass(), one_pass()):.2f} s, {peak / 2**20:,.0f} MiB"


def main() -> None:
    torch.set_num_threads(1)
    print(machine.describe(), end="\n\n")
    print("| Attention |", " | ".join(f"{length:,} tokens" for length in LENGTHS), "|")
    print("|---" * (len(LENGTHS) + 1) + "|")
    for name, config in MODELS.items():
        model = load_backbone(ModelFiles(name, config), 0.0, False)
        print(f"| {name} |", " | ".join(cost(model, length) for length in LENGTHS), "|", flush=True)


if __name__ == "__main__":
    main()
