"""Write a model that works without seqtune."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtune.api.opening import Location, choose_strands, existing_run, open_predictor, table_of
from seqtune.api.streaming import refuse_bad_file
from seqtune.errors import UserError, quote
from seqtune.notices import Notice, as_json

if TYPE_CHECKING:
    from seqtune.infer.predictor import Predictor

# What one export may write and the next may not, which would then mislead.
_STALE = ("modeling_seqtune.py", "generation_config.json", "model.safetensors", "model.onnx", "model.onnx.data")


def export(
    run: Location,
    *,
    format: str = "hf",
    out: Location | None = None,
    int8: bool = False,
    data: Any = None,
    member: int | None = None,
    strands: str | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Write a Transformers folder (`hf`) or an ONNX model, and return what `seqtune export --json` prints.

    The export is run beside the model before it is put in place. `data` is labelled rows on which to score `int8`.
    """
    from seqtune.data.extras import require

    if format not in ("hf", "onnx"):
        raise UserError(f"--format is {quote(format)}.", "Use hf or onnx.")
    if (int8 and format != "onnx") or (data is not None and not int8):
        raise UserError("--int8 goes with --format onnx, and --data with --int8.", "Add or leave out a flag.")
    if format == "onnx":
        require("onnx", "onnx", "onnxscript", "onnxruntime")
    folder = Path(existing_run(run)).expanduser()
    path = Path(f"{folder.resolve().name}-{format}" if out is None else out).expanduser()
    alone = format == "onnx" and path.suffix.lower() == ".onnx"
    (refuse_bad_file if alone else _refuse_used)(path)

    predictor = choose_strands(open_predictor(run, "cpu", "fp32", trust_remote_code, quiet), strands)
    source, console = _member(predictor, member), predictor.console
    if format == "onnx" and source.trained.task == "seq2seq":
        raise UserError(
            "A seq2seq model needs a decoding loop, which one ONNX graph does not hold.", "Use --format hf."
        )

    from seqtune.console import score_table
    from seqtune.infer.export import formats, model_card
    from seqtune.infer.export.checking import Labelled

    notices, labelled = list[Notice](), None
    if int8 and source.trained.labels is None:
        message = "A language model has no labels, so the cost of int8 is given only as the change in its outputs."
        notices.append(Notice("int8-not-scored", 1, message))
    elif data is not None:
        labelled = Labelled.of_table(source, table_of(source, data, None, None, every_row=False), notices)
    elif int8:
        labelled = Labelled.of_run(source, folder, notices)
    console.say("Converting the model, and checking the result")
    target = path.parent if alone else path
    near = next(parent for parent in (target.resolve(), *target.resolve().parents) if parent.is_dir())
    with tempfile.TemporaryDirectory(prefix=".export-", dir=near) as temporary, formats.quietly():
        made = Path(temporary)
        if format == "hf":
            facts = formats.write_hf(source, made, notices)
        else:
            facts = formats.write_onnx(source, made / (path.name if alone else "model.onnx"), int8, labelled, notices)
        (made / "README.md").write_text(model_card.model_card(source, folder, format, facts), encoding="utf-8")
        files = sorted(file.name for file in made.iterdir() if not alone or file.name.startswith(path.name))
        target.mkdir(parents=True, exist_ok=True)
        for name in () if alone else _STALE:
            (target / name).unlink(missing_ok=True)
        for name in files:
            (made / name).replace(target / name)
    notices.append(Notice("export-limit", 1, model_card.limits(source)))
    console.notices(notices)
    largest = f"{facts['largest_difference']:.1e}{' before int8' * int8}"
    console.say(f"Wrote {path}. Its outputs differ from seqtune's by at most {largest}.")
    if format == "hf" and any(name.endswith(".py") for name in files):
        console.say(
            "No stock class computes this model, so load it with trust_remote_code=True. "
            "A BERT or ESM run trained with --set model.head=pooler needs no code of its own."
        )
    if cost := facts.get("int8"):
        sizes = " to ".join(f"{size / 1e6:,.2f} MB" for size in cost["bytes"].values())
        console.say(f"int8 takes the file from {sizes}, and changes outputs by up to {cost['largest_difference']:.1e}.")
        if labelled:
            console.say(f"Scores on {cost['rows']:,} rows ({labelled.name}):\n{score_table(cost['metrics'])}")
    result = {"run": os.fspath(run), "task": source.trained.task, "format": format, "out": str(path), "files": files}
    return result | facts | {"warnings": as_json(notices)}


def _member(predictor: Predictor, member: int | None) -> Predictor:
    _ = predictor.trained
    count = len(predictor.members)
    if member is None and count > 1:
        problem = f"This run predicts the mean of {count} models, and an export holds one."
        raise UserError(problem, f"Export each with --member 1 to {count}, and average their predictions.")
    if member is not None and not 1 <= member <= count:
        raise UserError(f"--member is {member}, but the run has {count}.", "Count from 1.")
    return predictor.members[(member or 1) - 1]


def _refuse_used(folder: Path) -> None:
    """Only an earlier export is replaced."""
    config = folder / "config.json"
    is_export = (
        config.is_file() and b'"seqtune_export"' in config.read_bytes() and not (folder / "seqtune.json").exists()
    )
    if folder.exists() and not (folder.is_dir() and (is_export or not any(folder.iterdir()))):
        raise UserError("this is neither an empty folder nor an earlier export.", "Choose another --out.", str(folder))
