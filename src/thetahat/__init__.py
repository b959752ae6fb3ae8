"""Maximum likelihood estimation that is right, or says why there is no answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetahat.api.fit import fit
from thetahat.data.censored import Censored
from thetahat.errors import DataError, Error, NoMaximum, NotConverged, NotIdentified
from thetahat.families.catalogue import (
    GEV,
    GPD,
    Bernoulli,
    Beta,
    BetaBinomial,
    Binomial,
    BirnbaumSaunders,
    Burr,
    Cauchy,
    ChiSquared,
    ExGaussian,
    Exponential,
    Frechet,
    Gamma,
    GeneralizedGamma,
    GeneralizedNormal,
    Geometric,
    Gompertz,
    Gumbel,
    HalfNormal,
    InverseGamma,
    InverseGaussian,
    JohnsonSU,
    Laplace,
    Logistic,
    LogLogistic,
    LogNormal,
    LogSeries,
    Lomax,
    Nakagami,
    NegativeBinomial,
    Normal,
    Pareto,
    Pearson3,
    Poisson,
    Rayleigh,
    Rice,
    SkewNormal,
    StudentT,
    Uniform,
    VonMises,
    Weibull,
    Zipf,
)
from thetahat.families.domains import counts, interval, positive, real, unit
from thetahat.families.model import Model
from thetahat.families.shifted import Shifted
from thetahat.inference.fit import Fit
from thetahat.models.composites.truncated import Truncated
from thetahat.models.composites.zero_inflated import ZeroInflated
from thetahat.version import __version__ as __version__

if TYPE_CHECKING:  # editors and type checkers see the names in _LAZY too
    from thetahat.api.classifier import Classifier as Classifier
    from thetahat.api.fit_curve import fit_curve as fit_curve
    from thetahat.api.maximize import maximize as maximize
    from thetahat.api.rank import rank as rank
    from thetahat.api.select_components import select_components as select_components
    from thetahat.api.study import study as study
    from thetahat.data.files.opening import read_table as read_table
    from thetahat.families.custom.family import family as family
    from thetahat.families.multivariate.categorical import Categorical as Categorical
    from thetahat.families.multivariate.vectors import Dirichlet as Dirichlet
    from thetahat.families.multivariate.vectors import Multinomial as Multinomial
    from thetahat.families.multivariate.vectors import MultivariateNormal as MultivariateNormal
    from thetahat.families.scipy.family import from_scipy as from_scipy
    from thetahat.inference.bayes.rule import bayes as bayes
    from thetahat.inference.comparison.divergence import kl as kl
    from thetahat.inference.comparison.likelihood_ratio import compare as compare
    from thetahat.inference.comparison.likelihood_ratio import lrtest as lrtest
    from thetahat.inference.intervals.derived import Estimate as Estimate
    from thetahat.inference.saving import load as load
    from thetahat.models.composites.mixture import Mixture as Mixture


__all__ = [
    "GEV",
    "GPD",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "BirnbaumSaunders",
    "Burr",
    "Cauchy",
    "Censored",
    "ChiSquared",
    "DataError",
    "Error",
    "ExGaussian",
    "Exponential",
    "Fit",
    "Frechet",
    "Gamma",
    "GeneralizedGamma",
    "GeneralizedNormal",
    "Geometric",
    "Gompertz",
    "Gumbel",
    "HalfNormal",
    "InverseGamma",
    "InverseGaussian",
    "JohnsonSU",
    "Laplace",
    "LogLogistic",
    "LogNormal",
    "LogSeries",
    "Logistic",
    "Lomax",
    "Model",
    "Nakagami",
    "NegativeBinomial",
    "NoMaximum",
    "Normal",
    "NotConverged",
    "NotIdentified",
    "Pareto",
    "Pearson3",
    "Poisson",
    "Rayleigh",
    "Rice",
    "Shifted",
    "SkewNormal",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "Zipf",
    "counts",
    "fit",
    "interval",
    "positive",
    "real",
    "unit",
]

# Imported on first use, so that a plain fit starts quickly.
_LAZY = {
    "family": "families.custom.family",
    "from_scipy": "families.scipy.family",
    "maximize": "api.maximize",
    "fit_curve": "api.fit_curve",
    "Estimate": "inference.intervals.derived",
    "read_table": "data.files.opening",
    "load": "inference.saving",
    "lrtest": "inference.comparison.likelihood_ratio",
    "compare": "inference.comparison.likelihood_ratio",
    "kl": "inference.comparison.divergence",
    "rank": "api.rank",
    "study": "api.study",
    "Mixture": "models.composites.mixture",
    "select_components": "api.select_components",
    "Categorical": "families.multivariate.vectors",
    "MultivariateNormal": "families.multivariate.vectors",
    "Dirichlet": "families.multivariate.vectors",
    "Multinomial": "families.multivariate.vectors",
    "bayes": "inference.bayes.rule",
    "Classifier": "api.classifier",
}
__all__ += [name for name in _LAZY if name != "Classifier"]  # it needs an extra


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'thetahat' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"thetahat.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "Classifier"]
