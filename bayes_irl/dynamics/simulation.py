"""Episodes from a model, all advanced together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl.data.counts import Space
from bayes_irl.data.log import Log

Move = Callable[[Any, np.ndarray, np.ndarray], Int[np.ndarray, " episode"]]
"""Draws outcomes for a stage and arrays of states and actions."""


class Sampler:
    """Draws from many sparse categorical rows at once. Entries are sorted by row."""

    def __init__(
        self,
        row: Int[np.ndarray, " entry"],
        value: Int[np.ndarray, " entry"],
        probability: Float[np.ndarray, " entry"],
    ) -> None:
        self.value = value[probability > 0]
        self.first = np.append([0], np.cumsum(np.bincount(row[probability > 0])))
        self.edges = np.append([0], np.cumsum(probability[probability > 0]))

    def sample(self, row: Int[np.ndarray, " draw"], rng: np.random.Generator) -> np.ndarray:
        first, end = self.first[row], self.first[row + 1]
        low = self.edges[first]
        point = low + (self.edges[end] - low) * rng.random(len(row))
        at = self.edges.searchsorted(point, "right") - 1
        return self.value[np.minimum(np.maximum(at, first), end - 1)]


def dense_sampler(table: Float[np.ndarray, "row value"]) -> Sampler:
    row, value = np.nonzero(table)
    return Sampler(row, value, table[row, value])


def roll_out(
    space: Space,
    start: Float[np.ndarray, " state"],
    policy: Float[np.ndarray, "#stage state action"],
    move: Move,
    lengths: Int[np.ndarray, " episode"],
    rng: np.random.Generator,
) -> Log:
    """A log whose episodes run until they end, or are cut off after `lengths` decisions."""
    states, actions = space.shape
    decide = dense_sampler(policy.reshape(-1, actions))
    episode = np.arange(len(lengths))
    state = rng.choice(states, len(lengths), p=start)
    steps = []
    for stage in range(lengths.max()):
        action = decide.sample(min(stage, len(policy) - 1) * states + state, rng)
        outcome = move(stage, state, action)
        steps.append(np.stack([episode, np.full_like(episode, stage), state, action, outcome]))
        alive = (outcome < states) & (stage + 1 < lengths[episode])
        episode, state = episode[alive], outcome[alive]
        if not len(episode):
            break
    table = np.concatenate(steps, axis=1)
    episode, stages, state, action, outcome = table[:, np.argsort(table[0], kind="stable")]
    return Log(
        states=space.states,
        actions=space.actions,
        episodes=pd.RangeIndex(len(lengths), name="episode"),
        episode=episode,
        stage=stages,
        state=state,
        action=action,
        next_state=space.next_state[outcome],
        terminated=outcome >= states,
        row=np.arange(len(state)),
        source="a simulation",
        declared_states=True,
        declared_actions=True,
        orders=space.orders,
    )
