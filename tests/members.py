"""One ordinary member of each family, and its log density written independently in mpmath."""

import mpmath as mp

import thetahat as th

MODELS = [
    th.Normal(mu=3, sigma=2),
    th.StudentT(mu=3, sigma=2, df=4),
    th.Cauchy(loc=3, scale=2),
    th.Logistic(loc=3, scale=2),
    th.Laplace(loc=3, scale=2),
    th.Gumbel(loc=3, scale=2),
    th.GEV(loc=3, scale=2, shape=0.2),
    th.SkewNormal(loc=3, scale=2, shape=3),
    th.GeneralizedNormal(loc=3, scale=2, shape=2.6),
    th.JohnsonSU(loc=3, scale=2, a=-0.5, b=1.2),
    th.ExGaussian(mu=3, sigma=2, tau=3),
    th.Pearson3(mu=3, sigma=2, skew=0.7),
    th.Uniform(lower=1, upper=4),
    th.VonMises(mu=0.5, kappa=3),
    th.Exponential(rate=0.4),
    th.Gamma(shape=2.5, scale=3),
    th.Weibull(shape=1.7, scale=3),
    th.LogNormal(meanlog=1, sdlog=0.6),
    th.LogLogistic(shape=4.5, scale=3),
    th.InverseGaussian(mean=3, shape=5),
    th.InverseGamma(shape=4.5, scale=3),
    th.Pareto(shape=3.5, scale=2),
    th.Lomax(shape=2.5, scale=3),
    th.GPD(scale=3, shape=0.2),
    th.Rayleigh(scale=3),
    th.HalfNormal(sigma=3),
    th.ChiSquared(df=5),
    th.Nakagami(shape=1.8, spread=6),
    th.Rice(nu=5, sigma=2),
    th.Frechet(shape=4.5, scale=3),
    th.Gompertz(shape=0.3, scale=3),
    th.Burr(c=3, k=1.4, scale=3),
    th.GeneralizedGamma(shape=1.5, power=1.6, scale=3),
    th.BirnbaumSaunders(shape=0.6, scale=3),
    th.Beta(a=2.5, b=4),
    th.Bernoulli(p=0.3),
    th.Binomial(p=0.3, trials=12),
    th.BetaBinomial(a=2, b=3, trials=12),
    th.Poisson(rate=4.2),
    th.NegativeBinomial(mean=4.2, size=2),
    th.Geometric(p=0.3),
    th.Zipf(a=3.5),
    th.LogSeries(p=0.7),
]
CONTINUOUS = [model for model in MODELS if not model.discrete]


def name(model):
    return model.name


def holes(model):
    """The model with everything that can be estimated left open."""
    return model(**dict.fromkeys(truth(model)))


def truth(model):
    return {key: value for key, value in model.given.items() if key != "trials"}


def _gev(x, loc, scale, shape):
    t = (1 + shape * (x - loc) / scale) ** (-1 / shape)
    return t ** (1 + shape) * mp.exp(-t) / scale


def _gamma(x, shape, scale):
    return (x / scale) ** shape * mp.exp(-x / scale) / (x * mp.gamma(shape))


def _student(x, mu, sigma, df):
    return (1 + ((x - mu) / sigma) ** 2 / df) ** (-(df + 1) / 2) / (sigma * mp.sqrt(df) * mp.beta(df / 2, 0.5))


def _birnbaum_saunders(x, shape, scale):
    r = mp.sqrt(x / scale)
    return mp.npdf((r - 1 / r) / shape) * (r + 1 / r) / (2 * shape * x)


DENSITY = {
    "normal": lambda x, mu, sigma: mp.npdf(x, mu, sigma),
    "student_t": _student,
    "cauchy": lambda x, loc, scale: scale / (mp.pi * (scale**2 + (x - loc) ** 2)),
    "logistic": lambda x, loc, scale: mp.sech((x - loc) / scale / 2) ** 2 / (4 * scale),
    "laplace": lambda x, loc, scale: mp.exp(-abs(x - loc) / scale) / (2 * scale),
    "gumbel": lambda x, loc, scale: mp.exp((loc - x) / scale - mp.exp((loc - x) / scale)) / scale,
    "gev": _gev,
    "skew_normal": lambda x, loc, scale, shape: 2 * mp.npdf(x, loc, scale) * mp.ncdf(shape * (x - loc) / scale),
    "generalized_normal": lambda x, loc, scale, shape: (
        shape * mp.exp(-(abs((x - loc) / scale) ** shape)) / (2 * scale * mp.gamma(1 / shape))
    ),
    "johnson_su": lambda x, loc, scale, a, b: (
        b * mp.npdf(a + b * mp.asinh((x - loc) / scale)) / mp.hypot(scale, x - loc)
    ),
    "ex_gaussian": lambda x, mu, sigma, tau: (
        mp.exp((mu - x) / tau + (sigma / tau) ** 2 / 2) * mp.ncdf((x - mu) / sigma - sigma / tau) / tau
    ),
    "pearson3": lambda x, mu, sigma, skew: _gamma(abs(x - mu + 2 * sigma / skew), 4 / skew**2, sigma * abs(skew) / 2),
    "uniform": lambda x, lower, upper: 1 / (upper - lower),
    "von_mises": lambda x, mu, kappa: mp.exp(kappa * mp.cos(x - mu)) / (2 * mp.pi * mp.besseli(0, kappa)),
    "exponential": lambda x, rate: rate * mp.exp(-rate * x),
    "gamma": _gamma,
    "weibull": lambda x, shape, scale: shape / x * (x / scale) ** shape * mp.exp(-((x / scale) ** shape)),
    "lognormal": lambda x, meanlog, sdlog: mp.npdf(mp.log(x), meanlog, sdlog) / x,
    "loglogistic": lambda x, shape, scale: shape / x * (x / scale) ** shape / (1 + (x / scale) ** shape) ** 2,
    "inverse_gaussian": lambda x, mean, shape: (
        mp.sqrt(shape / (2 * mp.pi * x**3)) * mp.exp(-shape * (x - mean) ** 2 / (2 * mean**2 * x))
    ),
    "inverse_gamma": lambda x, shape, scale: _gamma(1 / x, shape, 1 / scale) / x**2,
    "pareto": lambda x, shape, scale: shape / x * (scale / x) ** shape,
    "lomax": lambda x, shape, scale: shape / scale * (1 + x / scale) ** (-shape - 1),
    "gpd": lambda x, scale, shape: (1 + shape * x / scale) ** (-1 / shape - 1) / scale,
    "rayleigh": lambda x, scale: x / scale**2 * mp.exp(-((x / scale) ** 2) / 2),
    "half_normal": lambda x, sigma: 2 * mp.npdf(x, 0, sigma),
    "chi_squared": lambda x, df: _gamma(x, df / 2, 2),
    "nakagami": lambda x, shape, spread: 2 * x * _gamma(x**2, shape, spread / shape),
    "rice": lambda x, nu, sigma: (
        x / sigma**2 * mp.exp(-(x**2 + nu**2) / (2 * sigma**2)) * mp.besseli(0, x * nu / sigma**2)
    ),
    "frechet": lambda x, shape, scale: shape / x * (scale / x) ** shape * mp.exp(-((scale / x) ** shape)),
    "gompertz": lambda x, shape, scale: shape / scale * mp.exp(x / scale - shape * mp.expm1(x / scale)),
    "burr": lambda x, c, k, scale: c * k / x * (x / scale) ** c * (1 + (x / scale) ** c) ** (-k - 1),
    "generalized_gamma": lambda x, shape, power, scale: (
        power / x * (x / scale) ** power * _gamma((x / scale) ** power, shape, 1)
    ),
    "birnbaum_saunders": _birnbaum_saunders,
    "beta": lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
    "bernoulli": lambda x, p: p if x else 1 - p,
    "binomial": lambda x, p, trials: mp.binomial(trials, x) * p**x * (1 - p) ** (trials - x),
    "beta_binomial": lambda x, a, b, trials: mp.binomial(trials, x) * mp.beta(x + a, trials - x + b) / mp.beta(a, b),
    "poisson": lambda x, rate: rate**x * mp.exp(-rate) / mp.factorial(x),
    "negative_binomial": lambda x, mean, size: (
        mp.binomial(x + size - 1, x) * (size / (size + mean)) ** size * (mean / (size + mean)) ** x
    ),
    "geometric": lambda x, p: p * (1 - p) ** x,
    "zipf": lambda x, a: x**-a / mp.zeta(a),
    "log_series": lambda x, p: -(p**x) / (x * mp.log1p(-p)),
}


def exact_density(model, x, **changes):
    values = {key: mp.mpf(value) for key, value in (model.given | changes).items()}
    return DENSITY[model.name](mp.mpf(x), **values)
