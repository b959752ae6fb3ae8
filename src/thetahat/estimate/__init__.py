"""Estimation: objectives, solvers, and the verdict on what they find."""
