"""Backbones turn a packed batch into a state for each token."""

from seqtune import registry
from seqtune.errors import UserError, quote
from seqtune.hub import ModelFiles
from seqtune.model.backbones.base import Backbone, NativeBackbone

__all__ = ["Backbone", "load_backbone", "native_class"]


def native_class(files: ModelFiles) -> type[NativeBackbone] | None:
    """The padding-free backbone for this model, if there is one."""
    reference = registry.BACKBONES.get(files.config["model_type"])
    if reference is None or "auto_map" in files.config:
        return None
    if files.config.get("pre_layer_norm") or files.config.get("sparse_config_cls"):
        raise UserError(
            f"{quote(files.name, 200)} is a GENA-LM model. It would load as BERT, but give wrong results.",
            "Use a copy that comes with its own modelling code, and add --trust-remote-code.",
        )
    native: type[NativeBackbone] = registry.resolve(reference)
    return native if native.supports(files.config) else None


def load_backbone(files: ModelFiles, dropout: float | None, trust_remote_code: bool) -> Backbone:
    """`dropout` replaces every rate in the model's config."""
    if native := native_class(files):
        return native.load(files, dropout)
    from seqtune.model.backbones.hf import Padded  # importing Transformers takes seconds

    return Padded.load(files, dropout, trust_remote_code)
