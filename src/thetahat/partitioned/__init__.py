"""A sample in partitions: each is checked and encoded like rows in memory, and only sums come back."""
