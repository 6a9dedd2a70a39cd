"""One epoch with Hugging Face Trainer. `speed.py` runs this, and reads the JSON that it prints."""

import json
import sys
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from stopwatch import Stopwatch

Examples = list[dict[str, Any]]


class Timed(transformers.TrainerCallback):
    def on_train_begin(self, arguments: Any, state: Any, *others: Any, **named: Any) -> None:
        self.stopwatch = Stopwatch(state.max_steps, arguments.device.type)

    def on_step_end(self, arguments: Any, state: Any, *others: Any, **named: Any) -> None:
        self.stopwatch.after(state.global_step)


@lru_cache(maxsize=1)
def tokenized(rows_file: str, model: str, task: str, inputs: tuple[str, ...], limit: int) -> tuple[Any, Examples]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    lines = Path(rows_file).read_text(encoding="utf-8").splitlines()
    if task == "mlm":
        encoded = tokenizer(lines, add_special_tokens=False, verbose=False)["input_ids"]
        stream = [token for line in encoded for token in (tokenizer.sep_token_id, *line)][1:]
        blocks = (stream[start : start + limit - 2] for start in range(0, len(stream), limit - 2))
        return tokenizer, [{"input_ids": [tokenizer.cls_token_id, *block, tokenizer.sep_token_id]} for block in blocks]

    distinct = list(dict.fromkeys(lines))
    rows, cut = [json.loads(line) for line in distinct], {"truncation": True, "max_length": limit}
    encoded = tokenizer(*([row[name] for row in rows] for name in inputs), **cut)
    labels = [row["label"] for row in rows]
    if task == "classification":
        labels = list(map(sorted(set(labels)).index, labels))
    elif task == "seq2seq":
        labels = tokenizer(text_target=labels, **cut)["input_ids"]
    columns = {**encoded, "labels": labels}
    examples = {line: {name: values[place] for name, values in columns.items()} for place, line in enumerate(distinct)}
    return tokenizer, [examples[line] for line in lines]


def run(rows_file: str, settings: dict[str, Any]) -> dict[str, Any]:
    task, name = settings["task"], settings["model"]
    tokenizer, examples = tokenized(rows_file, name, task, tuple(settings["inputs"]), settings["max_length"])
    # Each collator pads a batch to its longest row.
    if task == "mlm":
        model = transformers.AutoModelForMaskedLM.from_pretrained(name)
        collator: Any = transformers.DataCollatorForLanguageModeling(tokenizer)
    elif task == "seq2seq":
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    else:
        outputs = len({example["labels"] for example in examples}) if task == "classification" else 1
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=outputs)
        collator = transformers.DataCollatorWithPadding(tokenizer)
    timed, with_cudnn = Timed(), torch.backends.cuda.cudnn_sdp_enabled()
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=settings["batch_size"],
            learning_rate=settings["lr"],
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=settings["device"] == "cpu",
            **settings["arguments"],
        )
        trainer = transformers.Trainer(model, arguments, collator, examples, callbacks=[timed])
        trainer.remove_callback(transformers.PrinterCallback)
        torch.backends.cuda.enable_cudnn_sdp(with_cudnn and settings["cudnn_attention"])
        trainer.train()
        torch.backends.cuda.enable_cudnn_sdp(with_cudnn)
    counted = ["input_ids", "labels"] if task == "seq2seq" else ["input_ids"]
    return timed.stopwatch.reading() | {"tokens": sum(len(example[key]) for example in examples for key in counted)}


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], json.loads(sys.argv[2]))))
