"""How far to trust a score: baselines, intervals and calibration."""
