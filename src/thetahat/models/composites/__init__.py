"""Models that are built on others: truncation, extra zeros and mixtures."""
