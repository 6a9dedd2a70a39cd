"""Reach the Hugging Face Hub and its cache."""

from collections.abc import Sequence
from pathlib import Path

from seqtune.errors import UserError, quote

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)


class ModelUnavailable(UserError):
    """The Hub does not have the model, or cannot be reached."""


def cached(name: str) -> Path | None:
    """The cache comes first, so that a model fetched once works offline and does not change under a project."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # not a valid name, which the download reports
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if any((folder / file).is_file() for file in ("tokenizer.json", "vocab.txt", "merges.txt")) else None


def download(name: str, patterns: Sequence[str], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # the Hub client and its HTTP library raise many unrelated types
        reason = str(error).strip().split("\n")[0]
        raise ModelUnavailable(
            f"Cannot get the model {quote(name, 200)}: it is no folder here, and the Hugging Face Hub did not give it "
            f"({reason}).",
            "Check the name and the network. Offline, name a model folder or --model scratch:tiny.",
        ) from None
