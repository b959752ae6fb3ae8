"""The likelihood that lies under a prior, a penalty or some held values."""

from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.problem import Problem
from thetahat.estimate.restricted import Restricted
from thetahat.estimate.wrapped import Wrapped


def likelihood_of(problem: Problem) -> Likelihood | None:
    """The likelihood of a family of single numbers that has this problem's coordinates, if there is one."""
    base = problem.base if isinstance(problem, Wrapped) else problem
    return base if isinstance(base, Likelihood) else None


def whole_likelihood(problem: Problem) -> Likelihood | None:
    """The same with no coefficient held, for its model and its rows."""
    base = problem.base if isinstance(problem, Wrapped) else problem
    return likelihood_of(base.whole if isinstance(base, Restricted) else base)


def is_partitioned(problem: Problem) -> bool:
    """Whether the rows are in files or on a cluster."""
    return (likelihood := whole_likelihood(problem)) is not None and not likelihood.sample.in_memory
