"""The rewards for which an expert is optimal (Ramponi et al. 2021, Sections 3 and 4.1).

They are r = (E - γP)V - ζ, for any values V and any gaps ζ ≥ 0 that vanish where the expert plays.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from bayes_irl._util.arguments import choice, flag, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.choices import CRITERIA, NAMES
from bayes_irl.transfer.cone import Cone, stretched
from bayes_irl.transfer.discounted import Pairs, discounted

_ESCAPE = 1e-7  # a larger advantage, for rewards in [-1, 1], is no rounding error
_SAME_SPAN = 1e-10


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
        self, irl: "str | Chooser" = "max-gap", *, state_only: bool = True, seed: int = 0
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


Chooser = Callable[[FeasibleSet], Any]


def is_feasible(mdp: MDP, policy: Any, reward: Any, *, discount: float) -> bool:
    """Whether `policy` is optimal for `reward` from every state of `mdp` (Lemma 3.1)."""
    return reward in FeasibleSet(mdp, policy, discount=discount)
