"""What `seqtune check` finds in a language model's corpus."""

from typing import Any

from seqtune.checks.prepare import Prepared, prepare
from seqtune.data.corpus import Corpus, Source
from seqtune.data.tokenize import Tokenizer
from seqtune.errors import UserError
from seqtune.hub import ModelFiles
from seqtune.notices import as_json


def check_corpus(source: Source, trust_remote_code: bool) -> tuple[Prepared, dict[str, Any]]:
    """The whole corpus is tokenized, into the cache that `train` will use."""

    def unavailable(files: ModelFiles) -> Tokenizer:
        problem = "only Transformers can build its tokenizer, so check cannot cut the corpus into blocks."
        raise UserError(problem, "train does that before it loads any weights.", files.name)

    prepared = prepare(source, unavailable, trust_remote_code)
    corpus, data = prepared.data, prepared.recipe.data
    assert isinstance(corpus, Corpus)
    return prepared, {
        "task": prepared.recipe.task,
        "alphabet": data.alphabet,
        "inputs": list(data.inputs),
        "targets": [],
        "rows": corpus.counts(),
        "lengths": corpus.length_summary(),
        "fingerprint": corpus.fingerprint(),
        "warnings": as_json(prepared.notices),
    }
