"""Dynamics with a discount, as the planner sees them, and checks of the arrays for them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_irl._util.arguments import number, numbers, probabilities
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.dynamics.known import MDP, arrays_of, known_kernel
from bayes_irl.planning.host import OPTIMAL, Strategy, look_ahead, plan
from bayes_irl.rewards.problem import check_length
from bayes_irl.rewards.task import plain_task

Pairs = Float[np.ndarray, "state action"]
Visits = Int[np.ndarray, "state action"]
Moves = Int[np.ndarray, "state action next_state"]  # counts of transitions

_TIE = 1e-9  # of the largest possible value: a hundred times the planner's own error
_BLOCK = 16
_SMALL = 256  # pairs, or rewards
_COPIES = 8  # of a dense table, alive at once


class Solution(NamedTuple):
    """V and Q, with the rewards' batch axis if they had one."""

    values: Float[np.ndarray, "state *reward"]
    action_values: Float[np.ndarray, "state action *reward"]

    @property
    def gaps(self) -> Float[np.ndarray, "state action *reward"]:
        return self.values[:, None] - self.action_values


@dataclass(frozen=True, eq=False)
class DiscountedMDP:
    """The paper's "MDP without a reward". Nothing is earned or decided in a terminal state."""

    mdp: MDP
    discount: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.mdp.n_states, self.mdp.n_actions

    @property
    def live(self) -> Bool[np.ndarray, " state"]:
        return arrays_of(self.mdp).space.goes_on

    @property
    def outcomes(self) -> int:
        return len(arrays_of(self.mdp).space.next_state)

    @cached_property
    def transitions(self) -> Float[np.ndarray, "state action next_state"]:
        """The probability of going on to each state. What a row lacks of 1 ends the process."""
        self.check_room(self.outcomes)
        _, entries, probability, _ = arrays_of(self.mdp)
        table = np.zeros((math.prod(self.shape), self.outcomes))
        table[entries.row, entries.outcome] = probability
        return table[:, : len(self.live)].reshape(*self.shape, -1) * self.live[:, None, None]

    def check_room(self, columns: int) -> None:
        """Refuse dense tables with this many numbers for each pair, if they would not fit."""
        check_memory(
            8.0 * _COPIES * math.prod(self.shape) * columns,
            "Transfer over {:,} states and {:,} actions".format(*self.shape),
            "It works with dense arrays, so merge states.",
        )

    @cached_property
    def shaping(self) -> Float[np.ndarray, "state action next_state"]:
        """E - γP, which turns values into the reward for which all actions tie at them."""
        return np.diag(self.live)[:, None] - self.discount * self.transitions

    def solve(
        self,
        rewards: Float[np.ndarray, "state action *reward"],
        policy: Pairs | None = None,
        temperature: float | None = None,
    ) -> Solution:
        """The values of a policy, or the optimal ones."""
        batch = rewards.reshape(*self.shape, -1) * self.live[:, None, None]
        states, actions, count = batch.shape
        # Compiling takes seconds. With blocks of one width, a small problem compiles once.
        width = _BLOCK if max(states * actions, count) <= _SMALL else count
        blocks = np.pad(batch, ((0, 0), (0, 0), (0, -count % width)))
        strategy = OPTIMAL if policy is None else Strategy(policy=policy[None])
        parts = [
            self._plan(block, strategy, temperature)
            for block in np.split(blocks, blocks.shape[2] // width, axis=2)
        ]
        values, ahead = (np.concatenate(part, -1)[..., :count] for part in zip(*parts, strict=True))
        return Solution(values.reshape(states, *rewards.shape[2:]), ahead.reshape(rewards.shape))

    def _plan(self, rewards: np.ndarray, strategy: Strategy, temperature: float | None) -> Solution:
        task = plain_task(rewards, self.outcomes, discount=self.discount, temperature=temperature)
        kernel = known_kernel(self.mdp)
        values = plan(task, kernel, strategy)
        ahead = look_ahead(task, kernel, values, strategy).action_values
        return Solution(values[0] * self.live[:, None], ahead * self.live[:, None, None])

    def tie(self, reward: Pairs) -> float:
        """The gap below which two actions count as equally good."""
        return _TIE * abs(reward).max() / (1 - self.discount)

    def greedy(self, reward: Pairs) -> Pairs:
        """The optimal policy that spreads evenly over tied actions."""
        best = self.solve(reward).gaps <= self.tie(reward)
        return best / best.sum(axis=1, keepdims=True)

    def endless(self, name: str) -> Self:
        """Refuse endings where rewards are shifted into [0, 1], which would change the optimum."""
        if self.outcomes > len(self.live):
            raise InputError(
                f"{name} has episodes that end, but rewards are chosen only for a process that "
                "goes on. Make each ending a state that every action keeps, and drop terminal=."
            )
        return self

    def checked_reward(self, value: Any, name: str = "reward") -> Pairs:
        """A user's (S, A) or (S,) numbers, as (S, A)."""
        table = numbers(value, name, ("state", "action"))
        if table.shape not in (self.shape, self.shape[:1]):
            raise InputError(
                f"{name} has shape {table.shape}, but must have shape (state, action) = "
                f"{self.shape}, or one number for each state."
            )
        table = np.where(self.live[:, None], table.reshape(len(table), -1), np.zeros(self.shape))
        if not (finite := np.isfinite(table).all(axis=1)).all():
            raise InputError(f"{name} is not finite in state {finite.argmin()}. Give a number.")
        return table

    def checked_policy(self, value: Any, name: str = "policy") -> Pairs:
        """A user's (S, A) probabilities or (S,) actions, as probabilities."""
        states, actions = self.shape
        if (chosen := np.asarray(value, object)).shape == (states,):
            if not (known := np.array([_is_action(action, actions) for action in chosen])).all():
                raise InputError(
                    f"{name}, state {known.argmin()}: {chosen[known.argmin()]} is not an action. "
                    f"Give whole numbers from 0 to {actions - 1}."
                )
            value = np.eye(actions)[chosen.astype(int)]
        return probabilities(value, name, ("state", "action"), self.shape, ~self.live)


def _is_action(value: Any, actions: int) -> bool:
    return np.ndim(value) == 0 and value in range(actions)


def discounted(mdp: Any, discount: Any, name: str = "mdp") -> DiscountedMDP:
    """A user's model and discount, checked."""
    if not isinstance(mdp, MDP):
        raise InputError(
            f"{name} is a {type(mdp).__name__}. Give an MDP: MDP(transitions, start), "
            "MDP.from_gymnasium(env), or the .mdp of a problem from envs."
        )
    if arrays_of(mdp).by_stage:
        raise InputError(f"{name} changes with the stage. Give one (S, A, S) model.")
    return DiscountedMDP(mdp, checked_discount(discount))


def checked_discount(value: Any, name: str = "discount") -> float:
    if number(value, name, most=1) == 1:
        raise InputError(f"{name} must be below 1, since the process never stops.")
    return check_length(None, value)[1]


def checked_discounts(discount: Any, target_discount: Any) -> tuple[float, float]:
    """The source's and the target's, which defaults to the source's."""
    target = discount if target_discount is None else target_discount
    return checked_discount(discount), checked_discount(target, "target_discount")
