"""Starts for mixtures, by EM and from partitions of the rows, and the order of their components."""
