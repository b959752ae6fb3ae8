"""Results: the `Fit`, its intervals, tests and comparisons."""
