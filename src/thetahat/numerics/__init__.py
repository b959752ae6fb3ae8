"""Numerical derivatives, integrals and roots, for what has no formula."""
