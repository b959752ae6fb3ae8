"""Plain EM for a mixture of single numbers."""

MOST_STEPS = 2000
ONLY_MIXTURES = "solver='em' is for mixtures, and {} is not one. Use solver='auto'."
NO_CLOSED_FORM = "{} has no closed-form estimate for this data. Use solver='auto'."
