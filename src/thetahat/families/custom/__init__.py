"""Families of which only a density is given: the rest is traced, integrated or guessed."""
