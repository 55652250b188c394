"""The states, actions and outcomes that a problem is written over."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.limits import MENDS, check_limit, check_memory
from bayes_irl.data.log import UNKNOWN, Log


@dataclass(frozen=True, eq=False)
class Space:
    """Labels, and the numbering of outcomes.

    With S states, outcome s < S goes on to state s, and outcome S + i ends the process in state
    `endings[i]` (sorted; `UNKNOWN` where the log does not name it). `goes_on` is false for the
    states seen or declared solely as endings. `declared` says that the user fixed the order of
    both the states and the actions. `orders` is as in a `Log`.
    """

    states: pd.Index
    actions: pd.Index
    endings: Int[np.ndarray, " ending"]
    goes_on: Bool[np.ndarray, " state"]
    declared: bool
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @property
    def next_state(self) -> Int[np.ndarray, " outcome"]:
        return np.concatenate([np.arange(len(self.states)), self.endings])

    @property
    def terminated(self) -> Bool[np.ndarray, " outcome"]:
        return np.arange(len(self.next_state)) >= len(self.states)

    @property
    def default_support(self) -> Bool[np.ndarray, " outcome"]:
        return np.concatenate([self.goes_on, np.ones(len(self.endings), bool)])

    def outcome(
        self, next_state: Int[np.ndarray, " row"], terminated: Bool[np.ndarray, " row"]
    ) -> Int[np.ndarray, " row"]:
        """The number of each outcome; `UNKNOWN` for a row that was cut off."""
        ending = len(self.states) + np.searchsorted(self.endings, next_state)
        return np.where(terminated, ending, next_state)


def space_of(*logs: Log) -> Space:
    """The space of logs that have the same labels."""
    first = logs[0]
    states, actions = len(first.states), len(first.actions)
    what = f"{first.source}, with {states:,} states and {actions:,} actions"
    check_limit(states * actions, "state-action pairs", what)
    check_memory(24.0 * states * actions, f"{what},", MENDS["state-action pairs"])
    logged = [log.next_state[log.terminated] for log in logs]
    endings = np.unique(np.concatenate([*logged, *(log.endings for log in logs)]))
    goes_on = np.ones(len(first.states), bool)
    goes_on[endings[endings != UNKNOWN]] = False
    for log in logs:
        goes_on[log.state] = True
        goes_on[log.next_state[~log.terminated & (log.next_state != UNKNOWN)]] = True
    declared = first.declared_states and first.declared_actions
    orders = {name: order for log in reversed(logs) for name, order in log.orders.items()}
    return Space(first.states, first.actions, endings, goes_on, declared, orders)
