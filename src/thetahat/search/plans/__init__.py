"""The search plan of each kind of problem: where to start, which edges to try, which peaks to doubt."""
