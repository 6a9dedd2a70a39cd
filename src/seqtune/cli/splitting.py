"""The `split` command."""
