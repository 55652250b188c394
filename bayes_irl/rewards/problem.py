"""A user's question, checked and turned into the planner's terms."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from bayes_irl._util.arguments import choice, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_limit
from bayes_irl.data.counts import Space
from bayes_irl.planning.task import Task
from bayes_irl.rewards.batch import tabulate
from bayes_irl.rewards.task import Support, make_task, settle, without_offset

Numbers = Float[np.ndarray, "*batch"]


@dataclass(frozen=True)
class Entropy:
    """The objective of an expert who also earns `temperature` times its policy's entropy."""

    temperature: float = 1.0

    def __post_init__(self) -> None:
        number(self.temperature, "temperature", strict=True)


Objective = str | Entropy


def check_objective(objective: Any) -> Objective:
    if isinstance(objective, Entropy):
        return objective
    if isinstance(objective, str) and objective == "entropy":
        raise InputError("For the entropy objective, pass objective=Entropy(temperature=1.0).")
    return choice(objective, "objective", ("return", "ratio"))


def is_pair(value: Any) -> bool:
    """Whether this is a sequence of two single things."""
    two = np.iterable(value) and isinstance(value, Sized) and len(value) == 2
    return bool(two) and np.array(value, object).shape == (2,)


def check_suboptimality(value: Any) -> tuple[float, float]:
    if not is_pair(value):
        raise InputError(f"suboptimality must be a pair (least, most), not {value!r}.")
    least, most = value
    low = number(least, "the least suboptimality")
    high = np.inf if most == np.inf else number(most, "the most suboptimality", least=low)
    return low, high


def shortfall(
    objective: Objective, optimal: Numbers, expert: Numbers, *, unknown: float = np.inf
) -> Numbers:
    """J* - J^expert, or 1 - J^expert / J*. Where both are infinite, it is `unknown`."""
    with np.errstate(all="ignore"):
        gap = optimal - expert
        if objective == "ratio":
            gap = np.where(optimal > 0, 1 - np.maximum(expert, 0) / optimal, np.minimum(gap, 0))
    return np.where(np.isnan(gap), unknown, gap)


def least_noncompatibility(least: Numbers, most: Numbers, allowed: tuple[float, float]) -> Numbers:
    """The least C of a shortfall in [least, most] (Lazzati et al. 2025, Proposition 6.2).

    No shortfall is below 0, so an estimate that is counts as 0.
    """
    low, high = allowed
    above = least - high if high < np.inf else 0
    return np.maximum(np.maximum(low - np.maximum(most, 0), above), 0)


def most_noncompatibility(least: Numbers, most: Numbers, allowed: tuple[float, float]) -> Numbers:
    return least_noncompatibility(most, least, allowed)


def in_units(value: Numbers, unit: Numbers) -> Numbers:
    """value / unit, where 0 stays 0 and infinity stays infinite, whatever the unit."""
    with np.errstate(all="ignore"):
        return np.where((value == 0) | np.isinf(value), value, value / unit)


_LARGEST_DISCOUNT = 0.999999  # short of 1; beyond it float64 cannot tell the actions apart
_LARGEST_REWARD = 1e100  # so that sums and squares stay finite
_ROUNDING = 1e-8

Returns = Float[np.ndarray, "*batch reward"]


class Unshown(NamedTuple):
    """A reward's prize in a state that the logs never show."""

    where: str
    prize: float  # beyond the reward elsewhere; infinite if the state is not even declared
    alone: bool  # whether the reward is constant wherever the logs have been


@dataclass(frozen=True, eq=False)
class RewardProblem:
    """Named rewards over a space, and how policies are scored under them.

    `offset` was taken off each step's reward in `task`. `unshown` is keyed by a reward's position.
    Under a `Dynamics` it is empty, and `unlogged` is what it would be without the rules.
    """

    names: pd.Index
    space: Space
    task: Task
    objective: Objective
    offset: Float[np.ndarray, " reward"] | float = 0.0
    unshown: Mapping[int, Unshown] = field(default_factory=dict)
    unlogged: Mapping[int, Unshown] = field(default_factory=dict)

    @property
    def length(self) -> float:
        """The discounted number of decisions, if the process does not end."""
        discount, horizon = self.task.discount, self.task.horizon or np.inf
        return horizon if discount == 1 else (1 - discount**horizon) / (1 - discount)

    @property
    def playable(self) -> Bool[np.ndarray, "state action"]:
        """The legal pairs of the states in which the process may go on."""
        return self.task.allowed[0].T & self.space.goes_on[:, None]

    @property
    def myopic(self) -> bool:
        """Whether only the first decision counts."""
        return self.task.horizon == 1 or self.task.discount == 0

    @property
    def needs_dynamics(self) -> bool:
        """Whether any return depends on where an action leads."""
        return not self.myopic or bool(self.task.arrival.any())

    def centred(self) -> "RewardProblem":
        """Without the constants that change no shortfall, and would drown it in rounding."""
        if len(self.space.endings) or self.task.undiscounted or self.objective == "ratio":
            return self
        task, offset = without_offset(self.task, self.space.goes_on)
        return replace(self, task=task, offset=offset)

    def reported(self, returns: Returns) -> Returns:
        """The planner's returns, under the rewards as they were given."""
        return settle(self.task, returns) + self.offset * self.length

    def rounding(self, returns: Returns) -> Returns:
        """A bound on the planner's error in returns of this size."""
        task = self.task
        share = 1e-14 * task.horizon if task.horizon else 2e-11 + 2e-13 / (1 - task.discount)
        size = np.maximum(task.size, np.where(np.isfinite(returns), abs(returns), 0))
        return min(share, _ROUNDING) * size

    def lead(self, ours: Returns, theirs: Returns, *, unknown: float = 0) -> Returns:
        """How far one of the planner's returns is ahead of another; 0 for a tie up to rounding.

        Where both are infinite, the lead is `unknown`. No lag is infinite, so leads add up.
        """
        ours, theirs = settle(self.task, ours), settle(self.task, theirs)
        tie = abs(shortfall("return", ours, theirs)) <= self.rounding(ours)
        gap = shortfall(self.objective, ours, theirs, unknown=unknown)
        return np.where(tie, 0, np.maximum(gap, -_LARGEST_REWARD))

    def shortfall(self, optimal: Returns, expert: Returns, *, unknown: float = np.inf) -> Returns:
        """The optimum's lead, which is never negative."""
        return np.maximum(self.lead(optimal, expert, unknown=unknown), 0)

    def shortfall_range(self, optimal: Any, expert: Any) -> tuple[Returns, Returns]:
        """The least and the greatest shortfall, from those of J* and of J^expert."""
        least = self.shortfall(optimal[0], expert[1], unknown=0)
        return least, self.shortfall(optimal[1], expert[0])


def check_length(horizon: Any, discount: Any) -> tuple[int | None, float]:
    if horizon is None and discount is None:
        raise InputError(
            "Say how far ahead the expert looks: give horizon= (a number of decisions), "
            "discount=, or both."
        )
    horizon = None if horizon is None else whole_number(horizon, "horizon")
    check_limit(horizon or 0, "stages", "horizon")
    discount = 1.0 if discount is None else number(discount, "discount", most=1)
    if horizon is None and _LARGEST_DISCOUNT < discount < 1:
        raise InputError(
            f"discount={discount!r} is too near 1 to plan with. Use at most {_LARGEST_DISCOUNT}, "
            "or exactly 1 if the process ends."
        )
    return horizon, discount


def pose(
    rewards: Mapping[str, Any],
    space: Space,
    legal: Bool[np.ndarray, "state action"],
    support: Support,
    *,
    horizon: Any,
    discount: Any,
    objective: Any = "return",
) -> RewardProblem:
    horizon, discount = check_length(horizon, discount)
    objective = check_objective(objective)
    batch = tabulate(rewards, space, horizon=horizon, legal=legal)
    temperature = objective.temperature if isinstance(objective, Entropy) else None
    task = make_task(
        batch, support, legal, horizon=horizon, discount=discount, temperature=temperature
    )
    problem = RewardProblem(
        pd.Index(list(rewards), name="reward", tupleize_cols=False), space, task, objective
    )
    refuse_rewards(problem, task.size > _LARGEST_REWARD, "is too large to add up. Scale it down.")
    if objective == "ratio":
        least = np.where(task.support[..., None], task.arrival, np.inf).min(axis=2)
        earned = (task.pair + least[:, task.group])[:, problem.playable.T]
        negative = earned.min(axis=(0, 1)) < -_ROUNDING * task.size
        refuse_rewards(problem, negative, 'can be negative, so objective="ratio" does not apply.')
    return problem


def refuse_rewards(problem: RewardProblem, wrong: Bool[Any, " reward"], fault: str) -> None:
    if wrong.any():
        raise InputError(f"reward {problem.names[wrong].tolist()[0]!r} {fault}")


def refuse_unbounded(
    problem: RewardProblem,
    optimal: Float[np.ndarray, "*state reward"],
    expert: Float[np.ndarray, "*state reward"],
) -> None:
    """Undiscounted values must be finite."""
    mend = "so with discount=1 its value is unbounded. Give a horizon, or a discount below 1."
    gains = np.atleast_2d(settle(problem.task, optimal) == np.inf).any(axis=0)
    refuse_rewards(problem, gains, f"lets a policy gain forever, {mend}")
    loses = np.atleast_2d(settle(problem.task, expert) == -np.inf).any(axis=0)
    refuse_rewards(problem, loses, f"lets the expert lose forever, {mend}")
