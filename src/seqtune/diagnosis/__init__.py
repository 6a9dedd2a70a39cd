"""What a run, ours or another tool's, says about its training."""
