"""What each kind of simpletransformers model makes of its arguments: the task, the model and the data."""

from seqtune.errors import plural
from seqtune.importers.ledger import Ledger

_TASKS = {
    "ClassificationModel": "classification",
    "MultiLabelClassificationModel": "multilabel",
    "NERModel": "tokens",
    "T5Model": "seq2seq",
    "Seq2SeqModel": "seq2seq",
}
_FAMILIES = ("bert", "roberta", "electra", "gpt2", "t5")
_ROBERTAS = ("roberta", "camembert", "xlmroberta")
_LONGEST_BLOCK = 509
_TOKENIZER_TRAINING = (
    *("vocab_size", "min_frequency", "special_tokens", "do_lower_case", "clean_text", "handle_chinese_chars"),
    *("strip_accents", "wordpieces_prefix"),
)
_ELECTRA = ("generator_config", "discriminator_*", "tie_generator_and_discriminator_embeddings")
_RETRIEVAL = ("faiss_*", "rag_*", "split_text_*", "*knowledge_dataset*")


def use_task(ledger: Ledger) -> None:
    kind = ledger.text("model_class")
    if kind == "LanguageModelingModel" or (not kind and ledger.has("mlm_probability")):
        _language_model(ledger)
        return
    # Old files name no class, but each class has keys of its own.
    signs = {"doc_stride": "QuestionAnsweringModel", "threshold": "MultiLabelClassificationModel"}
    signs |= {"num_beams": "T5Model", "classification_report": "NERModel", "regression": "ClassificationModel"}
    kind = kind or next((name for key, name in signs.items() if ledger.has(key)), "")
    task = _TASKS.get(kind)
    if task == "classification" and ledger.get("regression"):
        ledger.use("task", "regression", "model_class", "regression")
        ledger.use("model.output", "plain", "regression", why="squared error on the targets as they are")
    elif task:
        ledger.use("task", task, "model_class", "regression")
    elif kind:
        ledger.cannot_carry_over("seqtune has no task for this kind of simpletransformers model.")
        ledger.mark("unsupported", "seqtune has no such task.", "model_class")
    _start(ledger)
    ledger.use("model.overrides", _config(ledger, "config"), "config")
    ledger.copy({"max_seq_length": "data.max_length"})
    if task == "seq2seq":
        _generation(ledger)
    elif ledger.get("sliding_window"):
        ledger.use("data.long", "window", "sliding_window", "stride", "tie_value")
        ledger.differs("The original let a long row's windows vote. seqtune lays out and combines windows its own way.")
    else:
        ledger.use("data.long", "truncate", "max_seq_length", "sliding_window")
    if task in ("classification", "multilabel"):
        ledger.use("model.pooling", "first", "model_type")
        ledger.use("model.head", "pooler", "model_type")
    ledger.mark("no-effect", "sliding_window is off.", "stride", "tie_value")
    ledger.mark("used", "seqtune takes the labels from the data.", "labels_list", "labels_map", "num_labels")
    if ledger.get("threshold") == 0.5:
        ledger.mark("used", "seqtune's threshold too.", "threshold")
    ledger.mark("used", "The model's own tokenizer decides about case.", "do_lower_case")


def _start(ledger: Ledger) -> None:
    """The weights and the tokenizer that training began with."""
    name, family = ledger.text("model_name"), ledger.text("model_type")
    if name and name != "electra":  # that name asks for a new pair of networks
        ledger.copy({"model_name": "model.name"})
        ledger.mark("used", "The model's own config names its family.", "model_type")
    elif ledger.get("config_name"):
        ledger.use("model.name", "scratch:config", "model_name", "model_type", why="no weights, so a new model")
    elif family in _FAMILIES:
        ledger.use("model.name", f"scratch:{family}", "model_name", "model_type", why="no weights, so a new model")
    else:
        note = f"seqtune builds new models of these families only: {', '.join(_FAMILIES)}."
        ledger.mark("unsupported", note, "model_type")
    if name and ledger.text("tokenizer_name") == name:
        ledger.mark("used", "The model's own tokenizer.", "tokenizer_name")
    else:
        ledger.copy({"vocab_path": "model.tokenizer", "tokenizer_name": "model.tokenizer"})


def _config(ledger: Ledger, key: str) -> dict[str, object]:
    return {name: value for name, value in ledger.mapping(key).items() if name not in ("architectures", "model_type")}


def _generation(ledger: Ledger) -> None:
    ledger.copy({"num_beams": "generation.beams"})
    if (ledger.setting("generation.beams") or 1) > 1:
        ledger.copy({"length_penalty": "generation.length_penalty"})
    ledger.mark("no-effect", "It applies only to beam search.", "length_penalty", "early_stopping")
    ledger.copy({"max_seq_length": "data.max_target_length"}, why="targets are cut at the same length")
    ledger.mark("used", "seqtune generates up to data.max_target_length.", "max_length", "evaluate_generated_text")
    for key in ("repetition_penalty", "num_return_sequences"):
        if ledger.get(key) == 1:
            ledger.mark("no-effect", "1 changes nothing.", key)
    if not ledger.get("do_sample"):
        ledger.mark("no-effect", "do_sample is off.", "top_k", "top_p")
    if ledger.get("preprocess_inputs"):
        ledger.mark("unsupported", 'Put "prefix: " before each input in the data itself.', "preprocess_inputs")
    family = ledger.text("model_type")
    if not family.startswith("rag"):
        ledger.mark("no-effect", "It applies only to retrieval models.", *_RETRIEVAL)
    if not family.startswith("mbart"):
        ledger.mark("no-effect", "It applies only to mBART.", "src_lang", "tgt_lang")
    ledger.mark("no-effect", "It only finds a Marian model's tokenizer again.", "base_marian_model_name")


def _language_model(ledger: Ledger) -> None:
    family = ledger.text("model_type")
    task = "electra" if family == "electra" else "mlm" if ledger.get("mlm", True) else "clm"
    ledger.use("task", task, "model_class", "model_type" if task == "electra" else "mlm")
    if task != "clm":
        ledger.copy({"mlm_probability": "objective.mask_rate"})
        ledger.mark("used", "Tokens are masked.", "mlm")
    ledger.mark("no-effect", "A causal model masks nothing.", "mlm_probability")
    _start(ledger)
    ledger.copy({"config_name": "model.config"})
    is_new = (ledger.setting("model.name") or "").startswith("scratch:")
    if task == "electra":
        ledger.copy({"discriminator_loss_weight": "objective.discriminator_weight"})
        ledger.copy({"tie_generator_and_discriminator_embeddings": "objective.tie_embeddings"})
    if task == "electra" and is_new:
        overrides = _config(ledger, "config") | _config(ledger, "discriminator_config")
        ledger.use("model.overrides", overrides, "config", "discriminator_config")
        ledger.use("model.generator_overrides", _config(ledger, "generator_config"), "generator_config")
    elif is_new and not ledger.get("config_name"):
        ledger.use("model.overrides", _config(ledger, "config"), "config")
    elif ignored := ledger.mapping("config"):
        ledger.mark("no-effect", "config applies only to a new model, with no model_name or config_name.", "config")
        shown = ", ".join(f"{name} {value}" for name, value in ignored.items() if isinstance(value, int | float))
        message = (
            f"The {plural(len(ignored), 'setting')} inside config{f' ({shown})' if shown else ''} did nothing: config "
            "applies only to a new model. Set block_size, max_seq_length and sliding_window at the top level."
        )
        ledger.found("ignored-settings", message, len(ignored))
    ledger.mark("no-effect", "It applies only to a new ELECTRA.", *_ELECTRA)
    if is_new and not ledger.setting("model.tokenizer"):
        _new_tokenizer(ledger, family)
    ledger.mark("no-effect", "It applies only when a tokenizer is trained.", *_TOKENIZER_TRAINING)
    _blocks(ledger, family)


def _new_tokenizer(ledger: Ledger, family: str) -> None:
    is_wordpiece = family in ("bert", "electra")
    ledger.use("tokenizer.kind", "wordpiece" if is_wordpiece else "bpe", "model_type", why="none is named")
    ledger.copy({"vocab_size": "tokenizer.vocab_size", "min_frequency": "tokenizer.min_frequency"})
    ledger.copy({"do_lower_case": "tokenizer.lowercase"})
    ledger.mark("no-effect", "WordPiece ignores it.", *["special_tokens"] * is_wordpiece)
    cleaning = ("clean_text", "handle_chinese_chars", "strip_accents", "wordpieces_prefix")
    ledger.mark("no-effect", "Byte-level BPE ignores it.", *cleaning * (not is_wordpiece))
    ledger.mark("used", "seqtune's tokenizers have their own special tokens and cleaning.", *_TOKENIZER_TRAINING)


def _blocks(ledger: Ledger, family: str) -> None:
    layout = ledger.text("dataset_type")
    is_default = layout not in ("text", "line_by_line")
    keys = [key for key in ("block_size", "max_seq_length") if (ledger.whole(key) or 0) > 0]
    if keys:
        block, why = min(ledger.whole(key) or 0 for key in keys), "the lesser" if len(keys) > 1 else ""
        if is_default and block > _LONGEST_BLOCK and family != "longformer":
            asked, block = block, _LONGEST_BLOCK + (family not in _ROBERTAS)
            why = f"the original cuts a longer block to {block}"
            if asked > 512:
                message = (
                    f"Blocks of {asked:,} tokens were asked for, but {why}. In seqtune, pass --max-length {asked}."
                )
                ledger.found("ignored-settings", message)
        ledger.use("data.max_length", block, *keys, why=why)
    ledger.mark("no-effect", "Only a positive value counts.", "block_size")
    if layout == "line_by_line":
        ledger.use("data.blocks", "lines", "dataset_type")
        ledger.use("data.long", "truncate", "dataset_type")
    elif is_default and ledger.get("sliding_window"):
        ledger.use("data.blocks", "windows", "dataset_type", "sliding_window")
        stride, length = ledger.number("stride") or 0.8, ledger.setting("data.max_length") or 1
        ledger.use("data.window_stride", stride if stride < 1 else min(stride / length, 1), "stride")
    else:
        ledger.use("data.blocks", "join", "dataset_type")
        if is_default:
            ledger.differs(
                "The original wrapped each line in special tokens, wrapped each block in them again, and dropped the "
                "text after the last full block. seqtune wraps a block once, and drops nothing."
            )
    ledger.mark("no-effect", "No windows are cut.", "sliding_window", "stride")
