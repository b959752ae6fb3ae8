"""From a problem to its maximum, or to the reason that it has none."""
