"""A log that `explore` collected, and its strategy's own estimate of J*."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.labels import positions
from bayes_irl.data.log import Log
from bayes_irl.data.space import Space
from bayes_irl.exploration.linear import bonus_width, plan_linear, stages_of
from bayes_irl.exploration.optimism import BPIUCBVI, reward_range
from bayes_irl.exploration.visits import Visits
from bayes_irl.linear.features import FeatureMap
from bayes_irl.linear.rollouts import Rollouts, from_log, select
from bayes_irl.rewards.problem import RewardProblem

PerReward = Float[np.ndarray, " reward"]

_OPTIMISTIC = ("bpi-ucbvi", "rflin")  # their estimate is an upper bound
_CAUSES = {"rule": "its rule", "budget": "the budget", "interrupt": "an interrupt"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Method:
    """What a strategy's estimate of J* needs besides the episodes."""

    strategy: str
    stages: int  # how many have dynamics of their own
    delta: float
    scale: float
    runs: Mapping[str, slice]  # BPI-UCBVI's episodes for each reward
    phi: FeatureMap | None
    space: Space  # the numbering that `phi` takes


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
    _method: Method

    def __repr__(self) -> str:
        reached = f", at epsilon {self.epsilon:.3g}" if self.epsilon < math.inf else ""
        lines = [super().__repr__(), f"Stopped by {_CAUSES[self.stopped]}{reached}."]
        if self.strategy in ("uniform", "rflin"):
            lines.append("This strategy has no stopping rule.")
        if self._method.scale != 1:
            lines.append(f"Bonuses were scaled by {self._method.scale:g}: there is no PAC claim.")
        return "\n".join(lines)

    def _optimal_returns(self, problem: RewardProblem) -> tuple[PerReward, str]:
        """Line 2 of Algorithm 2 (Lazzati et al. 2025, Eqs. 12-14), and a warning or ""."""
        task, optimistic = problem.task, self.strategy in _OPTIMISTIC
        mend = "or treat the log as any other with online=False."
        if task.horizon != self.horizon:
            raise InputError(f"behavior was explored with horizon={self.horizon}. Use it, {mend}")
        if optimistic and (task.discount != 1 or task.temperature is not None):
            raise InputError(f"{self.strategy} knows no discount or entropy. Drop it, {mend}")
        found = own_estimates(self._method, from_log(self, self.horizon), problem)
        return found, self._warning()

    def _warning(self) -> str:
        if self._method.scale != 1:
            return "The bonuses were scaled, so there is no PAC claim."
        if self.stopped == "rule":
            return ""
        if self.strategy in _OPTIMISTIC:
            return "Exploration did not finish, and J* includes its bonus: C may be far too high."
        return f"Exploration was stopped by {_CAUSES[self.stopped]}, not by a rule."


def own_estimates(method: Method, played: Rollouts, problem: RewardProblem) -> PerReward:
    if method.strategy == "bpi-ucbvi":
        rewards = range(len(problem.names))
        return np.array([_upper_value(method, played, problem, reward) for reward in rewards])
    if method.strategy == "rflin":
        return _linear_value(method, played, problem)
    visits = Visits(problem.space, method.stages)
    visits.add(played)
    return visits.optimal_return(problem.task)


def _upper_value(method: Method, played: Rollouts, problem: RewardProblem, reward: int) -> float:
    name = str(problem.names[reward])
    if name not in method.runs:
        raise InputError(
            f"bpi-ucbvi explores for one reward at a time, and did not for {name!r}. "
            f"{suggest(name, method.runs)} Or explore again, or pass online=False."
        )
    delta = method.delta / len(method.runs)
    explorer = BPIUCBVI(problem.space, problem.task, reward, delta, method.scale)
    explorer.observe(select(played, method.runs[name]))
    return float(explorer.solve()[1].upper)


def _linear_value(method: Method, played: Rollouts, problem: RewardProblem) -> PerReward:
    assert method.phi is not None
    task, space, own = problem.task, problem.space, method.space
    # The expert's log may have put the labels in another order.
    state, action = positions(space.states, own.states), positions(space.actions, own.actions)
    numbered = Rollouts(
        state[played.states], action[played.actions], played.length, played.terminated
    )
    stages, paid, arrival = stages_of(numbered, method.phi), [], []
    our_state, our_action = (
        positions(own.states, space.states),
        positions(own.actions, space.actions),
    )
    for index, stage in enumerate(stages):
        cells = np.ix_(our_action, our_state[stage.states])
        pair = task.pair[index % len(task.pair)][cells]
        paid.append(np.where(task.allowed[0][cells][..., None], pair, -np.inf).swapaxes(0, 1))
        rows = select(played, stage.episode)
        ended = rows.terminated & (rows.length == index + 1)
        group = task.group[rows.actions[:, index], rows.states[:, index]]
        outcome = space.outcome(rows.states[:, index + 1], ended)
        arrival.append(task.arrival[index % len(task.arrival), group, outcome])
    width = bonus_width(len(stages[0].unit), played.horizon, len(played), method.delta / 2)
    return plan_linear(stages, paid, reward_range(task), method.scale * width, arrival)[0]
