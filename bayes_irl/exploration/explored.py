"""A log that `explore` collected, and its strategy's own estimate of J*."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.labels import positions
from bayes_irl.data.log import Log, take
from bayes_irl.data.space import Space
from bayes_irl.exploration.optimism import BPIUCBVI, reward_range
from bayes_irl.exploration.rflin import RFLin
from bayes_irl.exploration.visits import Visits
from bayes_irl.linear_mdp.planner import StepReward
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.rewards.returns import episodes
from bayes_irl.uncertainty.intervals import PerReward

_OPTIMISTIC = ("bpi-ucbvi", "rflin")  # their estimate is an upper bound
_CAUSES = {"rule": "its rule", "budget": "the budget", "interrupt": "an interrupt"}
_OTHER = (
    "The log was explored for other rewards, actions or objectives, so its guarantee does not hold "
    "for this reward: explore again for it."
)


class Guarantee(NamedTuple):
    """What a run's `epsilon` speaks of, in terms that do not depend on the order of the labels."""

    choices: int  # the legal actions, summed over the logged states
    spans: PerReward
    sums: PerReward | None  # each reward's returns in one number; None for any reward of that span

    @classmethod
    def of(cls, log: Log, problem: RewardProblem) -> "Guarantee":
        task, returns = problem.task, episodes(log, problem.space, problem.task).returns
        sums = np.sin(np.arange(len(returns))) @ (returns - returns[0])
        return cls(task.allowed[0][:, log.state].sum(), np.ptp(reward_range(task), axis=0), sums)

    def covers(self, other: "Guarantee") -> Bool[np.ndarray, " reward"]:
        same = other.spans[:, None] <= self.spans * (1 + 1e-9)
        if self.sums is not None and other.sums is not None:
            same &= abs(other.sums[:, None] - self.sums) <= 1e-6 * self.spans
        return same.any(axis=1) & (self.choices == other.choices)


@dataclass(frozen=True, eq=False, kw_only=True)
class OnlineEstimator:
    """Line 2 of Algorithm 2 (Lazzati et al. 2025, Eqs. 12-14)."""

    strategy: str
    stages: int  # how many have dynamics of their own
    delta: float
    scale: float
    runs: Mapping[str, range]  # BPI-UCBVI's episodes for each reward
    rflin: RFLin | None
    space: Space  # the numbering that RFLin's features take
    guarantee: Guarantee

    def __call__(self, log: Log, problem: RewardProblem) -> PerReward:
        rewards = range(len(problem.names))
        if self.strategy == "bpi-ucbvi":
            return np.array([self._upper_value(log, problem, reward) for reward in rewards])
        if self.rflin is not None:
            return self._linear_values(
                replace(self.rflin, episodes=len(log.episodes)), log, problem
            )
        visits = Visits(problem.space, self.stages)
        visits.add(log)
        return visits.optimal_return(problem.task)

    def _upper_value(self, log: Log, problem: RewardProblem, reward: int) -> float:
        name = str(problem.names[reward])
        if name not in self.runs:
            raise InputError(
                f"bpi-ucbvi explores for one reward at a time, and did not for {name!r}. "
                f"{suggest(name, self.runs)} Or explore again, or pass online=False."
            )
        run, delta = self.runs[name], self.delta / len(self.runs)
        explorer = BPIUCBVI(problem.space, problem.task, reward, delta, self.scale)
        explorer.visits.add(take(log, (run.start <= log.episode) & (log.episode < run.stop)))
        return float(explorer.solve()[1].upper)

    def _linear_values(
        self, rflin: RFLin, log: Log, problem: RewardProblem
    ) -> Float[np.ndarray, " reward"]:
        task, space, own = problem.task, problem.space, self.space
        # The expert's log may have put the labels in another order.
        renumbered = replace(log, action=positions(space.actions, own.actions)[log.action])
        model, unit = rflin.model(renumbered, positions(space.states, own.states))
        nodes, action = model.nodes, positions(own.actions, space.actions)
        model = replace(model, legal=task.allowed[0][action, nodes.state[:, None]])
        pairs = task.pair[nodes.stage[:, None] % len(task.pair), action, nodes.state[:, None]]
        outcome = task.group[log.action, log.state], space.outcome(log.next_state, log.terminated)
        arrivals, found = task.arrival[log.stage % len(task.arrival), *outcome], []
        for reward, ends in enumerate(reward_range(task).T):
            pair = pairs[..., reward] + np.ptp(ends) * rflin.bonus(model.leverage, len(unit))
            limits = np.outer(ends, np.arange(rflin.horizon, 0, -1))
            values = model.solve(StepReward(pair, arrivals[:, reward], limits)).values
            found.append(values[nodes.here[log.stage == 0]].mean())
        return np.array(found)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExploredLog(Log):
    """A log that also says how it was collected. Pass it to `screen` as `behavior`.

    `strategy` is the one that ran. `stopped` is "rule", "budget" or "interrupt". `epsilon` is the
    accuracy reached by the strategy's own measure, infinite if it has none: J* is held to be within
    half of it. `estimates` holds its J* for each reward that it was given.
    """

    strategy: str
    horizon: int
    stopped: str
    epsilon: float
    estimates: pd.Series
    _estimator: OnlineEstimator

    def __repr__(self) -> str:
        reached = f", at epsilon {self.epsilon:.3g}" if self.epsilon < math.inf else ""
        lines = [super().__repr__(), f"Stopped by {_CAUSES[self.stopped]}{reached}."]
        if self._estimator.scale != 1:
            lines.append(
                f"Bonuses were scaled by {self._estimator.scale:g}: there is no PAC claim."
            )
        return "\n".join(lines)

    def optimal_returns(self, problem: RewardProblem) -> tuple[PerReward, list[str]]:
        """For `caty.classify`: the strategy's own J* of each reward, and a warning or ""."""
        task, mend = problem.task, "or treat the log as any other with online=False."
        plain = task.discount == 1 and not task.noise.smooth
        if task.horizon != self.horizon:
            raise InputError(f"behavior was explored with horizon={self.horizon}. Use it, {mend}")
        if self.strategy in _OPTIMISTIC and not plain:
            raise InputError(f"{self.strategy} knows no discount or entropy. Drop it, {mend}")
        covered = plain & self._estimator.guarantee.covers(Guarantee.of(self, problem))
        notes = [f"{self._warning()} {'' if known else _OTHER}".strip() for known in covered]
        return self._estimator(self, problem), notes

    def _warning(self) -> str:
        if self._estimator.scale != 1:
            return "The bonuses were scaled, so there is no PAC claim."
        if self.stopped == "rule":
            return ""
        if self.strategy in _OPTIMISTIC:
            return "Exploration did not finish, and J* includes its bonus: C may be far too high."
        return f"Exploration was stopped by {_CAUSES[self.stopped]}, not by a rule."
