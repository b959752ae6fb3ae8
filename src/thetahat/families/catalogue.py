"""Every built-in family of single numbers, registered by name."""

from thetahat.families.continuous.extremes import GEV, GPD, Gumbel, GumbelMin
from thetahat.families.continuous.far_tails import FAR_TAILS
from thetahat.families.continuous.gammas import (
    Beta,
    ChiSquared,
    Gamma,
    GeneralizedGamma,
    InverseGamma,
    Nakagami,
    PowerFunction,
)
from thetahat.families.continuous.heavy import Burr, Frechet, LogLogistic, Lomax, Pareto
from thetahat.families.continuous.lifetimes import (
    BirnbaumSaunders,
    Exponential,
    Gompertz,
    InverseGaussian,
    LogNormal,
    Weibull,
)
from thetahat.families.continuous.magnitudes import HalfNormal, Rayleigh, Rice
from thetahat.families.continuous.skewed import ExGaussian, JohnsonSU, Pearson3, SkewNormal
from thetahat.families.continuous.symmetric import (
    Cauchy,
    GeneralizedNormal,
    Laplace,
    Logistic,
    Normal,
    StudentT,
    Uniform,
    VonMises,
)
from thetahat.families.discrete.counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Geometric,
    LogSeries,
    NegativeBinomial,
    Poisson,
    Zipf,
)
from thetahat.families.model import Model
from thetahat.families.registry import FAMILIES

# fmt: off
UNIVARIATE: tuple[type[Model], ...] = (
    Normal, StudentT, Cauchy, Logistic, Laplace, Gumbel, GEV, SkewNormal, GeneralizedNormal, JohnsonSU, ExGaussian,
    Pearson3, Uniform, VonMises,
    Exponential, Gamma, Weibull, LogNormal, LogLogistic, InverseGaussian, InverseGamma, Pareto, Lomax, GPD, Rayleigh,
    HalfNormal, ChiSquared, Nakagami, Rice, Frechet, Gompertz, Burr, GeneralizedGamma, BirnbaumSaunders,
    Beta,
    Bernoulli, Binomial, BetaBinomial, Poisson, NegativeBinomial, Geometric, Zipf, LogSeries,
)
# fmt: on
# Nobody asks for these by name, but a fit at an edge can have one as its distribution.
LIMITS: tuple[type[Model], ...] = (GumbelMin, PowerFunction, *FAR_TAILS)
FAMILIES.update({family.name: family for family in UNIVARIATE})
