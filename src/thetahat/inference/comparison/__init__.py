"""Fits against each other: likelihood ratios, information criteria and divergences."""
