"""Uniform play, and the two published tabular strategies, as explorers.

CATY at (ε, δ) needs J* within ε/2 with confidence 1 - δ/2 (Lazzati et al. 2025, Eq. 7).
"""

import math

import jax
import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.data.space import Space
from bayes_irl.exploration.bonuses import (
    BoundedReward,
    Bracket,
    Constants,
    Seen,
    bpi_ucbvi,
    rf_express,
)
from bayes_irl.exploration.collection import NextPolicy
from bayes_irl.exploration.visits import Visits
from bayes_irl.linear_mdp.rollouts import Rollouts
from bayes_irl.planning.task import Task


def reward_range(task: Task) -> Float[np.ndarray, "2 reward"]:
    """The least and the most that one step can earn. The steps after an ending earn 0."""
    ends = []
    for sign in (-1, 1):
        arrival = np.where(task.support[..., None], sign * task.arrival, -np.inf).max(axis=2)
        earned = (sign * task.pair + arrival[:, task.group])[:, task.allowed[0]]
        ends.append(sign * earned.max(axis=(0, 1), initial=0))
    return np.array(ends)


def prefers_bpi(rewards: int, states: int, delta: float) -> bool:
    """The paper's rule (section 5.3.1) for one run per reward, and not one run for all."""
    return rewards * math.log(rewards / delta) <= states + math.log(1 / delta)


class UniformPlay:
    growth = 1.0

    def __init__(self, allowed: Bool[np.ndarray, "1 action state"]) -> None:
        self.allowed = allowed

    def observe(self, played: Rollouts) -> None:
        """Nothing that was seen changes the play."""

    def advise(self, target: float) -> NextPolicy:
        return NextPolicy(self.allowed)


class _Counting:
    growth = 0.01

    def __init__(self, space: Space, task: Task, delta: float, scale: float) -> None:
        self.visits, self.allowed = Visits(space, task.horizon or 1), task.allowed[0].T
        sizes = self.allowed.size, int(space.default_support.sum()), task.horizon
        self.constants = Constants(*sizes, delta / 2, scale)

    def observe(self, played: Rollouts) -> None:
        self.visits.add(played)

    @property
    def seen(self) -> Seen:
        return Seen(self.visits.outcome, self.visits.count, self.visits.starts, self.allowed)


class RFExpress(_Counting):
    """Its accuracy holds for all rewards whose range is `span` wide: 2 for the paper's [-1, 1]."""

    def __init__(self, space: Space, task: Task, delta: float, scale: float, span: float) -> None:
        super().__init__(space, task, delta, scale)
        self.span = span

    def advise(self, target: float) -> NextPolicy:
        with jax.enable_x64(True):
            policy, w = map(np.asarray, rf_express(self.seen, self.constants))
        return NextPolicy(policy, 2 * self.span * float(3 * math.e * math.sqrt(w) + w))


class BPIUCBVI(_Counting):
    """A run for one of the task's rewards, with `delta` as its own share."""

    def __init__(self, space: Space, task: Task, reward: int, delta: float, scale: float) -> None:
        super().__init__(space, task, delta, scale)
        self.group, self.pair = task.group.T, task.pair[..., reward].swapaxes(1, 2).copy()
        self.arrival = np.pad(task.arrival[..., reward], ((0, 0), (0, 0), (0, 1)))
        self.range = reward_range(task)[:, reward]

    def solve(self) -> tuple[Bool[np.ndarray, "stage action state"], Bracket]:
        arrival = self.arrival[:, self.group[..., None], self.visits.outcome]
        with jax.enable_x64(True):
            found = bpi_ucbvi(
                self.seen, BoundedReward(self.pair, arrival, *self.range), self.constants
            )
            return jax.tree.map(np.asarray, found)

    def advise(self, target: float) -> NextPolicy:
        policy, bracket = self.solve()
        return NextPolicy(policy, 2 * float(bracket.gap))
