"""Rewards and supports in the form that the planner reads.

A table over (state, action, outcome) has S x A x S cells. Pairs whose rows agree, up to a
constant for rewards, share a *group*, so the usual problem needs one row and not S x A of them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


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


def pair_rewards(table: Float[np.ndarray, "state action reward"], outcomes: int) -> Rewards:
    """Rewards that depend on the state and the action alone."""
    arrival = np.zeros((1, 1, outcomes, table.shape[-1]))
    return Rewards(np.array(table, float)[None], arrival, np.zeros(table.shape[:2], int))
