"""Allowing for clusters: the sandwich variance, and the Bayesian bootstrap (Rubin 1981).

A cluster's *score* is the gradient of its log-likelihood, and its *leverage* h is its share of the
information. G clusters of unequal leverage weigh as 1 / Σh² of equal size.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy import stats

from bayes_irl.uncertainty.rows import DirichletRows

LEAST_CLUSTERS = 4
NEIGHBOURS_LEVEL = 0.05  # the p-value is cautious: about 1% of independent logs fall below

_LEAST_BLOCKS = 8
_STRETCHES = 32
_LEAST_CONCENTRATION = 0.1
_NOTABLE = 0.15  # an excess, as a share of the variance
_REACHES = 8

Scores = Float[np.ndarray, "cluster direction"]


def cluster_weights(key: Any, concentration: Float[Any, " cluster"]) -> Float[Array, " cluster"]:
    """Dirichlet weights with a mean of 1. A cluster whose concentration is 0 gets none.

    At a concentration of 1 they are Exp(1) variates over their mean. A lower one spreads them more.
    """
    return DirichletRows(concentration).sample(key) * jnp.count_nonzero(concentration)


def independent_units(
    cluster: Int[np.ndarray, " decision"], episode: Int[np.ndarray, " decision"]
) -> tuple[Int[np.ndarray, " decision"], str]:
    """Each decision's cluster; if they are too few, its episode; or else its stretch of time."""
    for name, labels in (("cluster", cluster), ("episode", episode)):
        units = np.unique(labels, return_inverse=True)[1]
        if units.max() + 1 >= min(LEAST_CLUSTERS, len(labels)):
            return units, name
    return np.arange(len(episode)) * min(_STRETCHES, len(episode)) // len(episode), "stretch"


def summed(values: Scores, unit: Int[np.ndarray, " cluster"]) -> Scores:
    sums = [np.bincount(unit, column) for column in values.T]
    return np.reshape(sums, (values.shape[1], unit.max() + 1)).T


class Neighbours(NamedTuple):
    """The p-value of a test that neighbours are independent, and blocks that nearly are."""

    p_value: float
    block: Int[np.ndarray, " cluster"]


def _batch_variances(values: Scores, sizes: np.ndarray) -> Float[np.ndarray, " size"]:
    """Σ x_i · x_j (1 - |i - j| / size)₊ over i ≠ j, from the sums in all windows of each size."""
    reach, found = sizes.max(), []
    running = np.pad(values, ((reach, reach), (0, 0))).cumsum(axis=0)
    for size in sizes:
        window = running[size:] - running[:-size]
        found.append(np.vdot(window, window) / size)
    return np.array(found) - np.vdot(values, values)


def _log_p_values(white: Scores, sizes: np.ndarray) -> Float[np.ndarray, " size"]:
    """The excess variance over windows, against a χ² with the variance that random signs give."""
    count, directions = white.shape
    excess = _batch_variances(white, sizes) + directions * (sizes - 1) / count  # they sum to 0
    variance = 2 * _batch_variances(white**2, sizes) * (2 * sizes - 1) / (3 * sizes)
    freedom = directions**2 / ((white**4).sum() * sizes)
    scaled = freedom + excess * np.sqrt(2 * freedom / variance.clip(1e-12))
    return np.where(excess > _NOTABLE * directions, stats.chi2.logsf(scaled, freedom), 0)


def neighbours(scores: Scores, places: list[Int[np.ndarray, " cluster"]]) -> Neighbours:
    """By overlapping batch means (Meketon and Schmeiser 1984), along each of several orders.

    Sums over 2, 4, 8... neighbours vary more than their terms would if independent. The size at
    which that is clearest is the reach of the dependence, and a block is `_REACHES` times it. This
    is a heuristic.
    """
    count, alone = len(scores), np.arange(len(scores))
    if not places or count < 2 * LEAST_CLUSTERS:
        return Neighbours(1.0, alone)
    axes, spread, _ = np.linalg.svd(scores, full_matrices=False)
    white, sizes = axes[:, spread > 1e-3], 2 ** np.arange(1, (count // LEAST_CLUSTERS).bit_length())
    if not white.size:
        return Neighbours(1.0, alone)
    logs = np.array([_log_p_values(white[np.argsort(place)], sizes) for place in places])
    p_value = min(float(np.exp(logs.min())) * logs.size, 1.0)
    if p_value >= NEIGHBOURS_LEVEL:
        return Neighbours(p_value, alone)
    order, at = np.argwhere(logs == logs.min())[-1]  # the widest, of those that underflow
    blocks = min(max(count // (_REACHES * sizes[at]), _LEAST_BLOCKS), count)
    return Neighbours(p_value, places[order] * blocks // count)


class Clusters(NamedTuple):
    """Each person's cluster, and each cluster's leverage."""

    of: Int[np.ndarray, " person"]
    leverage: Float[np.ndarray, " cluster"]

    @property
    def effective(self) -> float:
        return float(1 / (self.leverage @ self.leverage))

    def sandwich(self, scores: Float[np.ndarray, "person direction"]) -> Scores:
        """A root of the score's variance. Dividing by 1 - h undoes a cluster's pull on the fit."""
        own, leverage = summed(scores, self.of), self.leverage[:, None]
        return (own - leverage * own.sum(axis=0)) / np.sqrt(np.maximum(1 - leverage, 1e-6))

    def student(self, delta: float) -> float:
        """(t / z)²: how much more variance gives a normal interval the width of Student's."""
        delta = min(delta, 0.25)
        return float(stats.t.isf(delta, max(self.effective - 1, 1)) / stats.norm.isf(delta)) ** 2

    def concentration(self, delta: float) -> Float[np.ndarray, " cluster"]:
        """The α at which `cluster_weights` give that variance: theirs is G / (Gα + 1) times Σs²."""
        wanted = self.student(delta) * self.effective / max(self.effective - 1, 0.5)
        count = len(self.leverage)
        return np.full(count, max(1 / wanted - 1 / count, _LEAST_CONCENTRATION))
