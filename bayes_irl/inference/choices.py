"""The log-likelihood of a logit expert's decisions, for a batch of rewards.

The expert plays a in s with probability exp((Q(s, a) - V(s)) / τ), where Q and V are the soft
optimal values. Dividing a reward by τ and planning at temperature 1 gives the same policy, so each
reward of a batch can have its own τ.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl.data.log import Log, episode_clusters
from bayes_irl.planning.host import log_policy, plan
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.noise import Logit
from bayes_irl.planning.task import Task

PerReward = Float[np.ndarray, " reward"]

_BLOCKS = 10
_DECADES = np.arange(-6.0, 7)  # of a reward's size over its temperature
_SECTIONS = 20  # which narrow two decades to 0.03%
_GOLDEN = (np.sqrt(5) - 1) / 2


class Choices(NamedTuple):
    """How often each independent group of decisions played each (stage, state, action)."""

    cell: Int[np.ndarray, " cell"]
    counts: sparse.csr_array  # over (group, cell)
    grouping: str

    def score(self, task: Task, kernel: Kernel) -> Float[np.ndarray, "group reward"]:
        logs = log_policy(task, kernel, plan(task, kernel, every_stage=True))
        logs = logs.reshape(-1, logs.shape[-1])
        return self.counts @ logs[self.cell % len(logs)]  # one stage may stand for all

    def at_random(self, legal: Bool[np.ndarray, "state action"]) -> float:
        """The log-likelihood if every legal action were equally likely."""
        state = self.cell % legal.size // legal.shape[1]
        return -float(self.counts.sum(axis=0) @ np.log(legal.sum(axis=1))[state])


def choices_of(log: Log, horizon: int | None) -> Choices:
    """Decisions by cluster; if there is only one, by episode; failing that, by stretch of time."""
    rows = np.flatnonzero(log.stage < (horizon or np.inf))
    groupings = {
        "episodes" if log.clusters is None else "clusters": episode_clusters(log)[
            log.episode[rows]
        ],
        "episodes of one cluster": log.episode[rows],
        "stretches of one episode": np.arange(len(rows)) * _BLOCKS // len(rows),
    }
    name = next((name for name, of in groupings.items() if np.ptp(of)), "stretches of one episode")
    group = np.unique(groupings[name], return_inverse=True)[1]
    index = log.stage[rows] * bool(horizon), log.state[rows], log.action[rows]
    flat = np.ravel_multi_index(index, (horizon or 1, len(log.states), len(log.actions)))
    cell, column = np.unique(flat, return_inverse=True)
    return Choices(cell, sparse.csr_array((np.ones(len(rows)), (group, column))), name)


def tempered(task: Task, temperature: PerReward) -> Task:
    """The soft task in which each reward has its own temperature."""
    return replace(
        task,
        pair=task.pair / temperature,
        arrival=task.arrival / temperature,
        size=task.size / temperature + np.log(len(task.group)),
        noise=Logit(1.0),
    )


def best_temperatures(choices: Choices, task: Task, kernel: Kernel) -> PerReward:
    """Each reward's likeliest temperature. It is infinite where the reward is best ignored."""

    def total(decade: PerReward) -> PerReward:
        return choices.score(tempered(task, task.size / 10**decade), kernel).sum(axis=0)

    coarse = _DECADES[np.argmax([total(decade) for decade in _DECADES], axis=0)]
    decade = _golden_section(total, coarse - 1, coarse + 1)
    return np.where(decade < _DECADES[0], np.inf, task.size / 10**decade)


def _golden_section(
    function: Callable[[PerReward], PerReward], near: PerReward, far: PerReward
) -> PerReward:
    """The maxima between two ends. All rewards step together, so one program serves throughout."""
    best = near + _GOLDEN * (far - near)
    most = function(best)
    for _ in range(_SECTIONS):
        trial = near + _GOLDEN * (best - near)
        better = (found := function(trial)) > most
        near, far = np.where(better, near, far), np.where(better, best, trial)
        best, most = np.where(better, trial, best), np.maximum(found, most)
    return best
