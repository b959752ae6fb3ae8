"""Maximum likelihood estimation that is right, or says why there is no answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetahat.api.fit import fit as fit
from thetahat.data.censored import Censored as Censored
from thetahat.errors import DataError as DataError
from thetahat.errors import Error as Error
from thetahat.errors import NoMaximum as NoMaximum
from thetahat.errors import NotConverged as NotConverged
from thetahat.errors import NotIdentified as NotIdentified
from thetahat.families.catalogue import GEV as GEV
from thetahat.families.catalogue import GPD as GPD
from thetahat.families.catalogue import Bernoulli as Bernoulli
from thetahat.families.catalogue import Beta as Beta
from thetahat.families.catalogue import BetaBinomial as BetaBinomial
from thetahat.families.catalogue import Binomial as Binomial
from thetahat.families.catalogue import BirnbaumSaunders as BirnbaumSaunders
from thetahat.families.catalogue import Burr as Burr
from thetahat.families.catalogue import Cauchy as Cauchy
from thetahat.families.catalogue import ChiSquared as ChiSquared
from thetahat.families.catalogue import ExGaussian as ExGaussian
from thetahat.families.catalogue import Exponential as Exponential
from thetahat.families.catalogue import Frechet as Frechet
from thetahat.families.catalogue import Gamma as Gamma
from thetahat.families.catalogue import GeneralizedGamma as GeneralizedGamma
from thetahat.families.catalogue import GeneralizedNormal as GeneralizedNormal
from thetahat.families.catalogue import Geometric as Geometric
from thetahat.families.catalogue import Gompertz as Gompertz
from thetahat.families.catalogue import Gumbel as Gumbel
from thetahat.families.catalogue import HalfNormal as HalfNormal
from thetahat.families.catalogue import InverseGamma as InverseGamma
from thetahat.families.catalogue import InverseGaussian as InverseGaussian
from thetahat.families.catalogue import JohnsonSU as JohnsonSU
from thetahat.families.catalogue import Laplace as Laplace
from thetahat.families.catalogue import Logistic as Logistic
from thetahat.families.catalogue import LogLogistic as LogLogistic
from thetahat.families.catalogue import LogNormal as LogNormal
from thetahat.families.catalogue import LogSeries as LogSeries
from thetahat.families.catalogue import Lomax as Lomax
from thetahat.families.catalogue import Nakagami as Nakagami
from thetahat.families.catalogue import NegativeBinomial as NegativeBinomial
from thetahat.families.catalogue import Normal as Normal
from thetahat.families.catalogue import Pareto as Pareto
from thetahat.families.catalogue import Pearson3 as Pearson3
from thetahat.families.catalogue import Poisson as Poisson
from thetahat.families.catalogue import Rayleigh as Rayleigh
from thetahat.families.catalogue import Rice as Rice
from thetahat.families.catalogue import SkewNormal as SkewNormal
from thetahat.families.catalogue import StudentT as StudentT
from thetahat.families.catalogue import Uniform as Uniform
from thetahat.families.catalogue import VonMises as VonMises
from thetahat.families.catalogue import Weibull as Weibull
from thetahat.families.catalogue import Zipf as Zipf
from thetahat.families.domains import counts as counts
from thetahat.families.domains import interval as interval
from thetahat.families.domains import positive as positive
from thetahat.families.domains import real as real
from thetahat.families.domains import unit as unit
from thetahat.families.model import Model as Model
from thetahat.families.shifted import Shifted as Shifted
from thetahat.inference.fit import Fit as Fit
from thetahat.models.composites.truncated import Truncated as Truncated
from thetahat.models.composites.zero_inflated import ZeroInflated as ZeroInflated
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
    from thetahat.families.multivariate.dirichlet import Dirichlet as Dirichlet
    from thetahat.families.multivariate.multinomial import Multinomial as Multinomial
    from thetahat.families.multivariate.normal import MultivariateNormal as MultivariateNormal
    from thetahat.families.scipy.family import from_scipy as from_scipy
    from thetahat.inference.bayes.rule import bayes as bayes
    from thetahat.inference.comparison.divergence import kl as kl
    from thetahat.inference.comparison.likelihood_ratio import compare as compare
    from thetahat.inference.comparison.likelihood_ratio import lrtest as lrtest
    from thetahat.inference.intervals.derived import Estimate as Estimate
    from thetahat.inference.saving import load as load
    from thetahat.models.composites.mixture import Mixture as Mixture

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
    "Categorical": "families.multivariate.catalogue",
    "MultivariateNormal": "families.multivariate.catalogue",
    "Dirichlet": "families.multivariate.catalogue",
    "Multinomial": "families.multivariate.catalogue",
    "bayes": "inference.bayes.rule",
    "Classifier": "api.classifier",
}
_EAGER = [name for name, value in dict(globals()).items() if getattr(value, "__module__", "").startswith("thetahat.")]

if not TYPE_CHECKING:  # type checkers read the exports from the imports above
    __all__ = [name for name in (*_EAGER, *_LAZY) if name != "Classifier"]  # it needs an extra


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'thetahat' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"thetahat.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_EAGER, *_LAZY]
