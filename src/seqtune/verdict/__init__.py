"""How far to trust a score: baselines, intervals and calibration."""

from seqtune.verdict.judging import Verdict, judge

__all__ = ["Verdict", "judge"]
