"""Fits as versioned JSON, which holds no data and no code."""

from thetahat.inference.saving.files import load, save

__all__ = ["load", "save"]
