"""The native backbones."""

# Keyed by `model_type` in a model's config.json.
BACKBONES = {
    "bert": "seqtune.model.backbones.bert:Bert",
    "roberta": "seqtune.model.backbones.bert:Roberta",
    "xlm-roberta": "seqtune.model.backbones.bert:Roberta",
    "esm": "seqtune.model.backbones.esm:Esm",
    "seqtune-scratch": "seqtune.model.backbones.scratch:Scratch",
}
