"""What the parameters would have to be, if the dynamics were another draw of their posterior.

Fitting again under a draw P would be biased: P is the truth plus noise, and noise in the dynamics
pulls the parameters towards 0, as noise in a regressor does. So the features f = ∇log π stay those
of the fit at the mean dynamics, and serve as instruments. Under P the parameters x solve

    F(x) = Σ (n(s, a) - n(s) π_{x,P}(a | s)) f(s, a) + ∇log prior(x) = 0.

At the mean dynamics that is the equation of the mode m, and at the true ones it is unbiased. With
m' the root, and A and C the slopes of -F at m and at m', a draw x moves to m' + C⁻¹ A (x - m).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from bayes_irl.inference.surface import Local, Point, Square, Surface

_MOST_STEPS = 20
_NEAR_ENOUGH = 0.5  # standard deviations from the root; the last step is then taken untested
_LEAST_SLOPE = 0.05  # of C against A, so that no draw is stretched more than twentyfold


class Match(NamedTuple):
    """m' and C⁻¹ A, and the action probabilities there. If not `solved`, m' is the nearest miss."""

    centre: Point
    stretch: Square
    solved: bool
    probability: Float[np.ndarray, "group row action"]


class _Equation(NamedTuple):
    """F and C⁻¹ at a point, in coordinates where A is the identity."""

    here: Local
    residual: Point
    inverse: Square

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.residual)) if self.here.value > -np.inf else np.inf


def _equation(
    surface: Surface, counts: np.ndarray, mode: Local, whiten: Square, point: Point
) -> _Equation:
    here, size = surface.at(point), len(point)
    if here.value == -np.inf:
        return _Equation(here, np.zeros(size), np.eye(size))
    groups, *_, count = mode.expansion.jacobian.shape
    features, slopes = (x.expansion.jacobian.reshape(groups, -1, count) for x in (mode, here))
    expected = counts.sum(axis=2, keepdims=True) * np.exp(here.expansion.log_probability)
    moments = (counts - expected).reshape(groups, 1, -1) @ features
    cross = features.swapaxes(1, 2) @ (expected.reshape(groups, -1, 1) * slopes)
    prior = here.gradient - np.einsum("gp,gpx->x", here.expansion.score, here.slopes)
    residual = (moments @ mode.slopes).sum(axis=(0, 1)) + prior
    slope = (mode.slopes.swapaxes(1, 2) @ cross @ here.slopes).sum(axis=0) + np.diag(here.curvature)
    left, values, right = np.linalg.svd(whiten @ slope @ whiten.T)
    return _Equation(here, whiten @ residual, right.T / np.maximum(values, _LEAST_SLOPE) @ left.T)


def match(surface: Surface, mode: Local) -> Match:
    """Newton's method from the mode. A step that does not bring F nearer to 0 is shortened."""
    factor, counts = np.linalg.cholesky(mode.precision), np.asarray(surface.likelihood.rows.counts)
    whiten = solve_triangular(factor, np.eye(len(factor)), lower=True)
    best, length = _equation(surface, counts, mode, whiten, mode.point), 1.0
    for _ in range(_MOST_STEPS):
        step = whiten.T @ best.inverse @ best.residual
        if not _NEAR_ENOUGH < best.distance < np.inf or length < 0.01:
            break
        tried = _equation(surface, counts, mode, whiten, best.here.point + length * step)
        nearer = tried.distance < best.distance
        best, length = (tried, min(2 * length, 1)) if nearer else (best, length / 3)
    solved = best.distance <= _NEAR_ENOUGH
    step = whiten.T @ best.inverse @ best.residual
    found = best.here if best.distance < np.inf else mode
    return Match(
        best.here.point + solved * step,
        whiten.T @ best.inverse @ factor.T,
        solved,
        np.exp(found.expansion.log_probability, dtype=np.float32),
    )
