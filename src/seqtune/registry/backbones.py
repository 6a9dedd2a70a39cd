"""The native backbones."""

# Keyed by `model_type` in a model's config.json. GENA-LM's says "bert", and is told apart by its other keys.
BACKBONES = {
    "bert": "seqtune.model.backbones.bert:Bert",
    "roberta": "seqtune.model.backbones.bert:Roberta",
    "xlm-roberta": "seqtune.model.backbones.bert:XlmRoberta",
    "electra": "seqtune.model.backbones.bert:Electra",
    "gena-lm": "seqtune.model.backbones.gena:Gena",
    "modernbert": "seqtune.model.backbones.modernbert:ModernBert",
    "esm": "seqtune.model.backbones.esm:Esm",
    "gpt2": "seqtune.model.backbones.gpt2:Gpt2",
    "t5": "seqtune.model.backbones.t5:T5",
    "mt5": "seqtune.model.backbones.t5:Mt5",
    "seqtune-scratch": "seqtune.model.backbones.scratch:Scratch",
}
