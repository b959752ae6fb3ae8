"""Weigh the ends of runs against each other and against the limits."""
