"""One epoch with Hugging Face Trainer at its defaults. `speed.py` runs this, and reads the JSON that it prints."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers


class Stopwatch(transformers.TrainerCallback):
    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.started = time.perf_counter()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds = time.perf_counter() - self.started


def main(rows_file: str, settings: dict[str, Any]) -> None:
    rows = [json.loads(line) for line in Path(rows_file).read_text(encoding="utf-8").splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["model"])
    columns = [[row[name] for row in rows] for name in settings["inputs"]]
    encoded = tokenizer(*columns, truncation=True, max_length=settings["max_length"])
    labels = [row["label"] for row in rows]
    classes = sorted(set(labels)) if settings["task"] == "classification" else None
    examples = [
        {name: values[place] for name, values in encoded.items()}
        | {"label": classes.index(label) if classes else label}
        for place, label in enumerate(labels)
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        settings["model"], num_labels=len(classes) if classes else 1
    )
    stopwatch = Stopwatch()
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
        )
        # Given the tokenizer, Trainer pads each batch to its longest row.
        trainer = transformers.Trainer(
            model, arguments, train_dataset=examples, processing_class=tokenizer, callbacks=[stopwatch]
        )
        steps = trainer.train().global_step
    tokens = sum(map(len, encoded["input_ids"]))
    print(json.dumps({"steps": steps, "tokens": tokens, "seconds": {"train": stopwatch.seconds}}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
