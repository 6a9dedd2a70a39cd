"""The `tokenizer` command."""
