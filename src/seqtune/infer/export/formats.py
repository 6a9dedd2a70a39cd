"""Write each format into a folder, and check what was written."""

import glob
import json
import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from seqtune.errors import UserError
from seqtune.hub import read_json
from seqtune.infer.export import building, checking, modeling_seqtune
from seqtune.infer.export.checking import Exported, Labelled
from seqtune.infer.export.tokenizing import most_tokens, save_tokenizer
from seqtune.infer.predictor import Predictor
from seqtune.model.backbones.hf import quiet_transformers
from seqtune.notices import Notice
from seqtune.runtime.random import seeded

CONFIG_KEY = "seqtune_export"
_OPSET = 18


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters log and warn about their own workings. The check of the result is what counts."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with quiet_transformers(), warnings.catch_warnings(action="ignore"), seeded(torch.device("cpu"), "export"):
            yield
    finally:
        logging.disable(level)


def description(source: Predictor) -> dict[str, Any]:
    """What a reader of the outputs needs to know."""
    card = source.trained
    found = {"task": card.task, "alphabet": card.cleaner.alphabet, "max_tokens": most_tokens(source)}
    if card.task not in (*building.POOLED, "tokens") or card.labels is None:
        return found
    scale, shift = building.scaling(source)
    thresholds = card.calibration.thresholds if card.calibration else None
    return found | {"labels": card.labels.names, "thresholds": thresholds, "applied": {"scale": scale, "shift": shift}}


def write_hf(source: Predictor, folder: Path, notices: list[Notice]) -> dict[str, Any]:
    model, card = building.build(source), source.trained
    tokenizer = _tokenizer(source, model, folder)
    auto = f"AutoModel{building.CLASSES[card.task]}"
    has_code = isinstance(model, modeling_seqtune.SeqtuneModel)
    setattr(model.config, CONFIG_KEY, description(source))
    if has_code:
        file = Path(modeling_seqtune.__file__)
        shutil.copyfile(file, folder / file.name)
        model.config.auto_map = {
            "AutoConfig": f"{file.stem}.SeqtuneConfig",
            auto: f"{file.stem}.{type(model).__name__}",
        }
    if source.task.generates:
        generation = card.recipe.generation
        settings = {"max_new_tokens": generation.max_tokens, "num_beams": generation.beams, "use_cache": not has_code}
        model.generation_config.update(**settings, pad_token_id=tokenizer.pad_token_id)
        model.generation_config.update(
            **({"length_penalty": generation.length_penalty} if generation.beams > 1 else {})
        )
    model.save_pretrained(folder)
    model = type(model).from_pretrained(folder).eval()

    def forward(arrays: dict[str, np.ndarray]) -> np.ndarray:
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        with torch.no_grad():
            return model(**tensors, **({"decoder_input_ids": tensors["input_ids"]} if card.task == "seq2seq" else {}))[
                0
            ].numpy()

    difference = checking.verify(Exported(source, tokenizer, forward), notices)
    return {"class": auto, "own_code": has_code, "largest_difference": difference}


class _Graph(nn.Module):
    def __init__(self, model: Any, task: str) -> None:
        super().__init__()
        self.model, self.task = model, task

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Any:
        more: dict[str, Any] = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        more |= {"use_cache": False} if self.task == "clm" else {}
        logits = self.model(input_ids=input_ids, attention_mask=attention_mask, **more)[0]
        if self.task in ("classification", "multilabel", "tokens"):
            return logits, checking.as_predictions(self.task, logits)
        return logits


def write_onnx(
    source: Predictor, path: Path, int8: bool, labelled: Labelled | None, notices: list[Notice]
) -> dict[str, Any]:
    """The tokenizer and the description also go inside the file, so that it can travel alone."""
    model, task, folder = building.build(source), source.trained.task, path.parent
    tokenizer = _tokenizer(source, model, folder)
    names = tokenizer.model_input_names
    exported = Exported(source, tokenizer, lambda arrays: np.zeros(0))
    example = exported.encode([column[:1] * 2 + column[-1:] for column in checking.probes(source)])
    outputs = ["last_hidden_state" if task == "electra" else "logits"]
    outputs += ["probabilities"] * (task in ("classification", "multilabel", "tokens"))
    try:
        program = torch.onnx.export(
            _Graph(model, task).eval(),
            tuple(torch.from_numpy(example[name]) for name in names),
            input_names=names,
            output_names=outputs,
            dynamic_shapes=tuple({0: "batch", 1: "tokens"} for _ in names),
            opset_version=_OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        reason = " ".join(str(error.__cause__ or error).split())[:300]
        raise UserError(f"torch cannot turn this model into ONNX ({reason}).", "Use --format hf.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[CONFIG_KEY] = json.dumps(description(source))
    if (file := folder / "tokenizer.json").is_file():
        program.model.metadata_props[file.name] = json.dumps(read_json(file))
    program.save(path)
    exported = Exported(source, tokenizer, _session(path))
    result = {"inputs": names, "outputs": outputs, "largest_difference": checking.verify(exported, notices)}
    (folder / "config.json").write_text(
        json.dumps({CONFIG_KEY: description(source)}, indent=2) + "\n", encoding="utf-8"
    )
    return result | {"int8": _quantise(exported, path, labelled) if int8 else None}


def _quantise(full: Exported, path: Path, labelled: Labelled | None) -> dict[str, Any]:
    """Replace the file by one whose weight matrices are 8-bit, and say what that costs."""
    import onnx
    from onnxruntime import quantization

    def size() -> int:
        return sum(file.stat().st_size for file in path.parent.glob(f"{glob.escape(path.name)}*"))

    before, graph, weights = size(), onnx.load(path), path.with_name(f"{path.name}.data")
    scores = labelled.scores(full) if labelled else None
    del graph.graph.value_info[:]  # the quantiser rewrites nodes, and infers their shapes again
    is_large = weights.exists()
    weights.unlink(missing_ok=True)
    # With all 8 bits, sums overflow on processors that lack VNNI.
    options = {"per_channel": True, "reduce_range": True, "use_external_data_format": is_large}
    quantization.quantize_dynamic(graph, path, ["MatMul"], **options)
    small = Exported(full.source, full.tokenizer, _session(path))
    result: dict[str, Any] = {"bytes": {"fp32": before, "int8": size()}}
    result["largest_difference"] = checking.difference(small, checking.probes(full.source))
    if labelled:
        result |= {"data": labelled.name, "rows": len(labelled.truth)}
        result["metrics"] = {"fp32": scores, "int8": labelled.scores(small)}
    return result


def _session(path: Path) -> checking.Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda arrays: session.run(None, arrays)[0]


def _tokenizer(source: Predictor, model: Any, folder: Path) -> Any:
    """Written, and read back as a user would."""
    card = source.trained
    reads_segments = getattr(model.config, "reads_segments", getattr(model.config, "type_vocab_size", 0) > 1)
    is_pair = bool(card.labels) and len(card.inputs) == 2 and card.recipe.model.pooling != "difference"
    has_segments = reads_segments and is_pair and any(source.tokenizer.template(2).input_segments)
    save_tokenizer(source, folder, ["input_ids", "attention_mask", *["token_type_ids"] * has_segments])
    return transformers.AutoTokenizer.from_pretrained(folder)
