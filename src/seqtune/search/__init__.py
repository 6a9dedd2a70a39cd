"""Hyperparameter search: trials that are each an ordinary run."""
