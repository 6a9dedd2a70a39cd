"""Any other Transformers encoder, padded on the way in and unpadded on the way out."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor

from seqtune.data.tokenize import Template, Tokenizer
from seqtune.errors import UserError, listing, quote
from seqtune.hub import ModelFiles
from seqtune.model.backbones.base import Backbone
from seqtune.model.batch import PackedBatch

# Weights that a checkpoint may lack because the last states do not depend on them.
_UNUSED = ("pooler", "contact_head")


class Padded(Backbone):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        config = model.config
        self.width, self.depth = config.hidden_size, getattr(config, "num_hidden_layers", 12)
        self.dropout = max(_dropout_rates(config).values(), default=0.0)
        self.padding_id = getattr(config, "pad_token_id", None) or 0
        arguments = inspect.signature(model.forward).parameters
        self.takes_mask = "attention_mask" in arguments
        self.uses_segments = "token_type_ids" in arguments and getattr(config, "type_vocab_size", 0) > 1

    @classmethod
    def load(cls, files: ModelFiles, dropout: float | None, trust_remote_code: bool) -> Self:
        with _loading(files):
            config = transformers.AutoConfig.from_pretrained(_location(files), trust_remote_code=trust_remote_code)
            if dropout is not None:
                config.update(dict.fromkeys(_dropout_rates(config), dropout))
            # Of an encoder-decoder such as T5, only the encoder is wanted.
            has_encoder = not files.has_own_code and "t5" in config.model_type
            auto = transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
            if getattr(config, "is_encoder_decoder", False) and not has_encoder:
                raise ValueError("it is an encoder-decoder")
            model, report = auto.from_pretrained(
                _location(files),
                config=config,
                dtype=torch.float32,
                trust_remote_code=trust_remote_code,
                output_loading_info=True,
            )
        if model.main_input_name != "input_ids":
            raise UserError(f"{quote(files.name, 200)} does not read sequences or text.", "Choose another model.")
        if missing := sorted(name for name in report["missing_keys"] if not any(part in name for part in _UNUSED)):
            raise UserError(
                f"the weights lack {listing(missing, 3)}.", "Check that they belong to this config.json.", files.name
            )
        return cls(model)

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        if self.takes_mask:
            states = self._states(batch)
        else:  # such a model, FNet for one, would read the padding
            states = torch.cat([self._states(batch.sequences(i, i + 1)) for i in range(len(batch.lengths))])
        return states if wanted is None else states[wanted]

    def _states(self, batch: PackedBatch) -> Tensor:
        real = torch.arange(int(batch.lengths.max()), device=batch.device) < batch.index(batch.lengths)[:, None]
        slots = (batch.sequence_of_token, batch.positions)

        def padded(values: Tensor, filler: int) -> Tensor:
            return values.new_full(real.shape, filler).index_put(slots, values)

        inputs = {"input_ids": padded(batch.tokens, self.padding_id)}
        if self.takes_mask:
            inputs["attention_mask"] = real.long()
        if self.uses_segments:
            inputs["token_type_ids"] = padded(batch.segments, 0)
        return self.model(**inputs)[0][slots]

    def save(self, folder: Path) -> None:
        with _quiet():
            self.model.save_pretrained(folder)


class TransformersTokenizer(Tokenizer):
    def __init__(self, files: ModelFiles, trust_remote_code: bool) -> None:
        with _loading(files):
            self._backend: Any = transformers.AutoTokenizer.from_pretrained(
                _location(files), trust_remote_code=trust_remote_code
            )
            vocabulary = self._backend.get_vocab()
            if vocabulary.keys() <= set(self._backend.all_special_tokens):  # what Transformers builds from no files
                raise ValueError("its tokenizer files are missing")
        super().__init__(vocabulary, self._backend.unk_token_id)

    def template(self, inputs: int) -> Template:
        example = self._backend(*["A"] * inputs, return_special_tokens_mask=True, return_token_type_ids=True)
        [probe] = self._encode_texts(["A"])
        return Template.from_example(
            example["input_ids"], example["token_type_ids"], example["special_tokens_mask"], len(probe)
        )

    def save(self, folder: Path) -> None:
        self._backend.save_pretrained(folder)

    def _encode_texts(self, texts: list[str]) -> list[list[int]]:
        ids: list[list[int]] = self._backend(texts, add_special_tokens=False, truncation=False, verbose=False)[
            "input_ids"
        ]
        return ids


def _location(files: ModelFiles) -> str:
    return files.name if files.on_hub else str(files.folder)


def _dropout_rates(config: Any) -> dict[str, float]:
    rates = {key: value for key, value in config.to_dict().items() if "dropout" in key or key.endswith("pdrop")}
    return {key: value for key, value in rates.items() if type(value) in (int, float)}


@contextmanager
def _loading(files: ModelFiles) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except Exception as error:  # Transformers, and a model's own code, can raise anything
        reason = " ".join(str(error).split())[:400]
        fix = "Check the model's files, and install any package that the message names."
        raise UserError(f"Transformers cannot load {quote(files.name, 200)} as an encoder: {reason}", fix) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Transformers reports the unused language-model head of every checkpoint; `load` checks what matters."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
