"""The `thetahat` command: arguments in, library calls, results out."""
