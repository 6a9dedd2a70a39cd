"""File formats, and the extensions that name them."""

READERS = {
    "delimited": "seqtune.data.readers.delimited:read",
    "jsonl": "seqtune.data.readers.jsonl:read_lines",
    "json": "seqtune.data.readers.jsonl:read_array",
    "xlsx": "seqtune.data.readers.xlsx:read",
    "parquet": "seqtune.data.readers.parquet:read",
    "fasta": "seqtune.data.readers.fasta:read",
    "bed": "seqtune.data.readers.bed:read",
    "text": "seqtune.data.readers.text:read",
}

EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".json": "json",
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".fasta", ".fa", ".fas", ".faa", ".fna", ".ffn", ".pep"), "fasta"),
    **dict.fromkeys((".bed", ".narrowpeak", ".broadpeak", ".bedgraph"), "bed"),
}
