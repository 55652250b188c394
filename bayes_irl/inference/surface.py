"""The log-likelihood or log posterior as a function of a point, and climbing to its maximum.

The climb is Fisher scoring with Levenberg-Marquardt damping. In units of the parameters' terms a
step is (I + |g| / radius)⁻¹ g. It is never longer than the radius, and it stays well defined where
the information I is singular, as it is along a direction that the log cannot identify.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.inference.likelihood import Decisions, Expansion, Likelihood, expand
from bayes_irl.inference.priors import Priors, expand_prior

Point = Float[np.ndarray, " point"]
Square = Float[np.ndarray, "point point"]

_MOST_STEPS = 300
_FIRST_RADIUS = 3.0


class Local(NamedTuple):
    """The surface around a point. `curvature` is the prior's, and is not in `information`."""

    point: Point
    value: float
    gradient: Point
    information: Square
    curvature: Point
    theta: Float[np.ndarray, "1+group parameter"]
    slopes: Float[np.ndarray, "group parameter point"]
    expansion: Expansion

    @property
    def precision(self) -> Square:
        return self.information + np.diag(self.curvature)


@dataclass(frozen=True, eq=False)
class Surface:
    """The log posterior at fixed `log_sd`, or with no `least_curvature`, the log-likelihood."""

    likelihood: Likelihood
    priors: Priors
    unit: Point  # a change that moves the log-odds of a choice by about 1
    log_sd: Float[np.ndarray, " varying"]
    least_curvature: Point | None = None

    def at(self, point: Point) -> Local:
        prior = expand_prior(self.priors, point, self.log_sd)
        found, slopes = expand(self.likelihood, prior.theta[1:]), prior.slopes[1:]
        with np.errstate(all="ignore"):
            value, gradient = found.value.sum(), np.einsum("gp,gpx->x", found.score, slopes)
            information, curvature = pulled_back(found.information, slopes), np.zeros(len(point))
            if self.least_curvature is not None:
                value, gradient = value + prior.value, gradient + prior.gradient
                curvature = np.maximum(prior.curvature, self.least_curvature)
            finite = np.isfinite(value + gradient.sum() + information.sum() + curvature.sum())
        value = float(value) if finite else -np.inf
        return Local(point, value, gradient, information, curvature, prior.theta, slopes, found)

    def on_device(self) -> Self:
        """The same surface, whose arrays need not be copied at each call."""
        with jax.enable_x64(True):
            likelihood, priors = jax.device_put((self.likelihood, self.priors))
        return replace(self, likelihood=likelihood, priors=priors)


def pulled_back(matrices: Float[np.ndarray, "group parameter parameter"], slopes: Any) -> Square:
    """A quadratic form in each group's parameters, as one in the point."""
    return (slopes.swapaxes(1, 2) @ matrices @ slopes).sum(axis=0)


def climb(
    surface: Surface,
    start: Point,
    free: Bool[np.ndarray, " point"] | None = None,
    tolerance: float = 1e-9,
) -> Local:
    """Move the `free` coordinates until a step would gain less than `tolerance`."""
    here, radius = surface.at(start), _FIRST_RADIUS
    unit = surface.unit if free is None else surface.unit * free
    for _ in range(_MOST_STEPS if np.isfinite(here.value) else 0):
        step, gain = _step(here, unit, radius)
        if gain < tolerance:
            break
        there = surface.at(here.point + step)
        achieved = (there.value - here.value) / gain
        radius = 3 * radius if achieved > 0.5 else radius
        if achieved < 0.1:
            radius = min(radius, float(np.linalg.norm(step / surface.unit))) / 4
        here = there if achieved > 0 else here
    return here


def gain_left(here: Local, unit: Point) -> float:
    """What one more step would be expected to gain."""
    return _step(here, unit, _FIRST_RADIUS)[1]


def _step(here: Local, unit: Point, radius: float) -> tuple[Point, float]:
    gradient = here.gradient * unit
    if not gradient.any():
        return gradient, 0.0
    bend, axes = np.linalg.eigh(here.precision * np.outer(unit, unit))
    bend, slope = np.maximum(bend, 0), axes.T @ gradient
    step = slope / (bend + np.hypot.reduce(slope, initial=0) / radius)
    return unit * (axes @ step), float(step @ (slope - bend * step / 2))


def observed_information(surface: Surface, here: Local, step: Any) -> Square:
    """Minus the log-likelihood's Hessian, by central differences of its exact gradient.

    `step[group, parameter]` is a small change in each parameter. Where that leaves the range in
    which the reward is finite, the Fisher information stands in.
    """
    theta, columns = here.theta[1:], []
    for at, axis in enumerate(np.eye(theta.shape[1])):
        down, up = (expand(surface.likelihood, theta + s * step * axis).score for s in (-1, 1))
        columns.append((down - up) / (2 * step[:, [at]]))
    hessian = np.stack(columns, axis=1)
    if not np.isfinite(hessian).all():
        return here.information
    return pulled_back((hessian + hessian.swapaxes(1, 2)) / 2, here.slopes)


class Scatter(NamedTuple):
    """The variance of the log's score, estimated from its clusters, and its degrees of freedom."""

    variance: Square
    freedom: float


def scatter(decisions: Decisions, here: Local, covariance: Square) -> Scatter:
    """A cluster with a share h of the information has its squared score divided by 1 - h.

    That undoes its pull on the estimate. Unequal shares cost degrees of freedom: 1 / Σh² - 1.
    """
    found, counts = here.expansion, decisions.by_cluster
    _, rows, actions, count = found.jacobian.shape
    scores, leverage = np.zeros((counts.shape[0], len(here.point))), np.zeros(counts.shape[0])
    for group, (jacobian, slopes) in enumerate(zip(found.jacobian, here.slopes, strict=True)):
        own = counts[:, group * rows * actions : (group + 1) * rows * actions]
        scores += own @ jacobian.reshape(-1, count) @ slopes
        spread = (jacobian @ (slopes @ covariance @ slopes.T) * jacobian).sum(axis=-1)
        by_row = (np.exp(found.log_probability[group]) * spread).sum(axis=1)
        leverage += own @ np.repeat(np.maximum(by_row, 0), actions)
    share = (leverage + 1e-300) / (leverage + 1e-300).sum()
    if share.max() > 1 - 1e-6:
        return Scatter(np.zeros_like(covariance), 0.0)
    scores -= share[:, None] * scores.sum(axis=0)
    return Scatter(scores.T @ (scores / (1 - share[:, None])), max(1 / (share @ share) - 1, 1.0))
