"""Find a model's files, on the Hugging Face Hub or in a folder, and read its config. No weights are loaded here."""

from seqtune.hub.download import TOKENIZER_FILES, ModelUnavailable
from seqtune.hub.files import PICKLED_WEIGHTS, SAFE_WEIGHTS, ModelFiles, read_json
from seqtune.hub.find import find_model

__all__ = [
    "PICKLED_WEIGHTS",
    "SAFE_WEIGHTS",
    "TOKENIZER_FILES",
    "ModelFiles",
    "ModelUnavailable",
    "find_model",
    "read_json",
]
