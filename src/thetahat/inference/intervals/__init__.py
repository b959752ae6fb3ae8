"""Confidence intervals and profiles, of parameters and of what follows from them."""
