"""The planner's `Task`, built and read in NumPy."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl._util.aligned import aligned_copy
from bayes_irl.planning.noise import noise_at
from bayes_irl.planning.task import ALMOST_ONE, Task
from bayes_irl.rewards.factored import Rewards, Support, pair_rewards

ENDLESS = 1e6
"""With discount 1 and no horizon, a value over this many times the largest reward is infinite."""


def _size(
    pair: np.ndarray, arrival: np.ndarray, temperature: float | None, actions: int
) -> Float[np.ndarray, " reward"]:
    size = abs(pair).max(axis=(0, 1, 2)) + abs(arrival).max(axis=(0, 1, 2))
    size = size + (temperature or 0) * np.log(actions)
    return np.where(size > 0, size, 1.0)


def possible_cells(
    task: Task, goes_on: Bool[np.ndarray, " state"]
) -> tuple[Bool[np.ndarray, "action state"], Bool[np.ndarray, "group outcome"]]:
    """The cells of `pair` and of `arrival` that can be earned."""
    playable = task.allowed.any(axis=0) & goes_on
    used = np.isin(np.arange(len(task.support)), task.group[playable])
    return playable, task.support & used[:, None]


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
    undiscounted = bool(discount == 1) and horizon is None
    return Task(
        pair=aligned_copy(rewards.pair.swapaxes(1, 2)),
        arrival=aligned_copy(arrival),
        support=support.mask[joint % kinds],
        group=np.ascontiguousarray(group.reshape(legal.shape).T, np.int32),
        allowed=np.ascontiguousarray(legal.T[None]),
        size=_size(rewards.pair, arrival, temperature, legal.shape[1]),
        discount=ALMOST_ONE if undiscounted else float(discount),
        noise=noise_at(temperature),
        horizon=horizon,
        undiscounted=undiscounted,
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


def without_offset(
    task: Task, goes_on: Bool[np.ndarray, " state"]
) -> tuple[Task, Float[np.ndarray, " reward"]]:
    """Each reward that lies far from 0 beside its range, moved to 0; and the amounts taken off."""
    playable, possible = possible_cells(task, goes_on)
    tables, total = [], np.zeros(len(task.size))
    for table, cells in ((task.pair, playable[..., None]), (task.arrival, possible[..., None])):
        least = table.min(axis=(0, 1, 2), where=cells, initial=np.inf)
        most = table.max(axis=(0, 1, 2), where=cells, initial=-np.inf)
        offset = np.clip(0, least, most)
        offset = np.where(abs(offset) > 10 * (most - least), offset, 0)
        tables.append(aligned_copy((table - offset) * cells) if offset.any() else table)
        total += offset
    size = _size(tables[0], tables[1], task.noise.temperature, len(task.group))
    return replace(task, pair=tables[0], arrival=tables[1], size=size), total


def restricted(task: Task, keep: Bool[np.ndarray, "#stage state action"]) -> Task:
    """Choose among `keep` alone, in the states where that leaves a choice."""
    kept = task.allowed & keep.swapaxes(1, 2)
    allowed = np.where(kept.any(axis=1, keepdims=True), kept, task.allowed)
    return replace(task, allowed=np.ascontiguousarray(allowed))


def settle(task: Task, returns: Float[np.ndarray, "*batch reward"]) -> np.ndarray:
    """Name as infinite the undiscounted returns that grow forever."""
    if not task.undiscounted:
        return returns
    return np.where(abs(returns) > ENDLESS * task.size, np.copysign(np.inf, returns), returns)
