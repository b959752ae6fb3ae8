"""Distributions: the base class, parameter domains, and one short declaration for each family."""
