"""A weighted sum of distributions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.errors import DataError, require_choice
from thetahat.families import domains, expectation
from thetahat.families.composite import Composite
from thetahat.families.continuous.far_tails import LOWER, UPPER
from thetahat.families.discrete.counts import Bernoulli
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Chart, SearchHints, Values
from thetahat.families.model import Model
from thetahat.families.multivariate.catalogue import as_joint
from thetahat.families.multivariate.joint import require_shares
from thetahat.families.registry import as_model
from thetahat.kernels.graph import Node, add
from thetahat.kernels.ops import exp, log, log1p, log_sum_exp, maximum, minimum, where
from thetahat.models.composites.components import listed, mixture_name, named_weights, numbered, unnumbered
from thetahat.models.composites.joint_mixture import JointMixture
from thetahat.models.composites.mixture_hints import MixtureHints


def _from_log_odds(total: float, *log_odds: Real, **ends: Real) -> Sequence[Real]:
    scale = log_sum_exp(*log_odds, 0.0) - float(np.log(total))
    return [exp(term - scale) for term in (*log_odds, 0.0)]


def _to_log_odds(*weights: Real, **ends: Real) -> Sequence[Real]:
    return [np.log(weight / weights[-1]) for weight in weights[:-1]]


def _factored(log_weights: list[Real]) -> tuple[Real, list[Real]]:
    """The term that the chart adds to every log weight, and the rest of each.

    Left inside the sum over components, it would tie each to every coordinate, and the kernel would grow as k^4.
    """
    *others, last = log_weights
    if not (others and all(isinstance(w, Node) and w.op is add and any(a is last for a in w.args) for w in others)):
        return 0.0, log_weights
    return last, [*(w.args[w.args[0] is last] for w in others), 0.0]


class Mixture(Composite):
    """Each value comes from one of several components, and which one is not recorded.

    `Mixture("normal", k=2)` repeats a family, and `Mixture(th.Gamma(), th.Normal())` lists the
    components, which may have fixed values and formulas. The parameters are `weight_1`, `mu_1`,
    `sigma_1`, `weight_2` and so on; each can be given by that name, and all the weights as `weights=`.
    """

    def __new__(cls, *components: Any, k: Any = None, weights: Any = None, **given: Any) -> Any:
        joint = [as_joint(component) for component in listed(components, k)] if components or k else []
        if not any(joint):
            return super().__new__(cls)
        return JointMixture(joint, **named_weights(weights, len(joint)) | given)

    def __init__(
        self, *components: Any, k: Any = None, weights: Any = None, link: Mapping[str, str] | None = None, **given: Any
    ) -> None:
        models = [_usable(as_model(component)) for component in listed(components, k)]
        if len({model.discrete for model in models}) > 1:
            raise DataError(
                "A mixture cannot add probabilities of counts to densities. Use components of one kind; for extra "
                "zeros among counts, use th.ZeroInflated."
            )
        self.k, self.name, self.children = len(models), mixture_name(models), [model.replaced({}) for model in models]
        self.density = " + ".join(f"weight_{j} {model.name}_{j}" for j, model in enumerate(models, 1))
        given = {name: value for name, value in (named_weights(weights, self.k) | given).items() if value is not None}
        self.weight_names = [f"weight_{j + 1}" for j in range(self.k)]
        links: dict[str, str] = {}
        self.parameters = {}
        for j, model in enumerate(models):
            self.parameters |= numbered({"weight": domains.probability, **model.parameters}, j)
            given, links = numbered(model.given, j) | given, links | numbered(model.links, j)
        for name in given:
            require_choice(f"parameter of {self.name}", name, self.parameters)
        self._arrange_weights(given)
        self.support, self.moving_support = _union([m.support for m in models]), any(m.moving_support for m in models)
        super().__init__(link=links | dict(link or {}), **given)

    def _arrange_weights(self, given: dict[str, Any]) -> None:
        """Complete the given weights, and chart the others so that all add up to one."""
        fixed = {name: given[name] for name in self.weight_names if name in given}
        holes = [name for name in self.weight_names if name not in fixed]
        self.implied: str | None = None  # a weight that is no parameter, being one less the other
        self.shared: tuple[tuple[str, ...], float] = (), 1.0  # the weights that share what fixed ones leave, and that
        if any(isinstance(value, str) or np.ndim(value) for value in fixed.values()):
            if (self.k, len(fixed)) != (2, 1):
                raise DataError("Only one weight, in a mixture of two, can vary by row. Give the others as numbers.")
            self.implied = holes[0]
        else:
            total = sum(self.checked(name, value) for name, value in fixed.items())
            require_shares([total], "The weights", not holes or abs(total - 1) < 1e-12)
            if self.k == 1:
                self.implied = "weight_1"
                given.pop("weight_1", None)
            elif len(holes) == 1 or total > 1 - 1e-12:
                given |= dict.fromkeys(holes, max(1.0 - total, 0.0))
            elif holes:
                self.shared = tuple(holes), 1.0 - total
        if self.implied:
            self.parameters = {name: domain for name, domain in self.parameters.items() if name != self.implied}

    def weight_charts(self) -> list[Chart]:
        """The log odds of the weights that are estimated."""
        names = self.shared[0] or tuple(self.weight_names)
        return (
            []
            if self.implied
            else [Chart(names, partial(_from_log_odds, self.shared[1]), _to_log_odds, len(names) - 1)]
        )

    @property
    def mixture(self) -> Self:
        return self

    @property
    def hints(self) -> SearchHints:
        return MixtureHints(self).combined()

    def __call__(self, **values: Any) -> Self:
        weights = {name: self.given[name] for name in self.weight_names if name in self.given}
        changed = values.keys() & set(self.weight_names)
        weights = {} if "weights" in values or (changed and len(weights) == self.k) else weights
        components = [
            c(**{n: v for n, v in unnumbered(values, j).items() if n in c.parameters})
            for j, c in enumerate(self.components)
        ]
        return type(self)(*components, k=self.k, link=self._own_links(), **weights | values)

    def membership(self, weight: str) -> Model:
        """The model of whether a row comes from the component whose `weight` has a formula."""
        return Bernoulli(p="~", link={"p": self.link(weight).name})

    def _own_links(self) -> dict[str, str]:
        return {name: link for name, link in self.links.items() if name in self.weight_names}

    @property
    def key(self) -> Hashable:
        return "mixture", tuple(family.key for family in self.children), self.implied, self.shared

    def __repr__(self) -> str:
        arguments = [*map(repr, self.components), *self._arguments(self.weight_names), *["k=1"] * (self.k == 1)]
        return f"Mixture({', '.join(arguments)})"

    @property
    def components(self) -> list[Model]:
        """The components, with the values that their parameters have here."""
        return [f.replaced(unnumbered(self.given, j), unnumbered(self.links, j)) for j, f in enumerate(self.children)]

    @property
    def weights(self) -> Array:
        """The components' weights."""
        return np.array(np.broadcast_arrays(*self._weights(self.at)))

    def _weights(self, at: At) -> list[Real]:
        rest = 1.0 - sum(getattr(at, name) for name in self.weight_names if name != self.implied)
        return [rest if name == self.implied else getattr(at, name) for name in self.weight_names]

    def log_weights(self, at: At) -> list[Real]:
        """The log of each component's weight."""
        if self.implied is None or self.k == 1:
            return [log(weight) for weight in self._weights(at)]
        (other,) = (getattr(at, name) for name in self.weight_names if name != self.implied)
        return [log1p(-other) if name == self.implied else log(other) for name in self.weight_names]

    def _each(self, at: At) -> list[tuple[Model, At]]:
        return [(family, At(**unnumbered(vars(at), j))) for j, family in enumerate(self.children)]

    def parts(self, at: At) -> list[tuple[Real, Any, At]]:
        return [(weight, *each) for weight, each in zip(self._weights(at), self._each(at), strict=True)]

    def densities(self, x: Real, at: At) -> list[Real]:
        """Each component's log density, for an x in the mixture's support."""
        logs = []
        for family, own in self._each(at):
            support, moves = family.support, family.moving_support or family.discrete or family.is_truncated
            value = family.density_anywhere(x, own) if moves else family.log_density(x, own)
            value = _above_limit(family, x, own, value)
            if not moves and (support.low, support.has_low) != (self.support.low, self.support.has_low):
                value = where(x < support.low if support.has_low else x <= support.low, -np.inf, value)
            if not moves and (support.high, support.has_high) != (self.support.high, self.support.has_high):
                value = where(support.high < x if support.has_high else support.high <= x, -np.inf, value)
            if isinstance(value, Node) and not family.hints.closed_form:
                # A tail such as exp(-exp(z)) has derivatives that overflow, which a share of zero would not cancel.
                value = where(value < -1e100, -np.inf, value)
            logs.append(value)
        return logs

    def probabilities(self, lower: Real, upper: Real, at: At) -> list[Real]:
        """Each component's log probability of lower < Y <= upper."""
        return [family.log_between(lower, upper, own) for family, own in self._each(at)]

    def log_chances_seen(self, whole: Model, at: At) -> list[Real]:
        """Each component's log probability between the limits of `whole`, which truncates this mixture."""
        lower, upper = (whole.in_base_units(end, at) for end in whole.window(at))
        if UPPER not in whole.parameters:
            return [family.upper_anywhere(lower, own) for family, own in self._each(at)]
        if LOWER not in whole.parameters:
            return [family.lower_anywhere(upper, own) for family, own in self._each(at)]
        return self.probabilities(lower, upper, at)

    def observed_charts(self, whole: Model) -> list[Chart]:
        """The log odds of the components among the observed rows. Those before truncation lie on a curved ridge."""
        if len(self.shared[0]) < self.k:
            return []

        def weights(*log_odds: Real, at: At) -> Sequence[Real]:
            *chances, last = self.log_chances_seen(whole, at)
            return _from_log_odds(1.0, *(odds + last - chance for odds, chance in zip(log_odds, chances, strict=True)))

        def log_odds(*weights: Real, at: At) -> Sequence[Real]:
            *chances, last = self.log_chances_seen(whole, at)
            return [odds - last + chance for odds, chance in zip(_to_log_odds(*weights), chances, strict=True)]

        return [Chart(self.shared[0], weights, log_odds, self.k - 1, dependent=True)]

    def _mixed(self, logs: Sequence[Real], at: At) -> Real:
        common, own = _factored(self.log_weights(at))
        terms = [weight + value for weight, value in zip(own, logs, strict=True)]
        return common + (log_sum_exp(*terms) if self.k > 1 else terms[0])

    def log_density(self, x: Real, at: At) -> Real:
        return self._mixed(self.densities(x, at), at)

    def _logpdf(self, x: Real, at: At) -> Real:
        terms = (weight + value for weight, value in zip(self.log_weights(at), self.logpdfs(x, at), strict=True))
        return reduce(np.logaddexp, (np.where(np.isnan(term), -np.inf, term) for term in terms))

    def logpdfs(self, x: Real, at: At) -> list[Real]:
        """Each component's log density, for any number x."""
        return [_above_limit(family, x, own, family._logpdf(x, own)) for family, own in self._each(at)]

    def _log_tail(self, own: Sequence[Real], other: Sequence[Real], at: At) -> Real:
        near = self._mixed(own, at)
        if not isinstance(near, np.ndarray | float):
            return near
        # A sum of weights that rounds to one cannot hold the digits of a log that is near zero.
        return np.where(near > -0.1, np.log1p(-np.exp(self._mixed(other, at))), near)

    def log_lower(self, x: Real, at: At) -> Real:
        return self._log_tail(*self._tails(x, at), at)

    def log_upper(self, x: Real, at: At) -> Real:
        return self._log_tail(*self._tails(x, at)[::-1], at)

    def _tails(self, x: Real, at: At) -> tuple[list[Real], list[Real]]:
        each = self._each(at)
        return [f.lower_anywhere(x, own) for f, own in each], [f.upper_anywhere(x, own) for f, own in each]

    def log_between(self, lower: Real, upper: Real, at: At) -> Real:
        return self._mixed(self.probabilities(lower, upper, at), at)

    def ends(self, at: At) -> tuple[Real, Real]:
        if not (self.moving_support or self.discrete or self.is_truncated):
            return self.support.low, self.support.high
        lows, highs = zip(*(family.ends(own) for family, own in self._each(at)), strict=True)
        return _outermost(lows, -np.inf, minimum), _outermost(highs, np.inf, maximum)

    def window(self, at: At) -> tuple[Real, Real]:
        lows, highs = zip(*(family.window(own) for family, own in self._each(at)), strict=True)
        return _outermost(lows, -np.inf, minimum), _outermost(highs, np.inf, maximum)

    def outside(self, x: Real, at: At) -> Real:
        return 0.0  # each component's density is zero outside its own support

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        values, chance = np.zeros(size), rng.random(size)
        for weight, (family, own) in zip(self._weights(at), self._each(at), strict=True):
            values, chance = np.where(chance >= 0, family.draw(rng, size, own), values), chance - weight
        return values

    def moments(self, at: At) -> tuple[Real, Real]:
        weights = self._weights(at)
        means, variances = zip(
            *(f.moments(own) or expectation.moments(f, own) for f, own in self._each(at)), strict=True
        )

        def average(values: Sequence[Real]) -> Real:
            return sum(np.where(weight > 0, weight * value, 0.0) for weight, value in zip(weights, values, strict=True))

        mean = average(means)
        spreads = [variance + (own - mean) ** 2 for own, variance in zip(means, variances, strict=True)]
        return mean, np.where(np.isinf(mean), np.inf, average(spreads))

    def medians(self, at: At) -> list[Real]:
        """Each component's median, by which like components are ordered. The mean settles a tie between counts."""
        medians = [family.inverse(np.float64(0.5), own) for family, own in self._each(at)]
        if not self.discrete:
            return medians
        means = ((f.moments(own) or expectation.moments(f, own))[0] for f, own in self._each(at))
        return [median + np.arctan(np.log1p(mean)) / 2 for median, mean in zip(medians, means, strict=True)]

    def canonical(self, x: Real, at: At) -> Real:
        family, own = self._each(at)[0]
        return family.canonical(x, own)

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        found = (family.conflict(unnumbered(known, j)) for j, family in enumerate(self.children))
        return next((conflict for conflict in found if conflict and np.any(conflict[0])), None)


def _above_limit(family: Model, x: Real, at: At, log_density: Real) -> Real:
    """A value on the limit between two truncated components belongs to the lower one alone."""
    return where(x <= family.window(at)[0], -np.inf, log_density) if family.is_truncated else log_density


def _usable(model: Model) -> Model:
    if loose := [name for name in model.pinned if name not in model.given]:
        raise DataError(
            f"In a mixture, the likelihood jumps each time that {' or '.join(loose)} of {model.name} passes a value, "
            f"so it has no proper peak. Fix {' and '.join(loose)}, for instance at the data's own end."
        )
    if "weight" in model.parameters or model.mixture:
        raise DataError(f"{model!r} has weights of its own, so it cannot be a component. List its components instead.")
    return model


def _union(supports: Sequence[Domain]) -> Domain:
    low, has_low = min((support.low, -support.has_low) for support in supports)
    high, has_high = max((support.high, support.has_high) for support in supports)
    return Domain(low, high, bool(has_low), has_high, supports[0].whole)


def _outermost(ends: Sequence[Real], infinity: float, further: Callable[[Real, Real], Real]) -> Real:
    """A plain infinity stays one, so that the kernels leave out the test against it."""
    return infinity if any(isinstance(end, float) and end == infinity for end in ends) else reduce(further, ends)
