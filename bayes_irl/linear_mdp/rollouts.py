"""Episodes whose states may be continuous, and their conversion to a `Log`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from bayes_irl._util.errors import InputError
from bayes_irl.data.log import UNKNOWN, Log, covariates_as_states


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


def join(parts: Sequence[Rollouts]) -> Rollouts:
    names = ("states", "actions", "length", "terminated")
    return Rollouts(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def padded(states: Any, actions: Any, terminated: bool, horizon: int) -> Rollouts:
    """One episode. Its last state and action are repeated up to the horizon."""
    stage = np.arange(horizon + 1)
    return Rollouts(
        np.asarray(states)[None, np.minimum(stage, len(states) - 1)],
        np.asarray(actions)[None, np.minimum(stage[:-1], len(actions) - 1)],
        np.array([len(actions)]),
        np.array([terminated], bool),
    )


def numbered_log(played: Rollouts, states: pd.Index, actions: pd.Index, source: str = "") -> Log:
    """The log of episodes whose states and actions are positions in these labels."""
    episode, stage = np.nonzero(np.arange(played.horizon) < played.length[:, None])
    return Log(
        states=states,
        actions=actions,
        episodes=pd.RangeIndex(len(played), name="episode"),
        episode=episode,
        stage=stage,
        state=played.states[episode, stage].astype(int),
        action=played.actions[episode, stage].astype(int),
        next_state=played.states[episode, stage + 1].astype(int),
        terminated=played.terminated[episode] & (stage + 1 == played.length[episode]),
        row=np.arange(len(episode)),
        source=source,
    )


def labelled_log(played: Rollouts, source: str = "") -> Log:
    """The log in which each distinct state is a label, in the columns state or state_0, ..."""
    flat = played.states.reshape(len(played) * (played.horizon + 1), -1)
    names = [f"state_{i}" for i in range(flat.shape[1])] if flat.shape[1] > 1 else ["state"]
    groups = pd.DataFrame(flat, columns=names).groupby(names, dropna=False)
    action, actions = pd.factorize(played.actions.ravel(), sort=True)
    numbered = replace(
        played,
        states=groups.ngroup().to_numpy().reshape(len(played), -1),
        actions=action.reshape(len(played), -1),
    )
    return numbered_log(numbered, groups.size().index, pd.Index(actions, name="action"), source)


def read_episodes(source: Any, name: str) -> tuple[Log, tuple[int, ...]]:
    """A `Log`, `Rollouts` or a list of (states, actions[, terminated]); and one state's shape."""
    if isinstance(source, Log):
        log = covariates_as_states(source)
        return log, (log.states.nlevels,) if log.states.nlevels > 1 else ()
    if isinstance(source, Rollouts):
        return labelled_log(source, name), source.states.shape[2:]
    if not isinstance(source, Iterable) or isinstance(source, str | pd.DataFrame):
        raise InputError(
            f"{name} must be a log from read_log, or a list of (states, actions, terminated)."
        )
    episodes = [_episode(one, f"{name}, episode {number}") for number, one in enumerate(source)]
    if len({states.shape[1:] for states, _, _ in episodes}) != 1:
        raise InputError(f"{name} has no episodes, or states of several shapes. Mend the list.")
    longest = max(len(actions) for _, actions, _ in episodes)
    played = join([padded(*episode, longest) for episode in episodes])
    log, given = labelled_log(played, name), np.array([len(states) for states, _, _ in episodes])
    following = np.where(log.stage + 1 < given[log.episode], log.next_state, UNKNOWN)
    return replace(log, next_state=following), played.states.shape[2:]


def _episode(episode: Any, place: str) -> tuple[np.ndarray, np.ndarray, bool]:
    try:
        states, actions, ended = [*episode, False] if len(episode) == 2 else episode
        states, actions = np.asarray(states), np.asarray(actions)
        fits = actions.ndim == 1 and len(actions) and len(states) - len(actions) in (0, 1)
        if fits and ended in (0, 1) and states.size and states.dtype.kind != "O":
            return states, actions, bool(ended)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{place}: give (states, actions) or (states, actions, terminated), with a state for each "
        "action, and all states arrays of one shape."
    )


def label_values(labels: pd.Index) -> Shaped[np.ndarray, "label *column"]:
    return labels.to_frame().to_numpy() if labels.nlevels > 1 else labels.to_numpy()
