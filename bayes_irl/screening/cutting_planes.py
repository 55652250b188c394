"""Cutting planes for {x in the unit cube: lower(x) ≤ Δ}, where `lower` bounds a convex C.

Only `lower` decides which points are in the set. It is C less a margin that differs from point to
point, so it is only nearly convex, and C's tangents merely say where to look.

Each point that is ruled out cuts away a half-space along its tangent, and the furthest vertices of
what is left are tried next (Kelley's method). Scouts go beyond the furthest survivors, in case a
cut was too deep. The search ends when no vertex is left to try and the scouts gain nothing.

C may be a ratio c / u, where c - Δu is convex. Tangents are then taken of (C - Δ) u.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import linprog, nnls
from scipy.spatial import KDTree
from scipy.stats import qmc

from bayes_irl.rewards.problem import in_units

Points = Float[np.ndarray, "point axis"]
PerPoint = Float[np.ndarray, " point"]

TOLERANCE = 0.01  # of the set's width along each axis
_NARROWEST = 1e-6
_QUIET_ROUNDS = 2
_NEIGHBOURS = 6  # for each coefficient of a local linear fit


class Probes(NamedTuple):
    """Points, with the screen's `lower` and `estimate`, and c and u on the mean model."""

    points: Points
    lower: PerPoint
    estimate: PerPoint
    lead: PerPoint
    slope: Points
    unit: PerPoint
    unit_slope: Points

    @property
    def plain(self) -> PerPoint:
        """C on the mean model. Unlike the estimate, it is free of the noise of cross-validation."""
        plain = in_units(self.lead.clip(0), self.unit.clip(0))
        return np.where(np.isinf(self.estimate), np.inf, plain)

    def tangents(self, values: PerPoint, level: float) -> tuple[Points, PerPoint, Points]:
        """The points with a value above 0, (value - level) u there, and its gradient.

        That is the gradient of c - level · u, less that of the margin, fitted to nearby points.
        """
        real = (values > 0) & np.isfinite(values)
        points, values, unit = self.points[real], values[real], self.unit[real]
        slope = self.slope[real] - level * self.unit_slope[real]
        if len(points) > (count := _NEIGHBOURS * (points.shape[1] + 1)):
            near = KDTree(points).query(points, count)[1]
            around = points[near] - points[near].mean(axis=1, keepdims=True)
            margin = (self.lead[real] - values * unit)[near]
            slope -= np.einsum("pan,pn->pa", np.linalg.pinv(around, 1e-6), margin)
        return points, (values - level) * unit, slope

    def survivors(self, threshold: float) -> Points:
        return self.points[self.lower <= threshold]

    def best(self, threshold: float) -> int:
        """The survivor, if there is one, with the least plain C; of equals, the most central."""
        among = np.flatnonzero((self.lower <= threshold) | (self.lower.min() > threshold))
        tied = among[self.plain[among] == self.plain[among].min()]
        return int(tied[np.square(self.points[tied] - self.points[tied].mean(0)).sum(1).argmin()])


class SearchState(NamedTuple):
    """The probes so far, and the vertices that no probe has yet confirmed or cut away."""

    probes: Probes
    untried: Points


def batch_size(axes: int) -> int:
    """Every round has this many points, so that one compiled program serves."""
    return 8 * (axes + 2)


def search(probe: Callable[[Points], Probes], axes: int, threshold: float) -> Iterator[SearchState]:
    """The search's state after each round."""
    rng, batch, spread = np.random.default_rng(0), batch_size(axes), qmc.Halton(axes, seed=0)
    directions = _directions(axes)
    probes = probe((1.2 * spread.random(batch) - 0.1).clip(0, 1))
    before, quiet = np.full((2, axes), np.inf), 0
    while True:
        survivors, best = probes.survivors(threshold), probes.points[probes.best(threshold)]
        anchors = survivors if len(survivors) else probes.points[np.argsort(probes.lower)[:3]]
        vertices = _vertices(probes, threshold, directions)
        ends = np.array([anchors.min(axis=0), anchors.max(axis=0)])
        width = np.ptp(np.vstack([anchors, vertices]), axis=0).clip(_NARROWEST)
        near = TOLERANCE * width
        # A vertex may lie on the very edge of the set, so it is tried from a little further in.
        inward = vertices + TOLERANCE / 2 * (anchors.mean(axis=0) - vertices)
        inward = _new(inward, probes.points, near / 2)
        untried = inward[((inward < ends[0] - near) | (inward > ends[1] + near)).any(axis=1)]
        minimised = [probes.plain] if len(survivors) else [probes.plain, probes.lower]
        lowest = _new(np.vstack([_lowest(probes, own) for own in minimised]), probes.points, near)
        quiet, before = 0 if (abs(ends - before) > near).any() else quiet + 1, ends
        yield SearchState(probes, untried)
        if quiet >= _QUIET_ROUNDS and not len(untried) and not len(lowest):
            return
        furthest = anchors[(anchors / width @ directions.T).argmax(axis=0)]
        further = [
            (vertices + furthest[: len(vertices)]) / 2,
            _scouts(best[None], anchors, width, axes, rng),
            ends[0] + width * (1.6 * spread.random(2 * axes) - 0.3),
            _scouts(furthest, anchors, width, 2 * batch, rng),
        ]
        others = _new(np.vstack(further).clip(0, 1), probes.points, near / 2)
        found = probe(np.vstack([lowest, inward, others, spread.random(batch)])[:batch].clip(0, 1))
        probes = Probes(*map(np.concatenate, zip(probes, found, strict=True)))


def _directions(axes: int) -> Points:
    """Both ways along each axis. In a plane, the diagonals too, for the sake of the plot."""
    along = np.vstack([np.eye(axes), [[1, 1], [1, -1]]]) if axes == 2 else np.eye(axes)
    return np.vstack([along, -along])


def _new(points: Points, known: Points, near: Float[np.ndarray, " axis"]) -> Points:
    """The points that are not near a known one, or an earlier one of their own."""
    count = len(known)
    for point in points:
        if not (abs(known - point) < near).all(axis=1).any():
            known = np.vstack([known, point])
    return known[count:]


def _vertices(probes: Probes, threshold: float, directions: Points) -> Points:
    """The furthest point that the cuts leave in each direction; none if they leave nothing."""
    points, excess, normal = probes.tangents(probes.lower, threshold)
    points, excess, normal = points[excess > 0], excess[excess > 0], normal[excess > 0]
    scale, survivors = np.linalg.norm(normal, axis=1), probes.survivors(threshold)
    for at in range(len(points) if len(survivors) else 0):
        # A cut is turned and made shallower, as little as will spare every survivor.
        offsets = survivors - points[at]
        if (offsets @ normal[at]).max() > 0:
            normal[at] -= offsets.T @ nnls(offsets.T, normal[at])[0]
        excess[at] = min(excess[at], -(offsets @ normal[at]).max())
    length = np.linalg.norm(normal, axis=1)
    real = length > 1e-9 * scale
    offset = ((normal * points).sum(axis=1) - excess)[real] / length[real]
    normal = normal[real] / length[real, None]
    found = [linprog(-direction, normal, offset, bounds=(0, 1)).x for direction in directions]
    return points[:0] if any(vertex is None for vertex in found) else np.array(found)


def _lowest(probes: Probes, values: PerPoint) -> Points:
    """Where the tangents allow the least value, if that could be any lower than the least known."""
    axes, least = probes.points.shape[1], values.min()
    if not 0 < least < np.inf:
        return probes.points[:0]
    points, excess, slope = probes.tangents(values, least)
    scale = abs(slope).max(initial=0) or 1
    found = linprog(
        np.eye(axes + 1)[-1],
        np.column_stack([slope / scale, -np.ones(len(slope))]),
        ((slope * points).sum(axis=1) - excess) / scale,
        bounds=[(0, 1)] * axes + [(None, None)],
    )
    return found.x[None, :-1] if found.success and found.fun < 0 else points[:0]


def _scouts(
    origins: Points,
    anchors: Points,
    width: Float[np.ndarray, " axis"],
    count: int,
    rng: np.random.Generator,
) -> Points:
    """Steps of many lengths from the origins in turn, each roughly away from a random anchor."""
    start = np.resize(origins, (count, len(width)))
    away = (start - rng.choice(anchors, count)) / width
    away = away / np.linalg.norm(away, axis=1, keepdims=True).clip(_NARROWEST)
    away += rng.normal(size=away.shape) * rng.uniform(size=(count, 1)) / np.sqrt(len(width))
    return start + width * away * TOLERANCE * 30 ** rng.uniform(size=(count, 1))
