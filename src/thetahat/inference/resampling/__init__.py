"""Refits to simulated or resampled rows: the bootstrap, goodness of fit and studies."""
