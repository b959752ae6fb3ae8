"""Models composed from families: truncation, zero inflation, mixtures and regression."""
