"""Any other Transformers encoder or causal model, padded on the way in and unpadded on the way out."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from seqtune.data.tokenize import Template, Tokenizer
from seqtune.errors import UserError, listing, quote
from seqtune.hub import ModelFiles
from seqtune.hub.configs import reserved_positions
from seqtune.model.backbones.base import EXTRAS, Backbone, Decoding, new_head_notice
from seqtune.model.batch import PackedBatch
from seqtune.model.weights import read_weights

# Weights that a checkpoint may lack because the last states do not depend on them.
_UNUSED = ("pooler", "contact_head")


class Padded(Backbone):
    def __init__(self, model: Any, files: ModelFiles, language_head: bool) -> None:
        config = model.config
        super().__init__(config.to_dict() | files.config)
        self.model, self.language_head = model, language_head
        self.width, self.depth = config.hidden_size, getattr(config, "num_hidden_layers", 12)
        self.dropout = max(_dropout_rates(config).values(), default=0.0)
        self.position_limit = files.length_limit
        self.numbers_itself = reserved_positions(files.config) > 0  # its positions do not start from 0
        self.padding_id = getattr(config, "pad_token_id", None) or 0
        self.arguments = set(inspect.signature(self.body.forward).parameters)
        self.uses_segments = "token_type_ids" in self.arguments and getattr(config, "type_vocab_size", 0) > 1
        for block in self.blocks():
            block.forward = _Recomputed(block.forward, self)

    @classmethod
    def load(cls, files: ModelFiles, dropout: float | None, trust_remote_code: bool, language_head: bool) -> Self:
        rotary = any(key.startswith("rope") or "rotary" in f"{key}{value}" for key, value in files.config.items())
        if files.grows and files.folder is not None and not rotary:
            raise UserError(f"seqtune cannot add positions to {quote(files.name, 200)}.", "Lower --max-length.")
        weights = read_weights([files.weights]) if files.weights else None
        with _loading(files):
            config = _config(files, trust_remote_code)
            if dropout is not None:
                config.update(dict.fromkeys(_dropout_rates(config), dropout))
            auto = _auto_class(files, config, language_head)
            options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
            if files.folder is not None and weights is None:
                model, report = auto.from_pretrained(_location(files), trust_remote_code=trust_remote_code, **options)
            else:
                model = auto.from_config(config, dtype=torch.float32, trust_remote_code=trust_remote_code)
                report = {"missing_keys": []}
                if weights is not None:
                    model, report = type(model).from_pretrained(None, state_dict=weights, **options)
        if model.main_input_name != "input_ids":
            raise UserError(f"{quote(files.name, 200)} does not read sequences or text.", "Choose another model.")
        backbone = cls(model, files, language_head)
        missing = sorted(name for name in report["missing_keys"] if not any(part in name for part in _UNUSED))
        if lost := [name for name in missing if not language_head or name.startswith(backbone._prefix)]:
            raise UserError(
                f"the weights lack {listing(lost, 3)}.", "Check that they belong to this config.json.", files.name
            )
        if missing:
            backbone.notices.append(new_head_notice(files.name))
        backbone.extras = {
            name: tensor.clone()
            for name, tensor in backbone.body.state_dict().items()
            if name.startswith(EXTRAS) and name not in report["missing_keys"] and files.folder is not None
        }
        return backbone

    @property
    def body(self) -> Any:
        return self.model.base_model if self.language_head else self.model

    @property
    def words(self) -> nn.Embedding:  # type: ignore[override]
        return self.model.get_input_embeddings()

    @property
    def logit_count(self) -> int:
        return self.vocabulary_size if self.language_head else 0

    @property
    def _prefix(self) -> str:
        return f"{self.model.base_model_prefix}."

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None, layer: int | None = None) -> Tensor:
        self.check_layer(layer)
        found = []
        for part in self._parts(batch):
            outputs = self.body(**self.inputs(part), **({} if layer is None else {"output_hidden_states": True}))
            found.append((outputs[0] if layer is None else outputs.hidden_states[layer])[_slots(part)])
        states = torch.cat(found)
        return states if wanted is None else states[wanted]

    def token_logits(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        if not self.language_head:
            raise TypeError("This backbone was loaded without its language head.")
        if len(parts := self._parts(batch)) > 1:
            logits = torch.cat([self.token_logits(part) for part in parts])
            return logits if wanted is None else logits[wanted]
        slots = tuple(index if wanted is None else index[wanted] for index in _slots(batch))
        narrowed = []

        def keep_wanted(module: nn.Module, inputs: Any, outputs: Any) -> None:
            # Every head treats tokens one by one, so it can be handed the wanted ones as a single sequence.
            if isinstance(outputs, dict) and "last_hidden_state" in outputs:
                outputs["last_hidden_state"] = outputs["last_hidden_state"][slots][None]
                narrowed.append(True)

        with self.body.register_forward_hook(keep_wanted):
            logits = self.model(**self.inputs(batch)).logits
        return logits[0] if narrowed else logits[slots]

    def start_decoding(self, batch: PackedBatch) -> Decoding:
        if self.kind != "causal" or not self.language_head:
            raise TypeError("Only a causal model that was loaded with its language head can generate.")
        return _PaddedDecoding(self, batch)

    def inputs(self, batch: PackedBatch) -> dict[str, Any]:
        real = torch.arange(int(batch.lengths.max()), device=batch.device) < batch.index(batch.lengths)[:, None]

        def padded(values: Tensor, filler: int) -> Tensor:
            return values.new_full(real.shape, filler).index_put(_slots(batch), values)

        inputs: dict[str, Any] = {"input_ids": padded(batch.tokens, self.padding_id)}
        if "attention_mask" in self.arguments:
            inputs["attention_mask"] = real.long()
        if "use_cache" in self.arguments:
            inputs["use_cache"] = False
        if self.uses_segments:
            inputs["token_type_ids"] = padded(batch.segments, 0)
        return inputs

    def _parts(self, batch: PackedBatch) -> list[PackedBatch]:
        """A model that takes no mask, FNet for one, would read the padding."""
        if "attention_mask" in self.arguments or len(batch.lengths) == 1:
            return [batch]
        return [batch.sequences(i, i + 1) for i in range(len(batch.lengths))]

    def blocks(self) -> list[nn.Module]:
        lists = (module for module in self.body.modules() if isinstance(module, nn.ModuleList))
        return next((list(layers) for layers in lists if len(layers) == self.depth), [])

    def published_name(self, name: str) -> str:
        whole = self.language_head or self.model.base_model is not self.model or self.kind == "seq2seq"
        return ("" if whole else self._prefix) + name.removeprefix("model.")

    def to_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name.removeprefix("model."): tensor for name, tensor in tensors.items()}

    def from_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bare = {name.removeprefix(self._prefix): tensor for name, tensor in tensors.items()}
        names = {name: self.published_name(name).removeprefix(self._prefix) for name in self.state_dict()}
        return {name: bare[published] for name, published in names.items() if published in bare}

    def save(self, folder: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        with quiet_transformers():
            self.model.save_pretrained(folder, state_dict=None if weights is None else self.to_published(weights))


class _Recomputed:
    """A block's `forward`, run again for the backward pass while its backbone says so."""

    def __init__(self, forward: Any, backbone: Backbone) -> None:
        self.forward, self.backbone = forward, backbone

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.backbone.recompute and torch.is_grad_enabled():
            return checkpoint(self.forward, *args, use_reentrant=False, **kwargs)
        return self.forward(*args, **kwargs)


class _PaddedDecoding:
    """Prompts are padded on the left, so that all end in the last column. Without a cache, they are read again."""

    def __init__(self, backbone: Padded, batch: PackedBatch) -> None:
        self.backbone, self.cache = backbone, None
        longest, lengths = int(batch.lengths.max()), batch.index(batch.lengths)
        self.real = torch.arange(longest, device=batch.device) >= longest - lengths[:, None]
        self.tokens = batch.tokens.new_full(self.real.shape, backbone.padding_id).masked_scatter(
            self.real, batch.tokens
        )
        self._predict()

    def advance(self, rows: np.ndarray, tokens: Tensor, beams: int) -> None:
        index = torch.as_tensor(rows, device=tokens.device)
        self.tokens = torch.cat([self.tokens[index], tokens[:, None]], dim=1)
        self.real = functional.pad(self.real[index], (0, 1), value=True)
        if self.cache is not None:
            self.cache.reorder_cache(index)
        self._predict()

    def _predict(self) -> None:
        backbone = self.backbone
        if not {"past_key_values", "position_ids", "attention_mask"} <= backbone.arguments or backbone.numbers_itself:
            batch = PackedBatch.of_tokens(self.tokens[self.real], self.real.sum(1).cpu().numpy())
            self.logits = backbone.token_logits(batch, batch.index(batch.offsets[1:] - 1))
            return
        new = slice(None) if self.cache is None else slice(-1, None)
        outputs = backbone.model(
            input_ids=self.tokens[:, new],
            attention_mask=self.real.long(),
            position_ids=(self.real.cumsum(1) - 1).clamp(min=0)[:, new],
            past_key_values=self.cache,
            use_cache=True,
        )
        self.logits, self.cache = outputs.logits[:, -1], outputs.past_key_values


def _slots(batch: PackedBatch) -> tuple[Tensor, Tensor]:
    return batch.sequence_of_token, batch.positions


def _config(files: ModelFiles, trust_remote_code: bool) -> Any:
    if "auto_map" not in files.config:
        return transformers.AutoConfig.for_model(**files.config)
    own = transformers.AutoConfig.from_pretrained(_location(files), trust_remote_code=trust_remote_code)
    config = type(own).from_dict(dict(files.config))
    config.name_or_path = own.name_or_path
    return config


def _auto_class(files: ModelFiles, config: Any, language_head: bool) -> Any:
    if files.kind == "seq2seq" or getattr(config, "is_encoder_decoder", False):
        if language_head or files.has_own_code or "t5" not in config.model_type:
            raise ValueError("it is an encoder-decoder, and of those seqtune runs only T5 and mT5")
        return transformers.AutoModelForTextEncoding
    if not language_head:
        return transformers.AutoModel
    return transformers.AutoModelForCausalLM if files.kind == "causal" else transformers.AutoModelForMaskedLM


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
        with quiet_transformers():
            yield
    except Exception as error:  # Transformers, and a model's own code, can raise anything
        reason = " ".join(str(error).split())[:400]
        fix = "Check the model's files, and install any package that the message names."
        raise UserError(f"Transformers cannot load {quote(files.name, 200)}: {reason}", fix) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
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
