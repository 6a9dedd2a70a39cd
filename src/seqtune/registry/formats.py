"""File formats, and the extensions that name them."""

READERS = {
    "delimited": "seqtune.data.readers.delimited:read",
    "jsonl": "seqtune.data.readers.jsonl:read",
    "fasta": "seqtune.data.readers.fasta:read",
}

EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".fasta", ".fa", ".fas", ".faa", ".fna", ".ffn", ".pep"), "fasta"),
}
