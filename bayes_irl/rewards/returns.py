"""What logged episodes earned."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl.data.counts import first_rows
from bayes_irl.data.log import Log, has_outcome
from bayes_irl.data.space import Space
from bayes_irl.planning.task import Task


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

    group, outcome = (
        task.group[log.action, log.state],
        space.outcome(log.next_state, log.terminated),
    )
    returns = total(task.pair, counted, log.action, log.state)
    returns += total(task.arrival, counted, group, outcome)
    closed = (count(closing) > 0)[:, None] & ~task.arrival[-1].any(axis=(0, 1))
    returns += np.where(closed, total(task.pair, closing, log.action, log.state), 0)
    length, ended = count(counted), count(counted & log.terminated) > 0
    return Episodes(returns, length, ended, (ended | (length == task.horizon))[:, None] | closed)
