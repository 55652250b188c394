"""Cross-validation of Dirichlet rows, on their counts alone.

Given its pair, each logged outcome is a fresh draw from that pair's row. So each row's visits can
be dealt into groups, whatever episodes they came from, and a fold holds one group of every row out.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl.dynamics.dirichlet.censoring import Censoring, Weights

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
