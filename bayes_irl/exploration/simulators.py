"""Where episodes come from: a known `MDP`, or a Gymnasium environment's `reset` and `step`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Space
from bayes_irl.dynamics.known import MDP, arrays_of, check_stages
from bayes_irl.dynamics.simulation import Sampler, dense_sampler
from bayes_irl.linear_mdp.rollouts import Rollouts, padded

Mask = Bool[np.ndarray, "#stage action state"]
Rule = Callable[[int, Shaped[np.ndarray, "episode *shape"]], Bool[np.ndarray, "episode action"]]
Offered = Mask | Rule
"""The actions that may be played, for each stage and state. One of them is picked at random."""

_AT_ONCE = 2048  # episodes


def _pick(
    policy: Offered, stage: int, states: np.ndarray, rng: np.random.Generator
) -> Int[np.ndarray, " episode"]:
    offered = policy(stage, states) if callable(policy) else policy[stage % len(policy), :, states]
    running = offered.cumsum(axis=1)
    return (running <= rng.random((len(states), 1)) * running[:, -1:]).sum(axis=1)


class ModelSimulator:
    """Plays an `MDP`, many episodes at a time."""

    def __init__(self, mdp: MDP, horizon: int, rng: np.random.Generator) -> None:
        check_stages(mdp, horizon)
        self.mdp, self.horizon, self.rng, self.action_count = mdp, horizon, rng, mdp.n_actions
        self.space, entries, probability, self.by_stage = arrays_of(mdp)
        self.moves = Sampler(entries.row, entries.outcome, probability)
        self.starts = dense_sampler(mdp.start[None])

    def _episodes(self, policy: Offered, size: int) -> Rollouts:
        """What follows an ending has no meaning."""
        states, steps = self.mdp.n_states, []
        first = state = self.starts.sample(np.zeros(size, int), self.rng)
        for stage in range(self.horizon):
            action = _pick(policy, stage, state, self.rng)
            row = stage * states + state if self.by_stage else state
            outcome = self.moves.sample(row * self.action_count + action, self.rng)
            steps.append([action, outcome])
            state = np.where(outcome < states, outcome, state)
        actions, outcomes = np.transpose(steps, (1, 2, 0))
        ends = outcomes >= states
        ended = ends.any(axis=1)
        visited = np.column_stack([first, self.space.next_state[outcomes]])
        length = np.where(ended, ends.argmax(axis=1) + 1, self.horizon)
        return Rollouts(visited, actions.copy(), length, ended)

    def play(self, policy: Offered, episodes: int) -> Iterator[Rollouts]:
        for done in range(0, episodes, _AT_ONCE):
            yield self._episodes(policy, min(episodes - done, _AT_ONCE))


class Numbering:
    """The values of a discrete Gymnasium space, numbered from 0."""

    def __init__(self, space: Any, name: str) -> None:
        self.space, self.name, self.parts = space, name, _parts(space, name)
        if not self.parts or None in self.parts.values():
            mend = "Use exploration.explore_linear" if name == "state" else "Discretise them"
            raise InputError(f"The environment's {name}s are not discrete: {space}. {mend}.")
        self.single = not hasattr(space, "spaces") and not space.shape

    @cached_property
    def labels(self) -> pd.Index:
        if len(self.parts) == 1:
            ((name, part),) = self.parts.items()
            return pd.RangeIndex.from_range(part, name=name)
        return pd.MultiIndex.from_product(list(self.parts.values()), names=list(self.parts))

    def number(self, value: Any) -> int:
        if isinstance(value, Mapping):
            value = [value[key] for key in self.space.spaces]
        number = 0
        try:
            for part, item in zip(self.parts.values(), np.ravel(value).tolist(), strict=True):
                number = number * len(part) + part.index(item)
        except ValueError as error:
            raise InputError(
                f"The environment gave the {self.name} {value!r}, which is not in {self.space}. "
                "Mend its observation_space."
            ) from error
        return number

    def value(self, number: int) -> Any:
        label = self.labels[number]
        if self.single:
            return int(label)
        items = np.array(label, int, ndmin=1)
        if not hasattr(self.space, "spaces"):
            return items.astype(self.space.dtype).reshape(self.space.shape)
        if isinstance(self.space.spaces, Mapping):
            return dict(zip(self.space.spaces, items.tolist(), strict=True))
        return tuple(items.tolist())


def _parts(space: Any, name: str) -> dict[str, Any]:
    """Each column's range, or None, under the name that `read_log` gives it in a trajectory."""
    if hasattr(space, "spaces"):
        inner = space.spaces
        if not isinstance(inner, Mapping):
            inner = {f"{name}_{i}": part for i, part in enumerate(inner)}
        return {str(key): _parts(part, name).get(name) for key, part in inner.items()}
    if hasattr(space, "nvec"):
        spans = zip(space.start.flat, (space.start + space.nvec).flat, strict=True)
        return {f"{name}_{i}": range(*span) for i, span in enumerate(spans)}
    if hasattr(space, "n") and space.shape:  # MultiBinary
        return {f"{name}_{i}": range(2) for i in range(np.prod(space.shape))}
    return {name: range(space.start, space.start + space.n) if hasattr(space, "n") else None}


class GymnasiumSimulator:
    """Plays a Gymnasium environment. Unless `numbered`, states are its own observations."""

    by_stage = False

    def __init__(self, env: Any, horizon: int, rng: np.random.Generator, numbered: bool) -> None:
        self.env, self.horizon, self.rng = env, horizon, rng
        self.actions = Numbering(env.action_space, "action")
        self.states = Numbering(env.observation_space, "state") if numbered else None
        self.action_count = len(self.actions.labels)
        self.seed: int | None = int(rng.integers(2**31))

    @cached_property
    def space(self) -> Space:
        """For all that is known, the process may go on to any state or end in it."""
        assert self.states is not None
        every = np.arange(len(self.states.labels))
        return Space(self.states.labels, self.actions.labels, every, every >= 0, declared=True)

    def _state(self, observation: Any) -> Any:
        if self.states is not None:
            return self.states.number(observation)
        with suppress(ValueError):  # its parts differ in shape
            state = np.array(observation)  # a copy, since the environment may change it in place
            if state.dtype != object:
                return state
        raise InputError(
            f"The environment's observation {observation!r} is not an array of numbers. Wrap the "
            "environment in gymnasium.wrappers.FlattenObservation."
        )

    def _episode(self, policy: Offered) -> Rollouts:
        states, actions = [self._state(self.env.reset(seed=self.seed)[0])], []
        self.seed = None
        for stage in range(self.horizon):
            actions.append(_pick(policy, stage, np.array(states[-1:]), self.rng).item())
            action = self.actions.value(actions[-1])
            observation, _, terminated, truncated, _ = self.env.step(action)
            states.append(self._state(observation))
            if terminated or truncated:
                break
        return padded(states, actions, bool(terminated), self.horizon)

    def play(self, policy: Offered, episodes: int) -> Iterator[Rollouts]:
        return (self._episode(policy) for _ in range(episodes))


def simulator_of(
    env: Any, horizon: int, rng: np.random.Generator, *, numbered: bool
) -> ModelSimulator | GymnasiumSimulator:
    if isinstance(env, MDP):
        return ModelSimulator(env, horizon, rng)
    if not all(hasattr(env, x) for x in ("reset", "step", "action_space", "observation_space")):
        mend = "Pass its .mdp." if hasattr(env, "mdp") else "See MDP and gymnasium.make."
        raise InputError(
            f"env must be an MDP or a Gymnasium environment, not {type(env).__name__}. {mend}"
        )
    if hasattr(env, "num_envs"):
        raise InputError("env is a vector of environments. Pass one, from gymnasium.make.")
    return GymnasiumSimulator(env, horizon, rng, numbered)
