"""A language model's data: files of any size, tokenized in a stream and read back as blocks."""

from seqtune.data.corpus.rows import Corpus, build
from seqtune.data.corpus.source import Source, survey

__all__ = ["Corpus", "Source", "build", "survey"]
