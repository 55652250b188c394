"""Noise in learned dynamics pulls the parameters towards 0, as noise in a regressor does.

If the prior over the dynamics is right, the mean dynamics are shrunk just enough, and there is no
bias. If it is too wide, as where all actions lead to much the same states, what sets the actions
apart in the mean dynamics is partly noise. A draw of the dynamics adds about as much noise again,
so its effect on the fit can be measured and taken off (Cook and Stefanski 1994).

Where the posterior's precision is the identity, let a draw add N to the information and g to the
gradient, on average. Along an axis of N with the eigenvalue n, only λ = 1 - n of the information is
then real, and a point y from the mode belongs at (y - g) / λ. The log does not tell which case
holds, so each tail of the draws goes to whichever lies further out. This is a heuristic.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import eigh

from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.layout import kernel_of
from bayes_irl.inference.surface import Local, Point, Square, Surface

MOST_NOISE = 0.8
"""Beyond this n, the log cannot tell the real information from none."""

_MODELS = 16

PerAxis = Float[np.ndarray, " axis"]


class Attenuation(NamedTuple):
    """n, the mean of g and its variance between draws, and the maps to the axes and back."""

    noise: PerAxis
    pull: PerAxis
    variance: PerAxis
    inward: Square
    outward: Square

    @property
    def swamped(self) -> Bool[np.ndarray, " point"]:
        """The coordinates that owe most of their variance to axes with too much noise."""
        parts = self.outward**2
        return parts @ (self.noise > MOST_NOISE) > parts.sum(axis=1) / 2

    def allowance(self, offset: Point) -> Point:
        """What to add to a draw at this offset from the mode. It fades to 0 at the mode."""
        y, real = self.inward @ offset, 1 - self.noise.clip(0, MOST_NOISE)
        side = np.sign(y)
        shift = np.where(self.noise > MOST_NOISE, abs(self.pull), -side * self.pull)
        # The dynamics' part of the spread was found at the shrunken parameters, so it grows twice.
        growth = np.sqrt((1 + self.variance / real**2) / (1 + self.variance))
        further = np.maximum((growth * abs(y) + shift) / real - abs(y), 0)
        return self.outward @ (side * further * np.minimum(abs(y) / np.sqrt(1 + self.variance), 1))


def _none(mode: Local) -> Attenuation:
    none, same = np.zeros(len(mode.point)), np.eye(len(mode.point))
    return Attenuation(none, none, none, same, same)


def find_attenuation(
    surface: Surface, mode: Local, fitted: Fitted | None, seed: int
) -> Attenuation:
    """`fitted` is None if the dynamics are known.

    The draws are set against their own average, so that their first-order effects cancel.
    """
    if fitted is None:
        return _none(mode)
    surface, total = surface.on_device(), np.zeros_like(fitted.mean.probabilities)

    def under(probabilities: np.ndarray) -> tuple[Point, Square]:
        kernel = kernel_of(fitted.transitions.layout, probabilities)
        likelihood = surface.likelihood._replace(kernel=kernel)
        here = replace(surface, likelihood=likelihood).at(mode.point)
        return here.gradient, here.information

    found = []
    for index in range(_MODELS):
        total += (probabilities := fitted.draw(seed, index).probabilities)
        found.append(under(probabilities))
    found.append(under(total / _MODELS))
    gradients, informations = (np.array(each[:-1]) - each[-1] for each in zip(*found, strict=True))
    kept = np.isfinite(gradients.sum(axis=1) + informations.sum(axis=(1, 2)))
    if kept.sum() < 2:  # the reward has no value under most draws, which `match` reports
        return _none(mode)
    noise, axes = eigh(informations[kept].sum(axis=0) / (kept.sum() - 1), mode.precision)
    pulls = gradients[kept] @ axes
    pull = pulls.sum(axis=0) / (len(pulls) - 1)
    return Attenuation(noise, pull, pulls.var(axis=0, ddof=1), axes.T @ mode.precision, axes)
