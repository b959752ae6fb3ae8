"""A scikit-learn classifier that fits one distribution to each class, and applies Bayes' rule."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.api.fit import fit
from thetahat.data.alignment import require_aligned
from thetahat.data.arrays import (
    as_floats,
    as_vector,
    by_position,
    exact_array,
    is_missing,
    require_rows,
    require_whole_number,
)
from thetahat.data.labels import encode
from thetahat.data.table import Table
from thetahat.errors import DataError, Error, NoMaximum, NotIdentified, require_choice
from thetahat.families.multivariate.catalogue import as_joint
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import SUM_TOLERANCE, Joint
from thetahat.families.registry import as_model
from thetahat.inference.fit import Fit

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("th.Classifier needs scikit-learn 1.6 or later: pip install scikit-learn") from error

REFERENCE_DRAWS = 20_000  # against which a row's density is ranked


class Classifier(ClassifierMixin, BaseEstimator):
    """One fitted distribution for each class, of any family.

    Args:
        family: a family or model for every column (naive Bayes); a list with one for each column, or a
            mapping from each column's name or position; or one for whole rows, such as "multivariate_normal".
        class_prior: each class's probability, as a mapping or in the order of `classes_`. By default, its share.
        prior: the `prior=` of each fit.
        smoothing: the weight, in rows, that each class borrows from the data as a whole. A class whose own
            rows give no estimate borrows one row's worth in any case, and `notes_` says so.

    Attributes:
        classes_, class_prior_: the labels, and their probabilities.
        fits_: for each class, the `Fit` of each column, or of the whole row; None for a constant column.
        distributions_: the same, as distributions.
    """

    def __init__(
        self, family: Any = "normal", *, class_prior: Any = None, prior: Any = None, smoothing: float = 0.0
    ) -> None:
        self.family, self.class_prior, self.prior, self.smoothing = family, class_prior, prior, smoothing

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each class's distributions. A weight of 3 is three copies of the row."""
        if not isinstance(self.smoothing, int | float | np.number) or not 0 <= self.smoothing < np.inf:
            raise DataError(f"smoothing is {self.smoothing!r}, but must be a number of rows, from 0 up.")
        require_aligned({"X": X, "y": y, "sample_weight": sample_weight})
        with _as_data_error():
            X, y = validate_data(self, self._frame(X), _read_labels(y), dtype=self._dtype(), ensure_all_finite=False)
            check_classification_targets(y)
        weights = _read_weights(sample_weight, len(y))
        names = getattr(self, "feature_names_in_", range(X.shape[1]))
        self.columns_ = [str(name) for name in names]
        self._models = self._choose_models(list(names))
        self.joint_ = _of_whole_rows(self._models[0])
        self.classes_, classes = np.unique(y, return_inverse=True)
        totals = np.bincount(classes, weights)
        self.class_prior_ = self._read_class_prior(totals)
        self.notes_: list[str] = []
        self._constants: dict[int, Any] = {}
        members = [np.flatnonzero((classes == index) & (weights > 0)) for index in range(len(totals))]
        by_part = [self._fit_part(part, values, members, weights) for part, values in enumerate(self._parts(X))]
        self._totals = X.sum(axis=1)[weights > 0] if self._models[0].name == "multinomial" else np.empty(0)
        self.fits_ = [list(fits) for fits in zip(*by_part, strict=True)]
        self.distributions_ = [[each and each.dist for each in fits] for fits in self.fits_]
        return self

    def _dtype(self) -> type:
        families = self.family.values() if isinstance(self.family, Mapping) else self.family
        families = families if isinstance(self.family, Mapping | list | tuple) else [families]
        return object if any(isinstance(as_joint(family), Categorical) for family in families) else float

    def _frame(self, X: Any) -> Any:
        """A table with each column read on its own. As one array, it would lose long labels and Arrow's nulls."""
        library, dtype = type(X).__module__.partition(".")[0], self._dtype()
        would_lose = library in ("polars", "pyarrow") or (library == "pandas" and dtype is object)
        if not (would_lose and hasattr(X, "columns")):
            return X
        import pandas

        table = Table(X)
        read = table.column if dtype is object else table.numbers
        return pandas.DataFrame({name: pandas.Series(read(name), dtype=dtype) for name in table.names})

    def _choose_models(self, names: list[Any]) -> list[Any]:
        families = self.family
        if isinstance(families, Mapping):
            keys = [position if position in families else name for position, name in enumerate(names)]
            for key in families:
                require_choice("column in family=", key, keys)
            if missing := [key for key in keys if key not in families]:
                raise DataError(f"family has nothing for column {missing[0]!r}. Give a family for every column.")
            families = [families[key] for key in keys]
        elif not isinstance(families, list | tuple):
            if _of_whole_rows(joint := as_joint(families)):
                return [joint]
            families = [families] * len(names)
        if len(families) != len(names):
            raise DataError(f"family has {len(families)} entries and X has {len(names)} columns; they must be as many.")
        models = [as_joint(family) or as_model(family) for family in families]
        for name, model in zip(names, models, strict=True):
            if _of_whole_rows(model):
                raise DataError(f"{model.name} describes whole rows, not column {name!r}. Give it alone as family=.")
            if any(isinstance(value, str) or np.ndim(value) for value in model.given.values()):
                raise DataError(f"{model!r} varies by row, which a class's distribution cannot. Fix it by numbers.")
        return models

    def _read_class_prior(self, totals: Array) -> Array:
        given, labels = self.class_prior, self.classes_.tolist()
        if given is None:
            return totals / totals.sum()
        if isinstance(given, Mapping):
            for label in given:
                require_choice("class in class_prior=", label, labels)
            given = [given[label] for label in labels if label in given]
        shares = as_vector(given, "class_prior")
        if len(shares) != len(labels) or not (shares >= 0).all() or abs(shares.sum() - 1) > SUM_TOLERANCE:
            raise DataError(
                f"class_prior is {self.class_prior!r}, but must give each of the {len(labels)} classes a probability, "
                "with a total of 1."
            )
        if (empty := (totals == 0) & (shares > 0)).any():
            raise DataError(f"Class {labels[empty.argmax()]!r} has no row with any weight, so give it a prior of 0.")
        return shares / shares.sum()

    def _label(self, part: int) -> str:
        return "X" if self.joint_ else f"Column {self.columns_[part]!r}"

    def _parts(self, X: Array) -> list[Array]:
        """The checked values that each of a class's distributions describes."""
        columns = []
        for j, name in enumerate(self.columns_):
            label, values = f"Column {name!r}", np.ascontiguousarray(X[:, j])
            if self.joint_ or not isinstance(self._models[j], Categorical):
                values = as_floats(values, label)
                present = np.isfinite(values)
            else:
                present = ~is_missing(values)
            require_rows(present, values, label, "it must not be NaN or inf. Fill it in, or drop the row", by_position)
            columns.append(values)
        return [np.column_stack(columns)] if self.joint_ else columns

    def _fit_part(self, part: int, values: Array, members: list[Array], weights: Array) -> list[Fit | None]:
        """Each class's fit of one column, or of whole rows. `members` holds the rows that each class has."""
        model, used = self._models[part], values[weights > 0]
        if isinstance(model, Categorical) and not model.closed:
            model = Categorical(labels=encode(used)[0], **model.given)
        constant = values.ndim == 1 and (used == used[0]).all()
        if constant and not model.discrete:
            self._constants[part] = used[0]
            self.notes_.append(f"{self._label(part)} is constant, so it says nothing about the class.")
            return [None] * len(self.classes_)

        def attempt(own: Array, borrowed: float) -> Fit:
            if not borrowed:
                with suppress(DataError):
                    return fit(values[own], model, weights=None if even else weights[own], prior=self.prior)
            # With every row passed, at a weight of zero if it is another class's, an error names the right place.
            mixed = borrowed * weights / weights.sum()
            mixed[own] += weights[own]
            return fit(values, model, weights=mixed, prior=self.prior)

        fits, even = list[Fit | None](), bool((weights == 1).all())
        for label, own in zip(self.classes_.tolist(), members, strict=True):
            place = f"{self._label(part)}, class {label!r}"
            try:
                try:
                    fits.append(attempt(own, self.smoothing if len(own) else 1.0))
                except (NoMaximum, NotIdentified):
                    fits.append(attempt(own, max(self.smoothing, 1.0)))
                    self.notes_.append(f"{place}: its rows give no estimate, so it borrows one row from all the data.")
            except Error as error:
                raise type(error)(f"{place}: {error}") from None
        return fits

    def _read(self, X: Any) -> list[Array]:
        check_is_fitted(self, "distributions_")
        with _as_data_error():
            X = self._frame(X)
            return self._parts(validate_data(self, X, dtype=self._dtype(), ensure_all_finite=False, reset=False))

    def _joint_logs(self, parts: list[Array]) -> Array:
        logs = np.zeros((len(parts[0]), len(self.classes_)), order="F")
        with np.errstate(all="ignore"):
            for index, distributions in enumerate(self.distributions_):
                for values, distribution in zip(parts, distributions, strict=True):
                    logs[:, index] += 0.0 if distribution is None else distribution.logpdf(values)
            return logs + np.log(self.class_prior_)

    def predict_joint_log_proba(self, X: Any) -> Array:
        """For each row and class, the log of the class's probability times the row's density in it."""
        return self._joint_logs(self._read(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The log of each class's probability, for each row."""
        logs = self.predict_joint_log_proba(X)
        if len(wrong := np.flatnonzero(~np.isfinite(top := logs.max(axis=1)))):
            raise DataError(
                f"No class gives row {wrong[0]} of X a finite density above zero, so it has no class probabilities. "
                "Check it against each family's support; for values that a class never showed, set smoothing=1."
            )
        return scipy.special.log_softmax(logs - top[:, None], axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, for each row."""
        with np.errstate(all="ignore"):
            return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose class is predicted rightly."""
        require_aligned({"X": X, "y": y, "sample_weight": sample_weight})
        return super().score(X, _read_labels(y), sample_weight)

    def _log_density(self, parts: list[Array]) -> Array:
        with np.errstate(all="ignore"):
            logs = np.logaddexp.reduce(self._joint_logs(parts), axis=1)
        for part, value in self._constants.items():
            logs[parts[part] != value] = -np.inf
        return logs

    def score_samples(self, X: Any) -> Array:
        """The log density of each row, over all classes. The lower, the more unusual."""
        return self._log_density(self._read(X))

    def unusualness(self, X: Any, seed: Any = 0) -> Array:
        """For each row, the share of the model's own data that is more probable: 0 is typical, 0.999 is rare."""
        own = self.score_samples(X)
        reference = np.sort(self._log_density(self._draw(REFERENCE_DRAWS, seed)[0]))
        return 1 - reference.searchsorted(own, side="right") / REFERENCE_DRAWS

    def _draw(self, n: int, seed: Any, classes: Array | None = None) -> tuple[list[Array], Array]:
        rng = np.random.default_rng(seed)
        classes = rng.choice(len(self.classes_), n, p=self.class_prior_) if classes is None else classes
        counts, order = np.bincount(classes, minlength=len(self.classes_)), classes.argsort(kind="stable").argsort()
        parts = []
        for part, distributions in enumerate(zip(*self.distributions_, strict=True)):
            if part in self._constants:
                parts.append(np.full(n, self._constants[part]))
            else:
                draws = [self._drawn(each, count, rng) for each, count in zip(distributions, counts, strict=True)]
                parts.append(np.concatenate(draws)[order])
        return parts, classes

    def _drawn(self, distribution: Any, count: int, rng: np.random.Generator) -> Array:
        if distribution.name == "multinomial" and "trials" not in distribution.given:
            # The model says nothing of a row's total, so that is drawn from the rows that were fitted.
            return rng.multinomial(rng.choice(self._totals, count).astype(int), distribution.at.p)
        return distribution.sample(count, seed=rng)

    def sample(self, n: int = 1, seed: Any = None, label: Any = None) -> tuple[Any, Array]:
        """`n` new rows and their labels, of any class or of the one called `label`.

        The rows are a data frame if the classifier was fitted to named columns.
        """
        check_is_fitted(self, "distributions_")
        n, labels = require_whole_number(n, "n", 0), self.classes_.tolist()
        if label is not None:
            require_choice("class", label, labels)
        parts, classes = self._draw(n, seed, None if label is None else np.full(n, labels.index(label)))
        columns = list(parts[0].T) if self.joint_ else parts
        if hasattr(self, "feature_names_in_"):
            import pandas

            return pandas.DataFrame(dict(zip(self.columns_, columns, strict=True))), self.classes_[classes]
        return np.column_stack([column.astype(self._dtype()) for column in columns]), self.classes_[classes]

    def plot(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        """A Matplotlib figure of the classes, over these rows and labels or else over a sample from the model."""
        from thetahat.display.plots import plot_classes

        return plot_classes(self, *(self.sample(500, seed=0) if X is None else (X, y)), **options)


def _of_whole_rows(model: object) -> bool:
    return isinstance(model, Joint) and not isinstance(model, Categorical)


@contextmanager
def _as_data_error() -> Iterator[None]:
    """scikit-learn's complaints about input, as this package's."""
    try:
        yield
    except ValueError as error:
        raise DataError(str(error)) from None


def _read_labels(y: Any) -> Any:
    """The classes of a data frame's column, which scikit-learn would round or could not sort."""
    if type(y).__module__.partition(".")[0] not in ("pandas", "polars", "pyarrow"):
        return y
    labels = exact_array(y, "y")
    if labels.ndim == 1:
        rule = "each row needs a class. Fill it in, or drop the row"
        require_rows(~is_missing(labels), labels, "y", rule, by_position)
    return labels


def _read_weights(sample_weight: Any, rows: int) -> Array:
    weights = np.ones(rows) if sample_weight is None else as_vector(sample_weight, "sample_weight")
    if len(weights) != rows:
        raise DataError(f"sample_weight has {len(weights):,} rows and X has {rows:,}; they must be as many.")
    valid = (weights >= 0) & (weights < np.inf)
    require_rows(valid, weights, "The weight", "it must be finite and not negative", by_position)
    if not weights.any():
        raise DataError("Every sample weight is zero, so there is nothing to fit.")
    return weights
