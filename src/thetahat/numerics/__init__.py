"""Numerical derivatives and roots, for what has no formula."""
