"""The feasible set as linear constraints, and the linear programs over it.

For rewards r = Φw, the expert's gaps V(s) - Q(s, a) are linear in the weights w. Lemma 3.1 asks
that they be zero on the pairs that the expert plays, and non-negative on the others.
"""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.linalg import null_space
from scipy.optimize import linprog

from bayes_irl.transfer.discounted import DiscountedMDP, Pairs

Weights = Float[np.ndarray, " feature"]

_ZERO = 1e-9
_FAR = 1e4  # weights this large give a gap of 1 wherever there is room for one
_STEPS_PER_DIMENSION = 100


def minimise(cost: np.ndarray, **constraints: Any) -> np.ndarray:
    """The solution of a linear program that is known to have one."""
    found = linprog(cost, **constraints, options={"primal_feasibility_tolerance": 1e-10})
    if not found.success:
        raise RuntimeError(f"A linear program over rewards or occupancies failed: {found.message}")
    return found.x


class Cone:
    """The weights for which the expert is optimal. A feature marks one state, or one pair."""

    def __init__(self, model: DiscountedMDP, expert: Pairs, state_only: bool) -> None:
        states, actions = model.shape
        model.check_room(states if state_only else states * actions)
        marks = np.eye(states).repeat(actions, axis=0) if state_only else np.eye(states * actions)
        self.model, self.expert, self.size = model, expert, marks.shape[1]
        self.features = marks.reshape(states, actions, -1) * model.live[:, None, None]
        values = model.solve(self.features, expert)
        self.occupancy = values.values.mean(axis=0)
        # An action that is the expert's in all but name has a gap of zero for every reward.
        binds = abs(values.gaps).max(axis=2) > model.tie(self.features)
        self.tied, self.ahead = (
            values.gaps[binds & (expert > 0)],
            values.gaps[binds & (expert == 0)],
        )

    def reward(self, weights: Weights) -> Pairs:
        return self.features @ weights

    def occupancy_of(self, policy: Pairs) -> Weights:
        """A policy's discounted feature counts, from a uniform start."""
        return self.model.solve(self.features, policy).values.mean(axis=0)

    def furthest(self, direction: Weights, least: float = 0) -> Weights:
        """The feasible weights between `least` and 1 that go furthest in a direction."""
        return minimise(
            -direction,
            A_ub=-self.ahead,
            b_ub=np.zeros(len(self.ahead)),
            A_eq=self.tied,
            b_eq=np.zeros(len(self.tied)),
            bounds=(least, 1),
        )

    def widest(self) -> Weights:
        """Weights in [0, 1] with the largest smallest gap; if that is 0, the largest total gap."""
        if not len(self.ahead):
            return np.zeros(self.size)
        *weights, gap = minimise(
            np.append(np.zeros(self.size), -1),
            A_ub=_with_column(-self.ahead, 1),
            b_ub=np.zeros(len(self.ahead)),
            A_eq=_with_column(self.tied, 0),
            b_eq=np.zeros(len(self.tied)),
            bounds=[(0, 1)] * self.size + [(0, None)],
        )
        return np.array(weights) if gap > _ZERO else self.furthest(self.ahead.sum(axis=0))

    def interior(self) -> Weights:
        """Weights that give a gap to every action that any feasible weights give one."""
        gaps = len(self.ahead)
        found = minimise(
            np.append(np.zeros(self.size), -np.ones(gaps)),
            A_ub=sparse.hstack([sparse.csr_array(-self.ahead), sparse.eye_array(gaps)]),
            b_ub=np.zeros(gaps),
            A_eq=np.pad(self.tied, ((0, 0), (0, gaps))),
            b_eq=np.zeros(len(self.tied)),
            bounds=[(0, _FAR)] * self.size + [(0, 1)] * gaps,
        )
        return found[: self.size]

    def nearest(self, reward: Pairs) -> Weights:
        """Feasible weights whose reward is nearest to this one in the largest difference."""
        scale = abs(reward).max() or 1.0
        marks, wanted = self.features.reshape(-1, self.size), reward.ravel() / scale
        sides = _with_column(np.vstack([marks, -marks]), -1)
        found = minimise(
            np.append(np.zeros(self.size), 1),
            A_ub=np.vstack([sides, _with_column(-self.ahead, 0)]),
            b_ub=np.concatenate([wanted, -wanted, np.zeros(len(self.ahead))]),
            A_eq=_with_column(self.tied, 0),
            b_eq=np.zeros(len(self.tied)),
            bounds=(None, None),
        )
        return scale * found[:-1]

    def wander(self, rng: np.random.Generator) -> Weights:
        """Feasible weights in [0, 1] from a hit-and-run walk, whose limit is uniform."""
        weights = 0.25 + self.widest() / 2
        loose = self.ahead @ weights > _ZERO
        held = np.vstack([self.tied, self.ahead[~loose], np.zeros(self.size)])
        free = null_space(held, rcond=_ZERO)
        walls = np.vstack([self.ahead[loose], np.eye(self.size), -np.eye(self.size)])
        offset = np.append(np.zeros(len(walls) - self.size), np.ones(self.size))
        for step in rng.normal(size=(_STEPS_PER_DIMENSION * self.size, free.shape[1])) @ free.T:
            closing = -(walls @ step) / np.maximum(walls @ weights + offset, _ZERO**2)
            weights = weights + step * rng.uniform(1 / closing.min(), 1 / closing.max())
        return weights


def _with_column(matrix: Float[np.ndarray, "row feature"], value: float) -> np.ndarray:
    return np.column_stack([matrix, np.full(len(matrix), value)])


def stretched(values: Float[np.ndarray, "*shape"], size: float) -> Float[np.ndarray, "*shape"]:
    """Shifted and scaled onto [0, 1], or zero if they differ by rounding alone at that `size`."""
    spread = np.ptp(values)
    return (values - values.min()) / spread if spread > 1e-6 * size else np.zeros_like(values)
