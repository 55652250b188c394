"""Uniform play, and RF-Express and BPI-UCBVI (Ménard et al. 2021), as explorers.

docs/exploration.md states their recursions, and says which constants are unchecked. Both assume one
start. If the start has varied, it becomes an extra first stage with one action, and H grows by 1.
An ending leads to a state whose value and error are 0. CATY at (ε, δ) needs J* within ε/2 with
confidence 1 - δ/2 (Lazzati et al. 2025, Eq. 7).
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.counts import Space
from bayes_irl.data.log import Log, take
from bayes_irl.exploration.collection import Collection, NextPolicy, Stop, Visits
from bayes_irl.linear_mdp.rollouts import Rollouts
from bayes_irl.planning.task import Task
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.uncertainty.intervals import PerReward

_TIE = 1e-12


class Constants(NamedTuple):
    """`outcomes` is the published S in β: how many outcomes a row may have."""

    pairs: Any
    outcomes: Any
    horizon: Any
    delta: Any
    scale: Any


class Seen(NamedTuple):
    outcome: Int[Any, "state action slot"]
    count: Float[Any, "stage state action slot"]
    starts: Float[Any, " state"]
    allowed: Bool[Any, "state action"]


class BoundedReward(NamedTuple):
    """One reward in the user's units, and a range around it that includes 0."""

    pair: Float[Any, "#stage state action"]
    arrival: Float[Any, "#stage state action slot"]
    least: Any
    most: Any


class Bracket(NamedTuple):
    """BPI-UCBVI's upper and lower values, and its bound G on the greedy policy's loss."""

    upper: Array
    lower: Array
    gap: Array


def _rate(n: Array, alphabet: Any, c: Constants) -> Array:
    """β(n) / n; with an alphabet of 1, β*(n) / n."""
    union = jnp.log(3 * c.pairs * c.horizon / c.delta)
    return (union + alphabet * jnp.log(8 * jnp.e * (n + 1))) / jnp.maximum(n, 1)


def _mean(count: Float[Array, "*row slot"], value: Float[Array, "*row slot"]) -> Array:
    return (count * value).sum(axis=-1) / jnp.maximum(count.sum(axis=-1), 1)


def _reached(values: Float[Array, " state"], seen: Seen) -> Float[Array, "state action slot"]:
    return values.at[seen.outcome].get(mode="fill", fill_value=0)


def _greedy(values: Float[Array, "state action"], seen: Seen) -> tuple[Array, Array]:
    """Each state's best value, and the actions that have it, over (action, state)."""
    values = jnp.where(seen.allowed, values, -jnp.inf).T
    best = values.max(axis=0)
    return best, values >= (best - _TIE * abs(best))[None]


def _with_start(seen: Seen, c: Constants) -> tuple[Array, Constants]:
    varied = jnp.count_nonzero(seen.starts) != 1
    return varied, c._replace(horizon=c.horizon + varied)


def _error_backup(count: Array, later: Array, c: Constants) -> Array:
    n, horizon = count.sum(axis=-1), c.horizon
    bonus = c.scale * 15 * horizon**2 * _rate(n, c.outcomes, c)
    error = bonus + (1 + 1 / horizon) * _mean(count, later)
    return jnp.where(n > 0, jnp.minimum(horizon, error), horizon)


@compiled
def rf_express(seen: Seen, c: Constants) -> tuple[Bool[Array, "stage action state"], Array]:
    """The actions with the largest W, and w: the largest W at the start."""
    varied, c = _with_start(seen, c)

    def step(later: Array, count: Array) -> tuple[Array, Array]:
        return _greedy(_error_backup(count, _reached(later, seen), c), seen)

    first, policy = jax.lax.scan(step, jnp.zeros(len(seen.starts)), seen.count, reverse=True)
    return policy, jnp.where(
        varied, _error_backup(seen.starts, first, c), _mean(seen.starts, first)
    )


def _bracket_backup(
    count: Array, later: Bracket, left: Any, reward: BoundedReward, c: Constants
) -> Bracket:
    """`later` includes this stage's reward, and `left` counts this stage and those after it."""
    n, horizon, span = count.sum(axis=-1), c.horizon, reward.most - reward.least
    upper, lower, gap = (_mean(count, value) for value in later)
    variance = _mean(count, (later.upper - upper[..., None]) ** 2)
    deviation = c.scale * jnp.sqrt(variance * _rate(n, 1, c))
    second = jnp.where(n > 0, c.scale * span * horizon**2 * _rate(n, c.outcomes, c), jnp.inf)
    bonus = 3 * deviation + 14 * second + (upper - lower) / horizon
    floor = left * reward.least
    return Bracket(
        jnp.minimum(floor + span * horizon, upper + bonus),
        jnp.maximum(floor, lower - bonus),
        jnp.minimum(span * horizon, 6 * deviation + 36 * second + (1 + 3 / horizon) * gap),
    )


@compiled
def bpi_ucbvi(
    seen: Seen, reward: BoundedReward, c: Constants
) -> tuple[Bool[Array, "stage action state"], Bracket]:
    """The actions with the largest upper value, and the bracket at the start."""
    (varied, c), stages = _with_start(seen, c), len(seen.count)

    def step(later: Bracket, stage: Array) -> tuple[Bracket, Array]:
        earned = (
            reward.pair[stage % len(reward.pair), ..., None]
            + reward.arrival[stage % len(reward.arrival)]
        )
        upper, lower, gap = (_reached(value, seen) for value in later)
        ahead = Bracket(earned + upper, earned + lower, gap)
        now = _bracket_backup(seen.count[stage], ahead, stages - stage, reward, c)
        upper, best = _greedy(now.upper, seen)
        gap = jnp.where(best, now.gap.T, 0).max(axis=0)  # whichever way a tie is broken
        return Bracket(upper, _greedy(now.lower, seen)[0], gap), best

    last = Bracket(*jnp.zeros((3, len(seen.starts))))
    first, policy = jax.lax.scan(step, last, jnp.arange(stages), reverse=True)
    drawn = _bracket_backup(seen.starts, first, stages + 1, reward, c)
    fixed = [_mean(seen.starts, value) for value in first]
    return policy, Bracket(*jnp.where(varied, jnp.array(drawn), jnp.array(fixed)))


def reward_range(task: Task) -> Float[np.ndarray, "2 reward"]:
    """The least and the most that one step can earn. The steps after an ending earn 0."""
    ends = []
    for sign in (-1, 1):
        arrival = np.where(task.support[..., None], sign * task.arrival, -np.inf).max(axis=2)
        earned = (sign * task.pair + arrival[:, task.group])[:, task.allowed[0]]
        ends.append(sign * earned.max(axis=(0, 1), initial=0))
    return np.array(ends)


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
        with our_modes():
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
        with our_modes():
            found = bpi_ucbvi(
                self.seen, BoundedReward(self.pair, arrival, *self.range), self.constants
            )
            return jax.tree.map(np.asarray, found)

    def advise(self, target: float) -> NextPolicy:
        policy, bracket = self.solve()
        return NextPolicy(policy, 2 * float(bracket.gap))


def run_for_each_reward(
    collection: Collection, problem: RewardProblem, delta: float, scale: float
) -> tuple[dict[str, range], Stop]:
    """BPI-UCBVI's runs. Each has an equal share of the episodes that are left."""
    names, space = list(map(str, problem.names)), collection.simulator.space
    if collection.budget < len(names):
        raise InputError(
            f"bpi-ucbvi runs once for each reward. Give episodes={len(names)} or more."
        )
    runs, stops, spent = dict.fromkeys(names, range(0)), [], 0
    for reward, name in enumerate(names):
        explorer = BPIUCBVI(space, problem.task, reward, delta / len(names), scale)
        stops.append(collection.run(explorer, (collection.budget - spent) // (len(names) - reward)))
        runs[name] = range(spent, spent := spent + stops[-1].episodes)
        if stops[-1].cause == "interrupt":
            break
    cause = max((stop.cause for stop in stops), key=["rule", "budget", "interrupt"].index)
    return runs, Stop(spent, cause, max(stop.epsilon for stop in stops))


def upper_values(
    runs: dict[str, range], delta: float, scale: float, log: Log, problem: RewardProblem
) -> PerReward:
    """BPI-UCBVI's J* of each reward, from that reward's own episodes (Eq. 12)."""
    found = []
    for reward, name in enumerate(map(str, problem.names)):
        if name not in runs:
            raise InputError(
                f"bpi-ucbvi explores for one reward at a time, and did not for {name!r}. "
                f"{suggest(name, runs)} Or explore again, or pass online=False."
            )
        explorer = BPIUCBVI(problem.space, problem.task, reward, delta / len(runs), scale)
        run = runs[name]
        explorer.visits.add(take(log, (run.start <= log.episode) & (log.episode < run.stop)))
        found.append(explorer.solve()[1].upper)
    return np.array(found)
