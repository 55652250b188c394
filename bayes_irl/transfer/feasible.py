"""The rewards for which an expert is optimal (Ramponi et al. 2021, Sections 3 and 4.1).

They are r = (E - γP)V - ζ, for any values V and any gaps ζ ≥ 0 that vanish where the expert plays.
For rewards r = Φw, the gaps are linear in the weights w, so the set is a cone, and questions about
it are linear programs. An IRL algorithm is a choice function: it picks one member.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.linalg import null_space
from scipy.optimize import linprog, minimize
from scipy.special import softmax

from bayes_irl._util.arguments import choice, flag, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.discounted import DiscountedMDP, Pairs, discounted

Weights = Float[np.ndarray, " feature"]

_ZERO = 1e-9
_FAR = 1e4  # weights this large give a gap of 1 wherever there is room for one
_STEPS_PER_DIMENSION = 100
_ITERATIONS = 100
_TEMPERATURE = 0.01  # of MaxEnt, against rewards in [0, 1]; only their ratio matters
_MATCHED = 1e-9
_ESCAPE = 1e-7  # a larger advantage, for rewards in [-1, 1], is no rounding error
_SAME_SPAN = 1e-10


def linear_program(cost: np.ndarray, **constraints: Any) -> np.ndarray:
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
        self.tied = values.gaps[binds & (expert > 0)]
        self.ahead = values.gaps[binds & (expert == 0)]

    def reward(self, weights: Weights) -> Pairs:
        return self.features @ weights

    def occupancy_of(self, policy: Pairs) -> Weights:
        """A policy's discounted feature counts, from a uniform start."""
        return self.model.solve(self.features, policy).values.mean(axis=0)

    def _minimum(
        self,
        cost: Float[np.ndarray, " variable"],
        bounds: Any,
        rows: Float[Any, "row variable"],
        most: Float[np.ndarray, " row"] | float = 0,
    ) -> Float[np.ndarray, " variable"]:
        """The cheapest x with `rows` x ≤ `most`. It begins with weights that keep the ties."""
        return linear_program(
            cost,
            A_ub=rows,
            b_ub=np.full(rows.shape[0], most),
            A_eq=np.pad(self.tied, ((0, 0), (0, len(cost) - self.size))),
            b_eq=np.zeros(len(self.tied)),
            bounds=bounds,
        )

    def furthest(self, direction: Weights, least: float = 0) -> Weights:
        """The feasible weights between `least` and 1 that go furthest in a direction."""
        return self._minimum(-direction, (least, 1), -self.ahead)

    def widest(self) -> Weights:
        """Weights in [0, 1] with the largest smallest gap; if that is 0, the largest total gap."""
        if not len(self.ahead):
            return np.zeros(self.size)
        cost, bounds = np.append(np.zeros(self.size), -1), [(0, 1)] * self.size + [(0, None)]
        *weights, gap = self._minimum(cost, bounds, _with_column(-self.ahead, 1))
        return np.array(weights) if gap > _ZERO else self.furthest(self.ahead.sum(axis=0))

    def interior(self) -> Weights:
        """Weights that give a gap to every action that any feasible weights give one."""
        gaps = len(self.ahead)
        cost = np.append(np.zeros(self.size), -np.ones(gaps))
        rows = sparse.hstack([sparse.csr_array(-self.ahead), sparse.eye_array(gaps)])
        return self._minimum(cost, [(0, _FAR)] * self.size + [(0, 1)] * gaps, rows)[: self.size]

    def nearest(self, reward: Pairs) -> Weights:
        """Feasible weights whose reward is nearest to this one in the largest difference."""
        scale = abs(reward).max() or 1.0
        marks, wanted = self.features.reshape(-1, self.size), reward.ravel() / scale
        sides = _with_column(np.vstack([marks, -marks]), -1)
        rows = np.vstack([sides, _with_column(-self.ahead, 0)])
        most = np.concatenate([wanted, -wanted, np.zeros(len(self.ahead))])
        found = self._minimum(np.append(np.zeros(self.size), 1), (None, None), rows, most)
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


def max_gap(cone: Cone) -> Weights:
    """Maximise the smallest gap (Ramponi et al. 2021, Appendix E.1)."""
    return cone.widest().clip(0, 1)


def max_entropy(cone: Cone) -> Weights:
    """Maximise the likelihood of the expert under a soft-optimal policy (Ziebart et al. 2010)."""

    def surprise(weights: Weights) -> tuple[float, Weights]:
        soft = cone.model.solve(cone.reward(weights), temperature=_TEMPERATURE)
        occupancy = cone.occupancy_of(softmax(soft.action_values / _TEMPERATURE, axis=1))
        return soft.values.mean() - weights @ cone.occupancy, occupancy - cone.occupancy

    fitted = minimize(
        surprise,
        np.full(cone.size, 0.5),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 1)] * cone.size,
        options={"maxiter": _ITERATIONS, "ftol": 1e-6},
    )
    return _made_feasible(cone, fitted.x)


def linear(cone: Cone) -> Weights:
    """Abbeel and Ng's (2004) projection method, until no policy beats the expert."""
    mixture = cone.occupancy_of(np.full(cone.model.shape, 1 / cone.model.shape[1]))
    for _ in range(_ITERATIONS):
        weights = cone.occupancy - mixture
        if weights @ weights <= _MATCHED**2:
            return np.zeros(cone.size)
        rival = cone.occupancy_of(cone.model.greedy(cone.reward(weights)))
        if weights @ (rival - cone.occupancy) <= _MATCHED * np.linalg.norm(weights):
            break
        towards = rival - mixture
        mixture = mixture + towards * (towards @ weights) / (towards @ towards)
    return _made_feasible(cone, weights)


def _made_feasible(cone: Cone, weights: Weights) -> Weights:
    """The nearest member, shifted and scaled onto [0, 1], which changes no optimal policy."""
    return stretched(cone.nearest(cone.reward(weights)), abs(weights).max())


CRITERIA = {"max-gap": max_gap, "max-ent": max_entropy, "linear": linear}
NAMES = (*CRITERIA, "random")


class FeasibleSet:
    """The rewards that make `policy` optimal in `mdp` from every state.

    A policy is (S, A) probabilities or (S,) actions. A reward is (S, A), or (S,) by state.
    """

    def __init__(self, mdp: MDP, policy: Any, *, discount: float) -> None:
        self._model = discounted(mdp, discount)
        self.policy = self._model.checked_policy(policy)

    @property
    def discount(self) -> float:
        return self._model.discount

    @property
    def transitions(self) -> Float[np.ndarray, "state action next_state"]:
        """The probability of going on to each state."""
        return self._model.transitions.copy()

    def contains(self, reward: Any, *, tolerance: float | None = None) -> bool:
        """Whether no action that the expert plays is worse than another (Lemma 3.1).

        `tolerance` is the largest gap to forgive. By default it forgives rounding alone.
        """
        table = self._model.checked_reward(reward)
        allowed = self._model.tie(table) if tolerance is None else number(tolerance, "tolerance")
        return bool(self._model.solve(table).gaps[self.policy > 0].max() <= allowed)

    __contains__ = contains

    def is_degenerate(self, reward: Any) -> bool:
        """Whether every policy is optimal, so that the reward says nothing about the expert."""
        table = self._model.checked_reward(reward)
        return bool(self._model.solve(table).gaps.max() <= self._model.tie(table))

    def compose(self, values: Any, gaps: Any) -> Pairs:
        """The member with these (S,) values and (S, A) gaps (Lemma 3.2).

        Gaps on the expert's own actions are ignored.
        """
        table = self._model.checked_reward(gaps, "gaps")
        if (table < 0).any():
            raise InputError("gaps holds a negative number. A gap is V(s) - Q(s, a), at least 0.")
        if np.shape(values) != table.shape[:1]:
            raise InputError(f"values must hold one number for each of the {len(table)} states.")
        by_state = self._model.checked_reward(values, "values")[:, 0]
        return self._model.shaping @ by_state - table * (self.policy == 0)

    def decompose(self, reward: Any) -> tuple[Float[np.ndarray, " state"], Pairs]:
        """A member's values and gaps, from which `compose` builds it again."""
        if reward not in self:
            raise InputError("The expert is not optimal for this reward. Call nearest() first.")
        solution = self._model.solve(self._model.checked_reward(reward))
        return solution.values, solution.gaps.clip(0) * (self.policy == 0)

    def nearest(self, reward: Any, *, state_only: bool = False) -> Pairs:
        """A member that minimises the largest difference from `reward`."""
        cone = Cone(self._model, self.policy, flag(state_only, "state_only"))
        return cone.reward(cone.nearest(self._model.checked_reward(reward)))

    def sample(self, *, state_only: bool = False, seed: int = 0) -> Pairs:
        """A random member with values in [0, 1]: from uniform values and gaps, or by a walk."""
        rng = np.random.default_rng(whole_number(seed, "seed", least=0))
        model = self._model.endless("mdp")
        if flag(state_only, "state_only"):
            cone = Cone(model, self.policy, state_only)
            return cone.reward(cone.wander(rng))
        return stretched(self.compose(rng.random(model.shape[0]), rng.random(model.shape)), 1)

    def choose(
        self, irl: "str | ChoiceFunction" = "max-gap", *, state_only: bool = True, seed: int = 0
    ) -> Pairs:
        """The member, with values in [0, 1], that an IRL algorithm picks.

        `irl` is "max-gap", "max-ent", "linear", "random", or a function from this set to a member.
        """
        model = self._model.endless("mdp")
        state_only, seed = flag(state_only, "state_only"), whole_number(seed, "seed", least=0)
        if callable(irl):
            return self._vetted(irl(self))
        if choice(irl, "irl", NAMES) == "random":
            return self.sample(state_only=state_only, seed=seed)
        cone = Cone(model, self.policy, state_only)
        return cone.reward(CRITERIA[irl](cone))

    def _vetted(self, reward: Any) -> Pairs:
        table = self._model.checked_reward(reward, "The reward from irl=")
        if table not in self:
            raise InputError(
                "The expert is not optimal for the reward from irl=. "
                "Pass it through nearest() of the set that the function is given."
            )
        if abs(table - 0.5).max() > 0.5 + _ESCAPE:
            raise InputError(
                "The reward from irl= leaves [0, 1], which the error bounds assume. "
                "Shift and scale it: that changes no optimal policy."
            )
        return table

    def carry(self, reward: Any, other: Self) -> tuple[Pairs, Pairs]:
        """A member's counterpart in another set, and a bound on their difference (Theorem 3.1)."""
        self._check_alike(other)
        values, gaps = self.decompose(reward)
        shaped = abs((self._model.shaping - other._model.shaping) @ values)
        return other.compose(values, gaps), gaps * (other.policy > 0) + shaped

    def within(self, other: Self, *, state_only: bool = False) -> bool:
        """Whether every member is one of `other` too: Assumption 4.1, if that is the target's."""
        self._check_alike(other)
        if flag(state_only, "state_only"):
            mine, theirs = (Cone(side._model, side.policy, True) for side in (self, other))
            gaps = np.vstack([theirs.ahead, theirs.tied, -theirs.tied])
            return all(gap @ mine.furthest(-gap, least=-1) > -_ESCAPE for gap in gaps)
        # This set holds ±(E - γP)V for all V, and -1 at any pair that its expert does not play.
        live = self._model.live
        both = np.concatenate([self._model.shaping, other._model.shaping], axis=2)
        rank = np.linalg.matrix_rank(both.reshape(self.policy.size, -1), tol=_SAME_SPAN)
        return bool(
            rank == live.sum() and not other.policy[live[:, None] & (self.policy == 0)].any()
        )

    def _check_alike(self, other: Self) -> None:
        if not isinstance(other, FeasibleSet):
            raise InputError(f"other must be a FeasibleSet, not a {type(other).__name__}.")
        if other.policy.shape != self.policy.shape or (other._model.live != self._model.live).any():
            raise InputError("Both sets need the same states, actions and terminal states.")

    def __repr__(self) -> str:
        return "FeasibleSet over {:,} states and {:,} actions".format(*self._model.shape)


ChoiceFunction = Callable[[FeasibleSet], Any]


def is_feasible(mdp: MDP, policy: Any, reward: Any, *, discount: float) -> bool:
    """Whether `policy` is optimal for `reward` from every state of `mdp` (Lemma 3.1)."""
    return reward in FeasibleSet(mdp, policy, discount=discount)
