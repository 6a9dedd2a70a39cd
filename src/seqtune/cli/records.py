"""Commands for run records."""
