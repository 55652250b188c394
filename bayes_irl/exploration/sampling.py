"""Posterior sampling: play the best policy of the drawn model that most doubts the estimate.

A drawn row is Dirichlet(counts), less the guard's unseen share, which goes to the best outcome for
a high J* and to the worst for a low one. The accuracy is a posterior quantile of the error,
calibrated by simulation. It is no theorem.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.exploration.collection import NextPolicy
from bayes_irl.exploration.visits import Visits, normalised
from bayes_irl.linear_mdp.rollouts import Rollouts
from bayes_irl.planning.host import BEST, OPTIMAL, WORST, look_ahead, plan
from bayes_irl.planning.task import Task
from bayes_irl.uncertainty.intervals import UNSEEN, PerReward, high_quantile

_CANDIDATES = 2  # models drawn to steer by
_TAIL_DRAWS = 10  # models beyond the quantile that decides whether to stop
_MOST_DRAWS = 2000
_TIE = 1e-9


class DrawnModel(NamedTuple):
    """A share `stray` of the episodes may be unlike any seen, and start in any state."""

    probability: Float[np.ndarray, "#stage state action slot"]
    share: Float[np.ndarray, "#stage state action"]
    start: Float[np.ndarray, " state"]
    stray: float = 0


class PosteriorSampling:
    """Heads for what the rewards that are furthest from settled depend on."""

    growth = 0.03

    def __init__(self, visits: Visits, task: Task, delta: float, rng: np.random.Generator) -> None:
        self.visits, self.task, self.delta, self.rng = visits, task, delta, rng

    def observe(self, played: Rollouts) -> None:
        self.visits.add(played)

    def advise(self, target: float) -> NextPolicy:
        if not self.visits.starts.any():
            return NextPolicy(self.task.allowed)
        error = self._errors()
        return NextPolicy(self._steer(error), self._accuracy(error, target))

    def _draw(self) -> DrawnModel:
        visits, totals = self.visits, self.visits.totals
        share = np.where(totals > 0, self.rng.beta(UNSEEN, np.maximum(totals, 1)), 1)
        start, rows = map(self.rng.standard_gamma, (visits.starts, visits.count))
        return DrawnModel(normalised(rows), share, start / start.sum())

    def _optimal_return(self, model: DrawnModel, task: Task, to: float) -> PerReward:
        kernel = self.visits.kernel(model.probability)
        values = plan(task, kernel, OPTIMAL.sending(model.share, to))[0]
        extreme = to * (to * values[self.visits.space.goes_on]).max(axis=0)
        return (1 - model.stray) * model.start @ values + model.stray * extreme

    def _best_actions(
        self, model: DrawnModel, task: Task, reward: int
    ) -> Bool[np.ndarray, "stage action state"]:
        kernel, strategy = self.visits.kernel(model.probability), OPTIMAL.sending(model.share, BEST)
        values = plan(task, kernel, strategy, every_stage=True)
        ahead = [look_ahead(task, kernel, values, strategy, h) for h in range(len(values))]
        found = np.array([stage.action_values[..., reward].T for stage in ahead])
        return found >= found.max(axis=1, keepdims=True) - _TIE * abs(values[..., reward]).max()

    def _errors(self) -> Callable[[DrawnModel], PerReward]:
        """The function from a model to how wrong the estimates of J* are in it."""
        estimate = self.visits.optimal_return(self.task)
        return lambda model: np.max(
            [to * (self._optimal_return(model, self.task, to) - estimate) for to in (BEST, WORST)],
            0,
        )

    def _steer(self, error: Callable) -> Bool[np.ndarray, "stage action state"]:
        models = [self._draw() for _ in range(_CANDIDATES)]
        errors = np.array([error(model) for model in models])
        model, reward = divmod(int(errors.argmax()), errors.shape[1])
        return self._best_actions(models[model], self.task, reward)

    def _accuracy(self, error: Callable, target: float) -> float:
        """Twice the 1 - δ quantile of the largest error; infinite once it must exceed `target`.

        The stray share is Beta(1, n), whose quantile is Clopper and Pearson's bound on an event
        never seen in n episodes. Less would stop a run just because its first episodes were alike.
        """
        if target < 0:
            return math.inf
        errors, misses = np.zeros(min(math.ceil(_TAIL_DRAWS / self.delta), _MOST_DRAWS)), 0
        for index, stray in enumerate(self.rng.beta(1, self.visits.starts.sum(), len(errors))):
            errors[index] = 2 * error(self._draw()._replace(stray=stray)).max()
            misses += errors[index] > target
            if misses >= min(_TAIL_DRAWS, 2 + 2 * self.delta * index):  # the full test would fail
                return math.inf
        return float(high_quantile(errors, self.delta))


class RewardFreeSampling(PosteriorSampling):
    """Heads for the pairs played least. `task` has one reward, which is replaced."""

    def _rewarding(self, pair: Float[np.ndarray, "#stage state action"]) -> Task:
        stages = np.ones((self.task.horizon or 1, 1, 1))
        return replace(self.task, pair=(stages * pair).swapaxes(1, 2)[..., None])

    def _errors(self) -> Callable[[DrawnModel], PerReward]:
        """By the simulation lemma, for every reward in [-1, 1] at once."""
        horizon, mean = self.task.horizon or 1, normalised(self.visits.count)
        left = np.arange(horizon, 0, -1)[:, None, None]

        def error(model: DrawnModel) -> PerReward:
            moved = abs((1 - model.share[..., None]) * model.probability - mean).sum(axis=-1)
            rows = self._optimal_return(model, self._rewarding(left * (moved + model.share)), BEST)
            return rows + horizon * (abs(model.start - self.visits.start).sum() + 2 * model.stray)

        return error

    def _steer(self, error: Callable) -> Bool[np.ndarray, "stage action state"]:
        novelty = self._rewarding(1 / (UNSEEN + self.visits.totals))
        return self._best_actions(self._draw(), novelty, 0)
