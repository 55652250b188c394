"""Posterior sampling: play the best policy of the drawn world that most doubts the estimate.

A drawn row is Dirichlet(counts), less the guard's unseen share: Beta(¼, n), or all of a row that
was never played. That share goes to the best outcome for a high J*, and to the worst for a low one.
The accuracy is a posterior quantile, calibrated by simulation. It is no theorem.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.exploration.collection import Advice
from bayes_irl.exploration.visits import Visits
from bayes_irl.intervals.rules import UNSEEN, high_quantile
from bayes_irl.linear.rollouts import Rollouts
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, look_ahead, plan

_CANDIDATES = 2  # worlds drawn to steer by
_TAIL_DRAWS = 10  # worlds beyond the quantile that decides whether to stop
_MOST_DRAWS = 2000
_TIE = 1e-9


class World(NamedTuple):
    kernel: Kernel
    share: Float[np.ndarray, "#stage state action"]
    start: Float[np.ndarray, " state"]

    def optimal_return(self, task: Task, to: float) -> Float[np.ndarray, " reward"]:
        return self.start @ plan(task, self.kernel, OPTIMAL.sending(self.share, to))[0]

    def best_actions(self, task: Task, reward: int) -> Bool[np.ndarray, "stage action state"]:
        strategy = OPTIMAL.sending(self.share, BEST)
        values = plan(task, self.kernel, strategy, every_stage=True)
        ahead = [look_ahead(task, self.kernel, values, strategy, h) for h in range(len(values))]
        worth = np.array([stage.action_values[..., reward].T for stage in ahead])
        return worth >= worth.max(axis=1, keepdims=True) - _TIE * abs(values[..., reward]).max()


class PosteriorSampling:
    """Heads for what the rewards that are furthest from settled depend on."""

    growth = 0.03

    def __init__(self, visits: Visits, task: Task, delta: float, rng: np.random.Generator) -> None:
        self.visits, self.task, self.delta, self.rng = visits, task, delta, rng

    def observe(self, played: Rollouts) -> None:
        self.visits.add(played)

    def advise(self, target: float) -> Advice:
        if not self.visits.starts.any():
            return Advice(self.task.allowed)
        error = self._errors()
        return Advice(self._steer(error), self._accuracy(error, target))

    def _draw(self) -> World:
        visits, totals = self.visits, self.visits.totals
        share = np.where(totals > 0, self.rng.beta(UNSEEN, np.maximum(totals, 1)), 1)
        start = self.rng.standard_gamma(visits.starts)
        kernel = visits.kernel(self.rng.standard_gamma(visits.count))
        return World(kernel, share.swapaxes(1, 2), start / start.sum())

    def _errors(self) -> Callable[[World], Float[np.ndarray, " reward"]]:
        """The function from a world to how wrong the estimates of J* are in it."""
        estimate = self.visits.optimal_return(self.task)
        return lambda world: np.maximum(
            world.optimal_return(self.task, BEST) - estimate,
            estimate - world.optimal_return(self.task, WORST),
        )

    def _steer(self, error: Callable) -> Bool[np.ndarray, "stage action state"]:
        worlds = [self._draw() for _ in range(_CANDIDATES)]
        errors = np.array([error(world) for world in worlds])
        world, reward = divmod(int(errors.argmax()), errors.shape[1])
        return worlds[world].best_actions(self.task, reward)

    def _accuracy(self, error: Callable, target: float) -> float:
        """Twice the 1 - δ quantile of the largest error; infinite once it must exceed `target`."""
        if target < 0:
            return math.inf
        errors, misses = np.zeros(min(math.ceil(_TAIL_DRAWS / self.delta), _MOST_DRAWS)), 0
        for index in range(len(errors)):
            errors[index] = 2 * error(self._draw()).max()
            misses += errors[index] > target
            # So many misses so early leave the full test little chance.
            if misses >= min(_TAIL_DRAWS, 2 + 2 * self.delta * index):
                return math.inf
        return float(high_quantile(errors, self.delta))


class RewardFreeSampling(PosteriorSampling):
    """Heads for the pairs played least. `task` has one reward, which is replaced."""

    def _paying(self, pair: Float[np.ndarray, "#stage action state"]) -> Task:
        stages = np.ones((self.task.horizon or 1, 1, 1))
        return replace(self.task, pair=(stages * pair)[..., None])

    def _errors(self) -> Callable[[World], Float[np.ndarray, " 1"]]:
        """By the simulation lemma, for every reward in [-1, 1] at once."""
        horizon, mean = self.task.horizon or 1, self.visits.kernel(self.visits.count).probability
        stake = 2.0 * np.arange(horizon, 0, -1)[:, None, None]

        def error(world: World) -> np.ndarray:
            share = world.share.swapaxes(1, 2)
            moved = abs((1 - share[..., None]) * world.kernel.probability - mean).sum(axis=-1)
            rows = world.optimal_return(self._paying(stake * (moved + share) / 2), BEST)
            return rows + horizon * abs(world.start - self.visits.start).sum()

        return error

    def _steer(self, error: Callable) -> Bool[np.ndarray, "stage action state"]:
        return self._draw().best_actions(self._paying(1 / (UNSEEN + self.visits.totals)), 0)
