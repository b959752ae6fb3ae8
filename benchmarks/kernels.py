"""The compiled kernels' nanoseconds per row, on one thread, beside a bare sum: python benchmarks/kernels.py."""

import os
from functools import partial

import numpy as np
from rows.families import example
from timing import best_time

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

ROWS = 1_000_000


def main():
    """Time one pass for the value, gradient and Hessian of each family that needs more than sufficient statistics."""
    os.environ.update(THETAHAT_ENGINE="compiled", THETAHAT_THREADS="1")
    print(f"a bare sum {best_time(np.ones(ROWS).sum, 0.2)[0] / ROWS * 1e9:.2f}", end="")
    for model in map(example, UNIVARIATE):
        if not (model.discrete or model.pinned):
            found = th.fit(model.sample(ROWS, seed=0), model.name).outcomes
            if found.problem.likelihood.layout.sum_kernel("exact", False).main.program.sums:
                one_pass = partial(found.problem.evaluate, found.theta, np.zeros(1, int))
                print(f", {model.name} {best_time(one_pass, 0.1)[0] / ROWS * 1e9:.2f}", end="")
    print()


if __name__ == "__main__":
    main()
