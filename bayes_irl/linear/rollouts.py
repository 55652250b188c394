"""Episodes as padded arrays. States are kept as they come, so they may be continuous."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import first_rows
from bayes_irl.data.log import Log, last_rows

_PER_EPISODE = ("states", "actions", "length", "terminated")


@dataclass(frozen=True, eq=False, repr=False)
class Rollouts:
    """Episodes of up to H decisions. `explore_linear` returns them.

    Episode i made `length[i]` decisions, and `terminated[i]` says whether the last of them ended
    the process. `states[i, length[i]]` is where it led, and what follows is padding. `stopped`
    is "budget" or "interrupt".
    """

    states: Shaped[np.ndarray, "episode stage_and_last *shape"]
    actions: Int[np.ndarray, "episode stage"]
    length: Int[np.ndarray, " episode"]
    terminated: Bool[np.ndarray, " episode"]
    action_count: int | None = field(default=None, kw_only=True)
    stopped: str = field(default="budget", kw_only=True)

    def __len__(self) -> int:
        return len(self.length)

    def __repr__(self) -> str:
        return f"Rollouts: {self.length.sum():,} decisions in {len(self):,} episodes"

    @property
    def horizon(self) -> int:
        return self.actions.shape[1]

    @property
    def cut_off(self) -> Bool[np.ndarray, " episode"]:
        return ~self.terminated & (self.length < self.horizon)


class Steps(NamedTuple):
    """One entry per decision, named as in a `Log`."""

    episode: Int[np.ndarray, " decision"]
    stage: Int[np.ndarray, " decision"]
    state: Int[np.ndarray, " decision"]
    action: Int[np.ndarray, " decision"]
    next_state: Int[np.ndarray, " decision"]
    terminated: Bool[np.ndarray, " decision"]


def select(played: Rollouts, episodes: Any) -> Rollouts:
    return replace(played, **{name: getattr(played, name)[episodes] for name in _PER_EPISODE})


def join(parts: Sequence[Rollouts]) -> Rollouts:
    return Rollouts(*(np.concatenate([getattr(p, name) for p in parts]) for name in _PER_EPISODE))


def one_episode(states: Any, actions: Any, terminated: bool, horizon: int) -> Rollouts:
    """An episode's first `horizon` decisions. The state after its last may be missing."""
    length, stage = min(len(actions), horizon), np.arange(horizon + 1)
    return Rollouts(
        np.asarray(states)[None, np.minimum(stage, len(states) - 1)],
        np.asarray(actions)[None, np.minimum(stage[:-1], length - 1)],
        np.array([length]),
        np.array([terminated and length == len(actions)], bool),
    )


def steps_of(played: Rollouts) -> Steps:
    episode, stage = np.nonzero(np.arange(played.horizon) < played.length[:, None])
    return Steps(
        episode,
        stage,
        played.states[episode, stage].astype(int),
        played.actions[episode, stage].astype(int),
        played.states[episode, stage + 1].astype(int),
        played.terminated[episode] & (stage + 1 == played.length[episode]),
    )


def from_log(log: Log, horizon: int) -> Rollouts:
    """A log's episodes, with states and actions as positions in its labels."""
    first, last = first_rows(log), last_rows(log)
    if (broken := log.stage[last] != last - first).any():
        raise InputError(
            f"{log.source}, row {log.row[last[broken][0]]}: this episode skips a step. Drop it."
        )
    size = last - first + 1
    row = first[:, None] + np.arange(horizon + 1)
    final = np.where(log.next_state[last] < 0, log.state[last], log.next_state[last])
    inside = np.minimum(row, last[:, None])
    return Rollouts(
        np.where(row == inside, log.state[inside], final[:, None]),
        log.action[inside[:, :-1]],
        np.minimum(size, horizon),
        log.terminated[last] & (size <= horizon),
    )


def label_values(labels: pd.Index) -> Shaped[np.ndarray, "label *column"]:
    return labels.to_frame().to_numpy() if labels.nlevels > 1 else labels.to_numpy()


def read_rollouts(source: Any, horizon: int, name: str) -> Rollouts:
    """A user's episodes: `Rollouts`, a `Log`, or a list of (states, actions[, terminated])."""
    if isinstance(source, Rollouts):
        if source.horizon != horizon:
            raise InputError(f"{name} was explored with horizon={source.horizon}. Use that here.")
        return source
    if isinstance(source, Log):
        coded = from_log(source, horizon)
        states, actions = label_values(source.states), label_values(source.actions)
        played = replace(coded, states=states[coded.states], actions=actions[coded.actions])
        played = replace(played, action_count=len(actions) if source.declared_actions else None)
    elif isinstance(source, Iterable) and not isinstance(source, str | pd.DataFrame):
        played = _from_list(list(source), horizon, name)
    else:
        raise InputError(f"{name} must be a log or a list of (states, actions, terminated).")
    actions = played.actions
    if actions.ndim > 2 or actions.dtype.kind not in "iuf" or (abs(actions) // 1 != actions).any():
        raise InputError(f"The actions of {name} must be numbered 0, 1, 2, ...")
    return replace(played, actions=actions.astype(int))


def _from_list(episodes: list, horizon: int, name: str) -> Rollouts:
    parts = []
    for number, episode in enumerate(episodes):
        try:
            items: list[Any] = [*episode, False] if len(episode) == 2 else list(episode)
            states, actions, ended = items
            if not len(actions) or len(states) - len(actions) not in (0, 1) or ended not in (0, 1):
                raise ValueError
            parts.append(one_episode(states, actions, bool(ended), horizon))
            join([parts[0], parts[-1]])
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name}, episode {number}: give (states, actions) or (states, actions, "
                "terminated), with a state for each action, and all states of one shape."
            ) from error
    if not parts:
        raise InputError(f"{name} has no episodes. Give at least one.")
    return join(parts)
