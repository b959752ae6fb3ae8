"""Families whose values are rows or labels."""
