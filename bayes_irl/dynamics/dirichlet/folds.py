"""Dirichlet rows fitted and cross-validated on counts, some of which may be censored.

Given its pair, each logged outcome is a fresh draw from that pair's row. So each row's visits can
be dealt into groups, whatever episodes they came from, and a fold holds one group of every row out.

With G the probability of going on, c such visits multiply the density by G^c. The result is still
conjugate: G is Beta with c added to its side, and the proportions within each side are as before.
So a draw adds one Gamma(c) variate to the row, and shares it among the entries that go on.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.scipy.special import betaln, xlogy
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution, constraints

from bayes_irl._util.compiled import compiled
from bayes_irl.uncertainty.rows import BLOCK, DirichletRows, log_gamma, normalised, row_totals

Weights = Float[np.ndarray, " entry"]


class Censoring(NamedTuple):
    goes_on: Bool[np.ndarray, " entry"]
    went_on: Int[np.ndarray, " row"]

    def spread(self, like: Weights, row: Int[np.ndarray, " entry"]) -> Weights:
        """The censored visits, shared among the entries that go on in proportion to `like`."""
        weight = like * self.goes_on
        return self.went_on[row] * (weight / np.maximum(np.bincount(row, weight), 1e-300)[row])


@compiled
def _sample(key: Array, plain: DirichletRows, censoring: Censoring) -> Float[Array, " entry"]:
    keys, row, rows = jax.random.split(key), plain.row, plain.rows
    logs = log_gamma(keys[0], plain.concentration)
    onward = jnp.where(censoring.goes_on, logs, -jnp.inf)
    shares = jnp.log(normalised(onward, row, rows=rows))
    extra = log_gamma(keys[1], jnp.asarray(censoring.went_on, float))
    return normalised(jnp.logaddexp(logs, extra[row] + shares), row, rows=rows)


class CensoredRows(Distribution):
    """`plain` is the posterior without the censored visits. Its rows lie end to end."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("plain", "censoring")

    def __init__(self, plain: DirichletRows, censoring: Censoring) -> None:
        self.plain = plain
        went_on = np.pad(censoring.went_on, (0, plain.rows - len(censoring.went_on)))
        self.censoring = censoring._replace(went_on=went_on)
        super().__init__(event_shape=plain.event_shape, validate_args=False)

    def padded(self) -> "CensoredRows":
        plain, (goes_on, went_on) = self.plain.padded(), self.censoring
        extra = len(plain.row) - len(goes_on)
        return CensoredRows(plain, Censoring(np.pad(goes_on, (0, extra)), went_on))

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return self.plain.support

    @property
    def concentration(self) -> Weights:
        """Of the Dirichlet with the same mean and the same distribution of endings."""
        plain = self.plain.concentration
        return plain + self.censoring.spread(plain, self.plain.row)

    @property
    def mean(self) -> Weights:
        return DirichletRows(self.concentration, self.plain.row).mean

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return jax.lax.map(self.sample, keys).reshape(self.shape(sample_shape))
        if len(self.plain.row) % BLOCK:
            return self.padded().sample(key)[: len(self.plain.row)]
        return _sample(key, self.plain, self.censoring)

    def log_prob(self, value: Any) -> Array:
        (alpha, row), (goes_on, went_on) = self.plain.flat(), self.censoring

        def total(entries: Any) -> Array:
            return row_totals(entries, row, self.plain.rows)

        on, off = total(alpha * goes_on), total(alpha * ~goes_on)
        count = went_on * (on > 0) * (off > 0)
        on, off = jnp.where(count > 0, on, 1), jnp.where(count > 0, off, 1)
        constant = (betaln(on, off) - betaln(on + count, off)).sum()

        def censored(one: Array) -> Array:
            return xlogy(count, jnp.where(count > 0, total(one * goes_on), 1)).sum()

        return (
            self.plain.log_prob(value)
            + jnp.vectorize(censored, signature="(n)->()")(value)
            + constant
        )


FOLDS = 4
STEP = 0.25
"""How far a fold's second model lies from its first, towards the held-out frequencies."""


def urn(
    person: Int[np.ndarray, " event"],
    row: Int[np.ndarray, " event"],
    cell: Int[np.ndarray, " event"],
    prior: Float[np.ndarray, " event"],
    total: Float[np.ndarray, " event"] | float,
) -> Float[np.ndarray, " event"]:
    """Each event's probability, given all but those of its own person up to it (Pólya's urn).

    A person's product is their exact likelihood given the others. `prior` is the concentration of
    the event's cell, and `total` that of its row.
    """

    def others(key: np.ndarray) -> np.ndarray:
        keys = pd.Series(key)
        return (
            keys.groupby(key).transform("size") - 1 - keys.groupby([key, person]).cumcount()
        ).to_numpy()

    return (prior + others(cell)) / (total + others(row))


def _held_out(
    count: Int[np.ndarray, " cell"], row: Int[np.ndarray, " cell"], rng: np.random.Generator
) -> Iterator[Int[np.ndarray, " cell"]]:
    """Each fold's held-out counts. A row with fewer visits than folds holds some out twice."""
    cell = np.repeat(np.arange(len(count)), count)
    cell = cell[np.argsort(row[cell] + rng.random(len(cell)))]
    groups = np.minimum(np.bincount(row, count), FOLDS).astype(int)[row[cell]]
    group = np.arange(len(cell)) % groups
    for fold in range(FOLDS):
        yield np.bincount(cell[group == fold % groups], minlength=len(count))


def fold_means(
    concentration: Weights,
    count: Int[np.ndarray, " entry"],
    row: Int[np.ndarray, " entry"],
    rng: np.random.Generator,
    censoring: Censoring | None = None,
) -> Iterator[tuple[Weights, Weights]]:
    """For each fold of one deal, the posterior mean without it, and that moved by `STEP`.

    `concentration` is the prior's.
    """

    def normalised(weight: Weights) -> Weights:
        return weight / np.bincount(row, weight)[row]

    went_on = np.zeros(0, int) if censoring is None else censoring.went_on
    cells = np.append(count, went_on), np.append(row, np.arange(len(went_on)))
    for held in _held_out(*cells, rng):
        test, censored = np.split(held, [len(count)])
        trained = concentration + (count - test)
        if censoring is not None:
            test = test + censoring._replace(went_on=censored).spread(trained, row)
            trained += censoring._replace(went_on=went_on - censored).spread(trained, row)
        planned = normalised(trained)
        tested = normalised(np.where(np.bincount(row, test)[row] > 0, test, concentration))
        yield planned, planned + STEP * (tested - planned)
