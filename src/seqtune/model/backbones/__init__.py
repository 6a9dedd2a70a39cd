"""Backbones turn a packed batch into a state for each token."""

from seqtune import registry
from seqtune.errors import UserError, quote
from seqtune.hub import ModelFiles
from seqtune.hub.configs import is_gena, needs_own_code
from seqtune.model.backbones.base import Backbone
from seqtune.model.backbones.loading import load_native
from seqtune.model.backbones.native import NativeBackbone

__all__ = ["Backbone", "load_backbone", "native_class"]


def native_class(files: ModelFiles) -> type[NativeBackbone] | None:
    """The padding-free backbone for this model, if there is one."""
    gena = is_gena(files.config)
    reference = registry.BACKBONES.get("gena-lm" if gena else files.config["model_type"])
    if reference is None or needs_own_code(files.config):
        return None
    native: type[NativeBackbone] = registry.resolve(reference)
    if native.supports(files.config):
        return native
    if gena:  # Transformers would run it as BERT, with wrong results
        raise UserError(
            f"{quote(files.name, 200)} is a GENA-LM model of a kind that seqtune cannot run.",
            "Use one with absolute or rotary positions, and dense or BigBird attention.",
        )
    return None


def load_backbone(
    files: ModelFiles, dropout: float | None, trust_remote_code: bool, *, language_head: bool = False
) -> Backbone:
    """`dropout` replaces every rate in the model's config. A seq2seq model's `language_head` includes its decoder."""
    if native := native_class(files):
        return load_native(native, files, dropout, language_head)
    from seqtune.model.backbones.hf import Padded  # importing Transformers takes seconds

    return Padded.load(files, dropout, trust_remote_code, language_head)
