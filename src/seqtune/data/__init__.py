"""From files to token ids and labels. Nothing here imports torch."""
