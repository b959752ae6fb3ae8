"""From a formula to its design."""
