"""What stays the same from one model of the dynamics to the next."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_irl.mdp.kernel import aligned_copy
from bayes_irl.mdp.rewards import Rewards, Support, pair_rewards

ALMOST_ONE = 1 - 1e-10
"""Stands in for discount 1 without a horizon, so that every policy has a finite value."""

ENDLESS = 1e6
"""At that discount, a value beyond this many times the largest reward counts as infinite."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Task:
    """Rewards, supports, allowed actions and the length of the problem, action-major."""

    pair: Float[np.ndarray, "#stage action state reward"]
    arrival: Float[np.ndarray, "#stage group outcome reward"]
    support: Bool[np.ndarray, "group outcome"]
    group: Int[np.ndarray, "action state"]
    allowed: Bool[np.ndarray, "#stage action state"]
    size: Float[np.ndarray, " reward"]  # bounds the size of one step's reward; never 0
    discount: float
    temperature: float | None  # of the entropy bonus
    horizon: int | None = field(metadata={"static": True})

    @property
    def undiscounted(self) -> bool:
        return self.horizon is None and self.discount == ALMOST_ONE

    def restricted(self, keep: Bool[np.ndarray, "#stage state action"]) -> Self:
        """Choose among `keep` alone, in the states where that leaves a choice."""
        kept = self.allowed & keep.swapaxes(1, 2)
        allowed = np.where(kept.any(axis=1, keepdims=True), kept, self.allowed)
        return replace(self, allowed=np.ascontiguousarray(allowed))

    def reward(
        self,
        stage: Int[np.ndarray, " row"],
        state: Int[np.ndarray, " row"],
        action: Int[np.ndarray, " row"],
        outcome: Int[np.ndarray, " row"],
    ) -> Float[np.ndarray, "row reward"]:
        """What single transitions pay."""
        pair = self.pair[np.minimum(stage, len(self.pair) - 1), action, state]
        when = np.minimum(stage, len(self.arrival) - 1)
        return pair + self.arrival[when, self.group[action, state], outcome]

    def settle(self, returns: Float[np.ndarray, "*batch reward"]) -> np.ndarray:
        """Name as infinite the undiscounted returns that grow forever."""
        if not self.undiscounted:
            return returns
        return np.where(abs(returns) > ENDLESS * self.size, np.copysign(np.inf, returns), returns)


def make_task(
    rewards: Rewards,
    support: Support,
    legal: Bool[np.ndarray, "state action"],
    *,
    horizon: int | None,
    discount: float,
    temperature: float | None = None,
) -> Task:
    """Join rewards and supports, whose pairs may be grouped differently."""
    kinds = len(support.mask)
    joint, group = np.unique(rewards.group * kinds + support.group, return_inverse=True)
    arrival = rewards.arrival[:, joint // kinds]
    size = abs(rewards.pair).max(axis=(0, 1, 2)) + abs(arrival).max(axis=(0, 1, 2))
    size = size + (temperature or 0) * np.log(legal.shape[1])
    return Task(
        pair=aligned_copy(rewards.pair.swapaxes(1, 2)),
        arrival=aligned_copy(arrival),
        support=support.mask[joint % kinds],
        group=np.ascontiguousarray(group.reshape(legal.shape).T, np.int32),
        allowed=np.ascontiguousarray(legal.T[None]),
        size=np.where(size > 0, size, 1.0),
        discount=ALMOST_ONE if discount == 1 and horizon is None else float(discount),
        temperature=None if temperature is None else float(temperature),
        horizon=horizon,
    )


def plain_task(
    rewards: Float[np.ndarray, "state action reward"],
    outcomes: int,
    *,
    horizon: int | None = None,
    discount: float = 1.0,
    temperature: float | None = None,
) -> Task:
    """Rewards of the pair alone, with every action legal and every outcome possible."""
    shape = rewards.shape[:2]
    return make_task(
        pair_rewards(rewards, outcomes),
        Support(np.ones((1, outcomes), bool), np.zeros(shape, int)),
        np.ones(shape, bool),
        horizon=horizon,
        discount=discount,
        temperature=temperature,
    )
