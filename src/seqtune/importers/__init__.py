"""Other tools' run records, as recipes."""
