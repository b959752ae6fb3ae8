"""From a family and the arguments of `fit` to a model with predictors, and its checked sample."""
