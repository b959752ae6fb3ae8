"""Estimators other than maximum likelihood. Each gives an `Answer` with its own covariance."""
