"""Posterior distributions, and Bayes' rule over named hypotheses."""
