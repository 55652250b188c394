"""Fitting a Dirichlet prior by the marginal likelihood of the counts."""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize, minimize_scalar
from scipy.special import digamma, gammaln, softmax

MOST_CONCENTRATION = 10.0
"""A larger κ would treat an estimated base as known."""

_LEAST_CONCENTRATION = 1e-3
_SPREAD = 3.0  # log κ is Normal(0, 3) beforehand, since rows with one visit say nothing about it
_WEIGHT_COUNT = 0.5  # pseudo-count for each guess, so that none is ruled out
_MOST_ENTRIES = 50_000  # enough to fit five numbers


def log_marginal(
    kappa: float,
    base: Float[np.ndarray, " entry"],
    count: Int[np.ndarray, " entry"],
    total: Int[np.ndarray, " row"],
) -> float:
    """Log probability of the logged sequences, with each row drawn from Dirichlet(κ · base)."""
    rows = gammaln(kappa) - gammaln(kappa + total)
    return rows.sum() + (gammaln(kappa * base + count) - gammaln(kappa * base)).sum()


def fit_concentration(
    base: Float[np.ndarray, " entry"],
    count: Int[np.ndarray, " entry"],
    total: Int[np.ndarray, " row"],
    most: float,
) -> float:
    def loss(log_kappa: float) -> float:
        return (log_kappa / _SPREAD) ** 2 / 2 - log_marginal(np.exp(log_kappa), base, count, total)

    bounds = np.log([_LEAST_CONCENTRATION, most])
    return float(np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-2}).x))


def sample_rows(row: Int[np.ndarray, " entry"]) -> Int[np.ndarray, " kept"]:
    """The entries of evenly spaced rows, few enough for a quick fit."""
    rank = np.cumsum(np.diff(row, prepend=-1) > 0) - 1
    return np.flatnonzero(rank % (1 + len(row) // _MOST_ENTRIES) == 0)


def fit_mixture(
    guess: Float[np.ndarray, "guess entry"],
    count: Int[np.ndarray, " entry"],
    total: Int[np.ndarray, " row"],
) -> tuple[float, Float[np.ndarray, " guess"]]:
    """κ, and the weights that mix the guesses into the base."""

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        kappa, weight = np.exp(point[0]), softmax(point[1:])
        base = weight @ guess
        slope = kappa * (digamma(kappa * base + count) - digamma(kappa * base))
        by_kappa = slope @ base + kappa * (digamma(kappa) - digamma(kappa + total)).sum()
        pull = weight * (guess @ slope) + _WEIGHT_COUNT
        value = log_marginal(kappa, base, count, total) + _WEIGHT_COUNT * np.log(weight).sum()
        gradient = np.append(by_kappa - point[0] / _SPREAD**2, pull - weight * pull.sum())
        return (point[0] / _SPREAD) ** 2 / 2 - value, -gradient

    bounds = [np.log([_LEAST_CONCENTRATION, MOST_CONCENTRATION]), *[(-15, 15)] * len(guess)]
    point = minimize(loss, np.zeros(1 + len(guess)), jac=True, bounds=bounds, method="L-BFGS-B").x
    return float(np.exp(point[0])), softmax(point[1:])
