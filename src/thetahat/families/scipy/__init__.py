"""The distributions of `scipy.stats` as families."""
