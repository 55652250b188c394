"""What the log cannot tell, put into words.

A parameter that moves along a flat direction is *not identified*. One that moves along an open
direction has only a bound, which lies where the profile likelihood falls to δ of its maximum. For
a count of zero that is the exact one-sided bound.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse.csgraph import connected_components

from bayes_irl._util.wording import figure
from bayes_irl.choice.population import Point
from bayes_irl.inference.maximum import Maximum
from bayes_irl.inference.optimize import Points, whitening
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.inference.specification import Specification

_FARTHEST = 2048.0  # sizes beyond the maximum and 0; a bound further out counts as none
_FARTHEST_LOG = 128.0  # the same, for a coordinate that is a logarithm or a logit
_PRECISION = 1e-3  # of a bound, as a share of its value or its size


class Identification(NamedTuple):
    """`bounds` are NaN unless a parameter is open. `edges` attain them."""

    lost: Bool[np.ndarray, " parameter"]
    open: Bool[np.ndarray, " parameter"]
    bounds: Float[np.ndarray, "parameter 2"]
    edges: Points
    notes: dict[str, str]


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def identify(problem: ChoiceProblem, maximum: Maximum) -> Identification:
    spec, priors = problem.spec, maximum.estimate.surface.model.priors
    notes, is_open = _flat_notes(spec, maximum), maximum.open.copy()
    bounds, edges = np.full((len(spec.names), 2), np.nan), []
    for at in np.flatnonzero(is_open).tolist():
        found = [_profile_edge(maximum, at, sign, -np.log(spec.delta)) for sign in (-1, 1)]
        closed = [edge is not None for edge in found]
        if all(closed):
            is_open[at] = False
            continue
        for end, (edge, limit) in enumerate(zip(found, (priors.low, priors.high), strict=True)):
            bounds[at, end] = limit[at] if edge is None else priors.value(edge)[at]
        edges += [edge for edge in found if edge is not None]
        notes[spec.names[at]] = _only_a_bound(problem, spec.names[at], bounds[at], closed)
    return Identification(
        maximum.lost, is_open, bounds, np.reshape(edges, (-1, len(bounds))), notes
    )


def _flat_notes(spec: Specification, maximum: Maximum) -> dict[str, str]:
    """One sentence for each set of parameters that are lost together."""
    flat, lost = maximum.expansion.flat, maximum.lost
    notes: dict[str, str] = {}
    projector = flat @ flat.T * np.outer(lost, lost)
    part = connected_components(abs(projector) > 1e-7, directed=False)[1]
    for members in (np.flatnonzero(part == each) for each in np.unique(part[lost])):
        weight, axes = np.linalg.eigh(projector[np.ix_(members, members)])
        directions = axes[:, weight > 1e-6] / maximum.expansion.scale[members, None]
        names = [spec.names[at] for at in members]
        notes |= dict.fromkeys(names, _not_identified(spec, names, directions))
    return notes


def _not_identified(spec: Specification, names: list[str], directions: np.ndarray) -> str:
    if len(names) == 1:
        return (
            f"{names[0]} is not identified: it changes no choice in the logged states, as is true "
            "of a constant or of a shaping term. The log says nothing about it, so drop it."
        )
    start, count = f"{listed(names)} are not identified", directions.shape[1]
    if count > 1:
        told = "1 combination" if len(names) - count == 1 else f"{len(names) - count} combinations"
        return f"{start}: the log tells only {told} of them. Fix {count} of them."
    if spec.temperature in names:
        return (
            f"{start}: scaling the reward and the temperature together changes no choice, so the "
            "log tells only their ratios. Fix the temperature or one of the others."
        )
    moves = [
        f"{'raising' if step > 0 else 'lowering'} {name} by {figure(abs(step))}"
        for name, step in zip(names, directions[:, 0] / directions[0, 0], strict=True)
    ]
    return f"{start}: {listed(moves)} changes no choice. Fix or drop one of them."


def _profile_edge(maximum: Maximum, at: int, sign: int, drop: float) -> Point | None:
    """The best fit at which moving one coordinate has cost `drop`; None if it never does."""
    top, here = maximum.estimate, maximum.expansion
    basis = whitening(here.root(1.0), top.free & (np.arange(len(top.point)) != at))

    def fit(distance: float, near: Point) -> Point | None:
        start = near.copy()
        start[at] = top.point[at] + sign * distance * here.size[at]
        found = top.surface.maximize(start[None], [basis], tolerance=1e-6)
        return found.z[0] if found.value[0] > top.value - drop else None

    centre, bounded = top.point[at] / here.size[at], top.surface.model.priors.bounded[at]
    farthest = _FARTHEST_LOG if bounded else _FARTHEST + 4 * abs(centre)
    inside, near, far = top.point, 0.0, 1.5
    while (there := fit(far, inside)) is not None:
        inside, near, far = there, far, 2 * far
        if far > farthest:
            return None
    while far - near > _PRECISION * max(abs(centre + sign * near), 1):
        middle = (near + far) / 2
        if (there := fit(middle, inside)) is None:
            far = middle
        else:
            inside, near = there, middle
    return inside


def _only_a_bound(problem: ChoiceProblem, name: str, ends: np.ndarray, closed: list[bool]) -> str:
    offered = problem.situations.legal[:, problem.moment[problem.weight > 0], 0].any(axis=1)
    never = offered & (np.bincount(problem.action, problem.weight, offered.size) == 0)
    cause = "The likelihood has no maximum within the parameters' range"
    if never.any():
        actions = [f"action {label!r}" for label in problem.log.actions[never][:5].tolist()]
        cause = f"The expert never chose {listed(actions)}"
    if closed[0]:
        return f"{cause}, so {name} has only a bound: it is at least {figure(ends[0])}."
    if closed[1]:
        return f"{cause}, so {name} has only a bound: it is at most {figure(ends[1])}."
    return f"{cause}, so {name} is not identified: the log allows any value."
