"""The terms that an objective adds up: a likelihood, and any penalties."""
