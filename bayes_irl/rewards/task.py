"""The planner's `Task`, built and read in NumPy, and what logged episodes earned in it.

A table over (state, action, outcome) has S x A x S cells. Pairs whose rows agree, up to a
constant for rewards, share a *group*, so the usual problem needs one row and not S x A of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl._util.compiled import aligned_copy
from bayes_irl.data.counts import Space, first_rows
from bayes_irl.data.log import Log, has_outcome
from bayes_irl.planning.noise import noise_at
from bayes_irl.planning.task import ALMOST_ONE, Task


class Rewards(NamedTuple):
    """r(h, s, a, o) = pair[h, s, a] + arrival[h, group[s, a], o], for a batch of rewards.

    The stage axis of each array has length 1 unless that array depends on the stage.
    """

    pair: Float[np.ndarray, "#stage state action reward"]
    arrival: Float[np.ndarray, "#stage group outcome reward"]
    group: Int[np.ndarray, "state action"]


class Support(NamedTuple):
    """Pair (s, a) may have outcome o where mask[group[s, a], o]."""

    mask: Bool[np.ndarray, "group outcome"]
    group: Int[np.ndarray, "state action"]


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
    group, arrival = np.zeros(rewards.shape[:2], int), np.zeros((1, 1, outcomes, rewards.shape[2]))
    return make_task(
        Rewards(np.array(rewards, float)[None], arrival, group),
        Support(np.ones((1, outcomes), bool), group),
        np.ones(group.shape, bool),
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


class Episodes(NamedTuple):
    """Each episode's unbroken beginning, as far as the horizon."""

    returns: Float[np.ndarray, "episode reward"]
    length: Int[np.ndarray, " episode"]  # the transitions counted in `returns`
    ended: Bool[np.ndarray, " episode"]
    whole: Bool[np.ndarray, "episode reward"]  # whether `returns` is all that there was to earn


def episodes(log: Log, space: Space, task: Task) -> Episodes:
    first = first_rows(log)
    episode = np.repeat(np.arange(len(first)), np.diff(first, append=len(log)))
    position, known = np.arange(len(log)) - first[episode], has_outcome(log)
    unknown = np.cumsum(~known) - ~known
    unbroken = (log.stage == position) & (unknown == unknown[first][episode])
    unbroken &= log.stage < (task.horizon or np.inf)
    # The last decision of all needs no outcome, unless the reward depends on it.
    closing = unbroken & ~known & (log.stage + 1 == task.horizon)
    counted = unbroken & known

    def total(table: np.ndarray, rows: np.ndarray, *index: np.ndarray) -> np.ndarray:
        stage = log.stage[rows]
        cell = np.ravel_multi_index(
            (np.minimum(stage, len(table) - 1), *(axis[rows] for axis in index)), table.shape[:-1]
        )
        flat = table.reshape(-1, table.shape[-1])
        weight = (1.0 if task.undiscounted else task.discount) ** stage
        return sparse.csr_array((weight, (episode[rows], cell)), (len(first), len(flat))) @ flat

    def count(rows: np.ndarray) -> np.ndarray:
        return np.bincount(episode[rows], minlength=len(first))

    group = task.group[log.action, log.state]
    outcome = space.outcome(log.next_state, log.terminated)
    returns = total(task.pair, counted, log.action, log.state)
    returns += total(task.arrival, counted, group, outcome)
    closed = (count(closing) > 0)[:, None] & ~task.arrival[-1].any(axis=(0, 1))
    returns += np.where(closed, total(task.pair, closing, log.action, log.state), 0)
    length, ended = count(counted), count(counted & log.terminated) > 0
    return Episodes(returns, length, ended, (ended | (length == task.horizon))[:, None] | closed)
