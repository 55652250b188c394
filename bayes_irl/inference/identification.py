"""What the log cannot tell, found from the likelihood and put into words.

A direction v is *not identified* if it changes no log-odds in any logged state: X v = 0, where X
holds the derivatives of the action values, less their mean over the legal actions. X does not
weigh the actions by their probabilities. A direction with X v ≠ 0 and still no Fisher information
is *open*: the likelihood rises along it forever, as for the cost of an action that is never chosen.
Its bound is where the profile likelihood falls to δ of its maximum. For a count of zero that is
the exact one-sided bound.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse.csgraph import connected_components

from bayes_irl._util.wording import figure
from bayes_irl.inference.likelihood import Rows
from bayes_irl.inference.maximum import Maximum
from bayes_irl.inference.question import Question
from bayes_irl.inference.surface import Local, climb, pulled_back

_NO_EFFECT = 1e-6  # on the log-odds, of a change of one size
_FARTHEST = 1024.0  # sizes; a bound beyond it counts as none
_FARTHEST_LOG = 24.0  # the same, for a logarithm or a logit
_HALVINGS = 10


class Identification(NamedTuple):
    """`bounds` are NaN unless a parameter is open in every group. `edges` attain them."""

    lost: Bool[np.ndarray, "group parameter"]
    open: Bool[np.ndarray, "group parameter"]
    bounds: Float[np.ndarray, "parameter 2"]
    edges: Float[np.ndarray, "edge group parameter"]
    notes: dict[str, list[str]]


def identify(question: Question, maximum: Maximum, rows: Rows, never: list[str]) -> Identification:
    """`never` names the legal actions that the expert never chose."""
    priors, names = maximum.surface.priors, question.names
    null = _null_space(maximum, rows)
    lost = ((null**2).sum(axis=1) > 1e-6)[priors.own]
    notes: dict[str, list[str]] = {name: [] for name in names}
    for members, sentence in _sentences(question, maximum, null, lost.all(axis=0)):
        for at in members:
            notes[names[at]].append(sentence)
    is_open, edges = maximum.flat[priors.own] & ~lost, []
    bounds = np.full((len(names), 2), np.nan)
    for at in np.flatnonzero(is_open.all(axis=0)).tolist():
        ends, found = _bounds(maximum, at, -np.log(question.delta))
        if all(found):
            is_open[:, at] = False
            continue
        bounds[at] = ends
        edges += [edge.theta[1:] for side in found for edge in side]
        notes[names[at]].append(_only_a_bound(names[at], ends, found, never))
    return Identification(lost, is_open, bounds, np.reshape(edges, (-1, *lost.shape)), notes)


def _effects(maximum: Maximum, rows: Rows) -> Float[np.ndarray, "group parameter parameter"]:
    """XᵀX for each group, with the parameters in sizes, as a mean over the logged rows."""
    legal, logged = rows.legal[..., None], rows.counts.sum(axis=-1) > 0
    slopes = maximum.top.expansion.jacobian * maximum.size
    slopes = slopes - slopes.sum(axis=2, keepdims=True) / legal.sum(axis=1, keepdims=True)
    slopes = (slopes * legal * logged[..., None, None]).reshape(len(logged), -1, len(maximum.size))
    return slopes.swapaxes(1, 2) @ slopes / logged.sum()


def _null_space(maximum: Maximum, rows: Rows) -> Float[np.ndarray, "point direction"]:
    """An orthonormal basis, in sizes, of the directions that are not identified."""
    free = np.flatnonzero(maximum.free)
    gram = pulled_back(
        _effects(maximum, rows), 1.0 * (maximum.surface.priors.own[..., None] == free)
    )
    norm = np.sqrt(gram.diagonal())
    felt = norm > _NO_EFFECT
    norm = np.where(felt, norm, 1.0)
    bend, axes = np.linalg.eigh(gram * np.outer(felt / norm, felt / norm))
    null = np.zeros((len(maximum.free), (bend < 1e-11).sum()))
    null[free] = np.linalg.qr(axes[:, bend < 1e-11] / norm[:, None])[0]
    return null


def _sentences(
    question: Question, maximum: Maximum, null: np.ndarray, lost: np.ndarray
) -> list[tuple[np.ndarray, str]]:
    """One sentence for each set of parameters that are lost together."""
    own = maximum.surface.priors.own[0]
    projector = (null @ null.T)[np.ix_(own, own)] * np.outer(lost, lost)
    part = connected_components(abs(projector) > 1e-7, directed=False)[1]
    found = []
    for members in (np.flatnonzero(part == each) for each in np.unique(part[lost])):
        weight, axes = np.linalg.eigh(projector[np.ix_(members, members)])
        directions = axes[:, weight > 1e-6] * maximum.size[members, None]
        found.append((members, _not_identified(question, members, directions)))
    return found


def _not_identified(question: Question, members: np.ndarray, directions: np.ndarray) -> str:
    names = [question.names[at] for at in members]
    if len(names) == 1:
        return (
            f"{names[0]} is not identified: it changes no choice in the logged states, as is true "
            "of a constant or of a shaping term. The log says nothing about it, so drop it."
        )
    start, count = f"{listed(names)} are not identified", directions.shape[1]
    if count > 1:
        return (
            f"{start}: the log tells only {len(names) - count} combination"
            f"{'s' * (len(names) - count > 1)} of them. Fix {count} of them."
        )
    if question.temperature in names:
        return (
            f"{start}: scaling the reward and the temperature together changes no choice, so the "
            "log tells only their ratios. Fix the temperature or one of the others."
        )
    steps = directions[:, 0] / directions[0, 0]
    moves = [
        f"{'raising' if step > 0 else 'lowering'} {name} by {figure(abs(step))}"
        for name, step in zip(names, steps, strict=True)
    ]
    return f"{start}: {listed(moves)} changes no choice. Fix or drop one of them."


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _bounds(maximum: Maximum, at: int, drop: float) -> tuple[list[float], list[list[Local]]]:
    """The ends of the range that holds every group's profile, and the fits at those that exist."""
    own, prior = maximum.surface.priors.own[:, at], maximum.priors[at]
    farthest = _FARTHEST if np.isinf(prior.low) and np.isinf(prior.high) else _FARTHEST_LOG
    coordinates, groups = np.unique(own, return_index=True)
    ends, found = [], []
    for sign, limit in ((-1, prior.low), (1, prior.high)):
        edges = [_profile_edge(maximum, each, sign, drop, farthest) for each in coordinates]
        closed = [] if any(edge is None for edge in edges) else [e for e in edges if e is not None]
        values = [edge.theta[1 + group, at] for edge, group in zip(closed, groups, strict=False)]
        ends.append(sign * max(sign * np.array(values or [limit])))
        found.append(closed)
    return ends, found


def _profile_edge(
    maximum: Maximum, coordinate: int, sign: int, drop: float, farthest: float
) -> Local | None:
    """The best fit at which moving one coordinate has cost `drop`; None if it never does."""
    surface, top = maximum.surface, maximum.top
    others = maximum.free & (np.arange(len(top.point)) != coordinate)

    def fit(distance: float, near: Local) -> Local:
        point = near.point.copy()
        point[coordinate] = top.point[coordinate] + sign * distance * surface.unit[coordinate]
        return climb(surface, point, others, tolerance=1e-5)

    inside, near, far = top, 0.0, 1.5
    while (there := fit(far, inside)).value > top.value - drop:
        inside, near, far = there, far, 2 * far
        if far > 2 * farthest:
            return None
    for _ in range(_HALVINGS):
        if (there := fit(middle := (near + far) / 2, inside)).value > top.value - drop:
            inside, near = there, middle
        else:
            far = middle
    return inside


def _only_a_bound(name: str, ends: list[float], found: list[list[Local]], never: list[str]) -> str:
    cause = "The likelihood has no maximum within the parameters' range"
    if never:
        cause = f"The expert never chose {listed(never[:5])}"
    if found[0]:
        return f"{cause}, so {name} has only a bound: it is at least {figure(ends[0])}."
    if found[1]:
        return f"{cause}, so {name} has only a bound: it is at most {figure(ends[1])}."
    return f"{cause}, so {name} is not identified: the log allows any value."
