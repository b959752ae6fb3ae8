"""Maximum likelihood estimation that is right, or says why there is no answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
from thetahat.fitting import fit
from thetahat.inference.fit import Fit
from thetahat.models.truncated import Truncated
from thetahat.models.zero_inflated import ZeroInflated

if TYPE_CHECKING:  # editors and type checkers see the names in _LAZY too
    from thetahat.bayesian.rule import bayes as bayes
    from thetahat.classifier import Classifier as Classifier
    from thetahat.components import select_components as select_components
    from thetahat.curves import fit_curve as fit_curve
    from thetahat.data.files import read_table as read_table
    from thetahat.families.categorical import Categorical as Categorical
    from thetahat.families.custom import family as family
    from thetahat.families.from_scipy import from_scipy as from_scipy
    from thetahat.families.multivariate import Dirichlet as Dirichlet
    from thetahat.families.multivariate import Multinomial as Multinomial
    from thetahat.families.multivariate import MultivariateNormal as MultivariateNormal
    from thetahat.inference.comparison import compare as compare
    from thetahat.inference.comparison import lrtest as lrtest
    from thetahat.inference.derived import Estimate as Estimate
    from thetahat.inference.divergence import kl as kl
    from thetahat.inference.saving import load as load
    from thetahat.maximizing import maximize as maximize
    from thetahat.models.mixture import Mixture as Mixture
    from thetahat.ranking import rank as rank
    from thetahat.studies import study as study

__version__ = "0.2.0"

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
    "family": "families.custom",
    "from_scipy": "families.from_scipy",
    "maximize": "maximizing",
    "fit_curve": "curves",
    "Estimate": "inference.derived",
    "read_table": "data.files",
    "load": "inference.saving",
    "lrtest": "inference.comparison",
    "compare": "inference.comparison",
    "kl": "inference.divergence",
    "rank": "ranking",
    "study": "studies",
    "Mixture": "models.mixture",
    "select_components": "components",
    "Categorical": "families.multivariate",
    "MultivariateNormal": "families.multivariate",
    "Dirichlet": "families.multivariate",
    "Multinomial": "families.multivariate",
    "bayes": "bayesian.rule",
    "Classifier": "classifier",
}
__all__ += [name for name in _LAZY if name != "Classifier"]  # it needs an extra


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'thetahat' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"thetahat.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "Classifier"]
