"""Networks that work on packed batches."""
