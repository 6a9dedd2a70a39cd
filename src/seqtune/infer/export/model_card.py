"""The README.md of an export: what the model is, how to run it, and where it stops."""

import json
import re
import textwrap
from pathlib import Path
from typing import Any

from seqtune.console import score_table
from seqtune.data import alphabets
from seqtune.data.stretch import Stretch
from seqtune.hub import read_json
from seqtune.infer.export.building import POOLED
from seqtune.infer.export.formats import CONFIG_KEY
from seqtune.infer.export.tokenizing import takes_kmers
from seqtune.infer.predictor import Predictor
from seqtune.recipe import read_recipe

_PIPELINES = dict.fromkeys(POOLED, "text-classification")
_PIPELINES |= {"tokens": "token-classification", "mlm": "fill-mask", "clm": "text-generation"}
_EXAMPLES = {"dna": "ACGTTGCAAGGTAAGTC", "protein": "MKTAYIAKQRQISFVK", "text": "A short example."}
_MEANINGS = {
    "regression": "`logits` are the predictions, in the target's own units: the scaling of training is already undone.",
    "classification": "The softmax of `logits` gives each class's calibrated probability.",
    "multilabel": "The sigmoid of `logits` gives each label's calibrated probability.",
    "tokens": "`logits` has a row for each token, special ones included. A letter takes the label of the token that "
    "holds it, and a word that of its first token.",
    "mlm": "`logits` scores every word of the vocabulary for each token.",
    "clm": "`logits` scores the token that follows each token.",
    "seq2seq": "`generate` uses the settings of training.",
    "electra": "This is ELECTRA's encoder, without its generator or head. It gives a state for each token.",
}
_ACTIVATIONS = {"classification": ".softmax(-1)", "tokens": ".softmax(-1)", "multilabel": ".sigmoid()"}


def limits(source: Predictor) -> str:
    """Where the export and `predict` part."""
    data, pooling = source.trained.recipe.data, source.trained.recipe.model.pooling
    if pooling in ("variable", "mutated"):
        start = "The export reads only variants that are as long as their parent, and gives NaN for others."
        if stretch := Stretch.of(source.recipe):
            return f"{start} Give it whole rows. It reads {stretch}, and ignores any change elsewhere with no warning."
        return start
    if pooling == "difference":
        return f"The export reads at most {data.max_length:,} tokens in each half of a pair, and gives NaN beyond that."
    start = f"The export reads at most {data.max_length:,} tokens a row, special ones included. "
    if data.long == "window" and len(source.trained.inputs) == 1 and source.trained.task in (*POOLED, "tokens"):
        return f"{start}seqtune reads longer rows in windows. Truncating them instead gives other predictions."
    return f"{start}Truncate longer rows."


def model_card(source: Predictor, run: Path, format: str, facts: dict[str, Any]) -> str:
    card, base = source.trained, _base_model(run)
    alphabet = card.cleaner.alphabet
    heading = {"library_name": "transformers" if format == "hf" else "onnx", "tags": ["seqtune", alphabet]}
    heading |= {
        key: value for key, value in (("pipeline_tag", _PIPELINES.get(card.task)), ("base_model", base)) if value
    }
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in heading.items()), "---"]),
        f"# A {card.task} model for {alphabets.NAMES[alphabet]}",
        f"Trained with seqtune{f' from `{base}`' if base else ''}. It runs without seqtune.",
        "## Use",
        f"```python\n{_example(source)}\n{_code(card.task, format, facts)}\n```",
        _MEANINGS[card.task],
    ]
    if card.labels and card.task != "seq2seq":
        parts += ["The outputs, in order:", _block(json.dumps(card.labels.names, ensure_ascii=False))]
    if card.calibration:
        rule = "each label that reaches its threshold"
        rule = "the class whose probability is highest over its threshold" if card.task == "classification" else rule
        thresholds = json.dumps([round(each, 4) for each in card.calibration.thresholds])
        parts += [f"seqtune predicts {rule}. They are in `config.json`, under `{CONFIG_KEY}`:", _block(thresholds)]
    cleans = " The tokenizer ignores letter case" + ", and reads U and T alike" * alphabets.is_nucleic(alphabet) + "."
    parts += ["## Limits", limits(source) + cleans * (alphabet != "text")]
    if (path := run / "metrics.json").is_file() and (scores := read_json(path).get("metrics")):
        parts += ["## Scores of the run", _block(score_table(scores))]
    parts += [
        "## Check",
        f"On made-up rows, outputs differed from seqtune's by at most {facts['largest_difference']:.1e}.",
    ]
    if int8 := facts.get("int8"):
        parts[-1] += f" With the weights in 8 bits, as they are here, that became {int8['largest_difference']:.1e}."
        if "metrics" in int8:
            parts += [f"Scores on {int8['rows']:,} labelled rows:", _block(score_table(int8["metrics"]))]
    return "\n\n".join(parts) + "\n"


def _block(text: str) -> str:
    """Indented, so that no label is read as Markdown."""
    return textwrap.indent(text, "    ")


def _base_model(run: Path) -> str | None:
    """Only a hub name: a local path means nothing to the reader."""
    name = (run / "recipe.yaml").is_file() and read_recipe(run / "recipe.yaml").model.name
    return name if name and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not Path(name).exists() else None


def _example(source: Predictor) -> str:
    card = source.trained
    text = card.recipe.model.parent or _EXAMPLES[alphabets.family(card.cleaner.alphabet)]
    lines = [f"rows = {json.dumps([text])}"]
    if k := takes_kmers(source):
        lines.append(f'rows = [" ".join(row[i : i + {k}] for i in range(len(row) - {k - 1})) for row in rows]')
    is_pair = card.labels and len(card.inputs) == 2
    return "\n".join([*lines, "inputs = [rows, rows]  # the first and second halves" if is_pair else "inputs = [rows]"])


def _code(task: str, format: str, facts: dict[str, Any]) -> str:
    if format == "onnx":
        return (
            "\nimport onnxruntime\nfrom transformers import AutoTokenizer\n\n"
            'batch = AutoTokenizer.from_pretrained(".")(*inputs, padding=True, return_tensors="np")\n'
            'session = onnxruntime.InferenceSession("model.onnx")\n'
            f'[result] = session.run(["{facts["outputs"][-1]}"], dict(batch))'
        )
    trust = ", trust_remote_code=True" * facts["own_code"]
    result = f"model(**batch).{'last_hidden_state' if task == 'electra' else 'logits'}{_ACTIVATIONS.get(task, '')}"
    if task in ("clm", "seq2seq"):
        result = "tokenizer.batch_decode(model.generate(**batch), skip_special_tokens=True)"
    return (
        f"\nfrom transformers import {facts['class']}, AutoTokenizer\n\n"
        f'tokenizer = AutoTokenizer.from_pretrained("."{trust})\n'
        f'model = {facts["class"]}.from_pretrained("."{trust})\n'
        'batch = tokenizer(*inputs, padding=True, return_tensors="pt")\n'
        f"result = {result}"
    )
