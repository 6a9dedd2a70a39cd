"""Fused CPU kernels, written in C and compiled at first use. Each has a twin in plain torch under `model`."""

from seqtune.kernels.build import library
from seqtune.kernels.calling import available, suits
from seqtune.kernels.cross_entropy import cross_entropies
from seqtune.kernels.gradients import GradientStore, gradients_in_place, look_up
from seqtune.kernels.norm import normalise
from seqtune.kernels.pointwise import activate, drop, rotate
from seqtune.kernels.products import linear, multiplies

__all__ = [
    "GradientStore",
    "activate",
    "available",
    "cross_entropies",
    "drop",
    "gradients_in_place",
    "library",
    "linear",
    "look_up",
    "multiplies",
    "normalise",
    "rotate",
    "suits",
]
