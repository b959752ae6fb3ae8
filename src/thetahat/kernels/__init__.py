"""From a formula to running code: trace, differentiate, generate, cache and run."""
