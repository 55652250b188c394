"""Where to start the search for the maximum, from the data's own ranges and never from a prior.

A reward that is linear in its parameters needs one start. For the others, values are drawn from
the columns' values, their differences, the inverses of those, and a wide range of magnitudes. A
set of values is kept if the reward responds to them in a way that it does to no set kept before.
So the starts gather where a threshold lies among the data, and where an exponent is neither
straight nor a spike.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.choice.priors import Priors
from bayes_irl.choice.situations import Moments
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.rewards.formulas import anywhere, on_host

Thetas = Float[np.ndarray, "start parameter"]
Table = Callable[[Float[np.ndarray, " parameter"]], Float[np.ndarray, " cell"]]

_CANDIDATES = 600
_MOST_STARTS = 32
_MOST_CELLS = 2000
_ALIKE = 0.97  # the cosine between two responses
_HUGE = 1e15
_SCALES = (1, 1e-3, 1e3, 1e-6, 1e6, 1e-9, 1e9)


class Shape(NamedTuple):
    """In which parameters the reward is linear, and whether it is so in all of them at once."""

    linear: Bool[np.ndarray, " parameter"]
    straight: bool
    starts: Thetas


def sampled_reward(problem: ChoiceProblem) -> tuple[Table, list[np.ndarray]]:
    """The reward on some of its cells, as a function of the parameters, and the data in it."""
    some = np.unique(np.linspace(0, len(problem.moments.stage) - 1, _MOST_CELLS).astype(int))
    moments = Moments(problem.moments.decision[some], problem.moments.stage[some])
    state, reward = problem.situations.state[some], problem.reward
    at = problem.seen.situations(moments, [reward.parts], state)

    def table(theta: np.ndarray) -> np.ndarray:
        values = dict(zip(problem.spec.names, theta, strict=True))
        found = [term.at(values).ravel() for term in reward.table]
        for term in at.terms[0]:
            own = on_host(term.rule, values, term.pieces)
            found.append(np.broadcast_to(own, at.legal.shape)[at.legal])
        return np.concatenate(found)

    data = [x for term in reward.table for x in term.pieces.values()]
    data += [x for term in at.terms[0] for x in term.pieces.values()]
    if callable(problem.spec.reward):
        data = list(problem.seen.labels(moments, state).values())
    numbers = (np.unique(x[np.isfinite(x)]).astype(float) for x in data if x.dtype.kind in "iuf")
    return table, [x for x in numbers if len(x) > 2] or [np.arange(3.0)]


def _is_straight(table: Table, centre: np.ndarray, step: np.ndarray) -> bool:
    """Along a line through small values, and out to huge ones, where a kink would show."""
    for reach in (1.0, 1e12 / min(abs(step).max(), 1)):
        low, middle, high = (table(centre + sign * reach * step) for sign in (-1, 0, 1))
        bend = abs(low - 2 * middle + high)
        if not (np.isfinite(bend).all() and (bend <= 1e-11 * (abs(low) + abs(high))).all()):
            return False
    return True


def _candidates(data: list[np.ndarray], rng: np.random.Generator) -> Float[np.ndarray, " value"]:
    column = [data[at] for at in rng.integers(len(data), size=_CANDIDATES)]
    one, other = np.array([np.quantile(x, rng.random(2)) for x in column]).T
    gap, sign = abs(one - other), rng.choice([-1, 1], _CANDIDATES)
    magnitude, plain = 10 ** rng.uniform(-8, 8, _CANDIDATES), rng.uniform(-2, 3, _CANDIDATES)
    kinds = one, one, one, gap / 2, gap / 6, 2 * sign / gap, 5 * sign / gap, sign * magnitude, plain
    return np.choose(rng.integers(len(kinds), size=_CANDIDATES), kinds)


def _responses(table: Table, theta: np.ndarray, curved: np.ndarray) -> np.ndarray | None:
    """The reward's slope in each curved parameter, each of length 1. None if one has none."""
    here, slopes = table(theta), []
    if not (abs(here) < _HUGE).all():
        return None
    for at in curved:
        moved = theta.copy()
        moved[at] += 1e-5 * abs(theta[at])
        slope = table(moved) - here
        slope[abs(slope) <= 1e-13 * abs(here)] = 0
        if not (0 < (length := np.linalg.norm(slope)) < np.inf):
            return None
        slopes.append(slope / length)
    return np.concatenate(slopes) / np.sqrt(len(curved))


def _distinct(table: Table, thetas: Thetas, curved: np.ndarray) -> list[np.ndarray]:
    """Those with the broadest responses come first."""
    responses = ((theta, _responses(table, theta, curved)) for theta in thetas)
    found = [(theta, own.astype(np.float32)) for theta, own in responses if own is not None]
    kept: list[tuple[np.ndarray, np.ndarray]] = []
    for theta, own in sorted(found, key=lambda pair: (pair[1] ** 4).sum()):
        if len(kept) < _MOST_STARTS and all(abs(own @ other) < _ALIKE for _, other in kept):
            kept.append((theta, own))
    return [theta for theta, _ in kept]


def inside(theta: Thetas, priors: Priors, margin: Any) -> Thetas:
    """Values that are not well inside their supports, moved `margin` in, or to the middle."""
    margin = np.minimum(margin, (priors.high - priors.low) / 2)
    theta = np.where(theta <= priors.low, priors.low + margin, theta)
    return np.where(theta >= priors.high, priors.high - margin, theta)


def _finite_point(table: Table, usual: np.ndarray) -> np.ndarray:
    """A multiple of the usual values at which the reward is moderate, if there is one."""
    tried = (sign * scale * usual for scale in _SCALES for sign in (1, -1))
    return next((point for point in tried if (abs(table(point)) < _HUGE).all()), usual)


def _curved_starts(
    table: Table, data: list[np.ndarray], usual: np.ndarray, linear: np.ndarray, priors: Priors
) -> list[np.ndarray]:
    rng, curved = np.random.default_rng(0), np.flatnonzero(~linear)
    thetas = np.tile(usual, (_CANDIDATES, 1))
    for at in curved:
        thetas[:, at] = _candidates(data, rng)
    legal = ((priors.low < thetas) & (thetas < priors.high))[:, curved].all(axis=1)
    return [np.where(linear, 0, theta) for theta in _distinct(table, thetas[legal], curved)]


def find_starts(problem: ChoiceProblem, priors: Priors) -> Shape:
    spec, (table, data) = problem.spec, sampled_reward(problem)
    usual = np.array([*anywhere(spec.names).values()])
    with np.errstate(all="ignore"):
        centre = _finite_point(table, usual)
        linear = np.array([_is_straight(table, centre, step) for step in np.diag(centre / 2)])
        straight = bool(linear.all()) and _is_straight(table, centre, centre / 2)
        starts = [np.full(len(usual), value) for value in ([0.0] if straight else [0.0, 0.1, 1.0])]
        if not linear.all():
            starts += _curved_starts(table, data, usual, linear, priors)
        known = abs(table(starts[0]))
    found, known = np.array(starts), known[np.isfinite(known) & (known > 0)]
    if isinstance(spec.temperature, str) and len(known):
        found[:, spec.names.index(spec.temperature)] = np.sqrt(np.mean(known**2))
    return Shape(linear, straight, inside(found, priors, 1.0))
