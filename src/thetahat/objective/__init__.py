"""What is maximised: a `Problem` is its `Parameters`, a list of terms, and a `SearchPlan`."""
