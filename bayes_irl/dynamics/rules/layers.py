"""Whether each state belongs to one stage, and the kernel that `dp.layers` then takes."""

import numpy as np
from jaxtyping import Bool, Int

from bayes_irl.data.counts import Entries
from bayes_irl.data.log import Log
from bayes_irl.dynamics.layout import lay_out
from bayes_irl.dynamics.rules.reachable import Reached
from bayes_irl.planning.kernel import Kernel, Layers, Layout

_WIDEST = 32  # outcomes of a pair; the pass is written out over them
_BLOCKS_A_STAGE = 4  # so that at most a fifth of the work is padding


def own_stages(
    reached: Reached, legal: Bool[np.ndarray, "state action"], expert: Log, horizon: int | None
) -> Int[np.ndarray, " state"] | None:
    """The one stage at which each state is decided in, or -1. None if some state has several."""
    stage = np.full(len(legal), -1)
    states, now = np.unique(expert.state[expert.stage == 0]), 0
    while len(states) and now < (horizon or np.inf):
        stage[states] = now
        arrives = np.zeros(len(stage), bool)
        arrives[reached.following[states][legal[states, :, None] & ~reached.ended[states]]] = True
        states, now = np.flatnonzero(arrives), now + 1
        if (stage[states] >= 0).any():
            return None
    judged = expert.stage < (horizon or np.inf)
    return stage if np.array_equal(stage[expert.state[judged]], expert.stage[judged]) else None


def closed_layout(
    entries: Entries, outcomes: int, stage: Int[np.ndarray, " state"] | None
) -> Layout:
    """Each row's entries are its whole support. With `stage`, from `own_stages`, it has layers."""
    length, shared = np.bincount(entries.row), np.ones(outcomes)
    if stage is None or length.max() > _WIDEST:
        return lay_out(entries, shared, closed=True)

    def action_major(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.reshape(*entries.shape, -1).swapaxes(1, 2), np.int32)

    slot, first = np.arange(length.max()), (np.cumsum(length) - length)[:, None]
    used = slot < length[:, None]
    entry = first + slot * used  # an unused slot repeats the first outcome, with probability 0
    outcome = action_major(entries.outcome[entry])
    empty = Kernel(outcome, None, shared, successors=outcome, layers=_blocks(stage))
    return Layout(empty, (action_major((entry + 2) * used),))


def _blocks(stage: Int[np.ndarray, " state"]) -> Layers:
    states = np.argsort(stage, kind="stable")[np.count_nonzero(stage < 0) :]
    count = np.bincount(stage[states])
    size = -(-len(states) // (_BLOCKS_A_STAGE * len(count)))
    blocks = -(-count // size)
    padding = blocks * size - count
    table = np.full((blocks.sum(), size), -1, np.int32)
    table.ravel()[np.arange(len(states)) + (np.cumsum(padding) - padding)[stage[states]]] = states
    return Layers(np.repeat(np.arange(len(count), dtype=np.int32), blocks), table)
