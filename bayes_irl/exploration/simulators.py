"""Where episodes come from: a known `MDP`, or a Gymnasium environment's `reset` and `step`."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from bayes_irl._util.compiled import compiled
from bayes_irl._util.errors import InputError
from bayes_irl.data.space import Space
from bayes_irl.dynamics.known import MDP, arrays_of, check_stages
from bayes_irl.dynamics.simulation import Sampler
from bayes_irl.linear_mdp.rollouts import Rollouts, padded

Mask = Bool[np.ndarray, "#stage action state"]
Rule = Callable[[int, Shaped[np.ndarray, "episode *shape"]], Bool[np.ndarray, "episode action"]]
Offered = Mask | Rule
"""The actions that may be played, for each stage and state. One of them is picked at random."""

_FEW, _MANY = 16, 2048  # the two numbers of episodes that rollouts are compiled for


def _pick(offered: Bool[Any, "*episode action"], uniform: Float[Any, "*episode"]) -> Any:
    running = offered.cumsum(axis=-1)
    return (running <= (uniform * running[..., -1])[..., None]).sum(axis=-1)


@compiled
def _roll(
    policy: Mask,
    edges: Float[jax.Array, "#stage state action slot"],
    outcomes: Int[jax.Array, "#stage state action slot"],
    first: Int[Any, " episode"],
    uniform: Float[Any, "stage 2 episode"],
) -> Int[jax.Array, "stage 2 episode"]:
    """Each stage's action and outcome. What follows an ending has no meaning."""

    def step(state: jax.Array, stage: jax.Array) -> tuple[jax.Array, jax.Array]:
        action = _pick(policy[stage % len(policy), :, state], uniform[stage, 0])
        row = (stage % len(edges), state, action)
        outcome = outcomes[*row, (edges[row] <= uniform[stage, 1, :, None]).sum(axis=-1)]
        return jnp.minimum(outcome, edges.shape[1] - 1), jnp.stack([action, outcome])

    return jax.lax.scan(step, first, jnp.arange(len(uniform)))[1]


class ModelSimulator:
    """Plays an `MDP`, many episodes at a time. A policy that is a table runs compiled."""

    def __init__(self, mdp: MDP, horizon: int, rng: np.random.Generator) -> None:
        check_stages(mdp, horizon)
        self.mdp, self.horizon, self.rng, self.action_count = mdp, horizon, rng, mdp.n_actions
        self.space, self.entries, self.probability, self.by_stage = arrays_of(mdp)
        self.start, self.landing = mdp.start.cumsum(), self.space.next_state

    @cached_property
    def _rows(self) -> tuple[jax.Array, jax.Array]:
        """Each row's cumulative probabilities, of which the last is infinite, and its outcomes."""
        row, outcome, shape = self.entries
        slot = np.arange(len(row)) - np.searchsorted(row, row)
        probabilities, outcomes = np.zeros((2, np.prod(shape), slot.max() + 1))
        probabilities[row, slot], outcomes[row, slot] = self.probability, outcome
        edges = probabilities.cumsum(axis=1)
        edges[edges == edges[:, -1:]] = np.inf
        return jnp.array(edges.reshape(*shape, -1)), jnp.array(outcomes.reshape(*shape, -1), int)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.entries.row, self.entries.outcome, self.probability)

    def _follow(self, rule: Rule, state: np.ndarray) -> Int[np.ndarray, "stage 2 episode"]:
        moves = []
        for stage in range(self.horizon):
            action = _pick(rule(stage, state), self.rng.random(len(state)))
            row = (stage * self.by_stage * self.mdp.n_states + state) * self.action_count + action
            moves.append([action, outcome := self._sampler.sample(row, self.rng)])
            state = np.where(outcome < self.mdp.n_states, outcome, state)
        return np.array(moves)

    def play(self, policy: Offered, episodes: int) -> Iterator[Rollouts]:
        while episodes:
            size = _MANY if episodes > 8 * _FEW or callable(policy) else _FEW
            first = np.searchsorted(self.start, self.rng.random(size) * self.start[-1], "right")
            kept = min(size, episodes)
            if callable(policy):
                moves = self._follow(policy, first[:kept])
            else:
                uniform = self.rng.random((self.horizon, 2, size))
                with jax.enable_x64(True):
                    moves = np.asarray(_roll(policy, *self._rows, first, uniform))
            actions, outcomes = moves[..., :kept].transpose(1, 2, 0)
            ends = outcomes >= self.mdp.n_states
            ended = ends.any(axis=1)
            states = np.concatenate([first[:kept, None], self.landing[outcomes]], axis=1)
            length = np.where(ended, ends.argmax(axis=1) + 1, self.horizon)
            yield Rollouts(states, actions.copy(), length, ended)
            episodes -= kept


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
        # A copy, since an environment may change its observation in place.
        return np.array(observation) if self.states is None else self.states.number(observation)

    def _episode(self, policy: Offered) -> Rollouts:
        states, actions = [self._state(self.env.reset(seed=self.seed)[0])], []
        self.seed = None
        for stage, uniform in enumerate(self.rng.random(self.horizon)):
            if callable(policy):
                offered = policy(stage, np.array(states[-1:]))[0]
            else:
                offered = policy[stage % len(policy), :, states[-1]]
            actions.append(int(_pick(offered, uniform)))
            observation, _, terminated, truncated, _ = self.env.step(
                self.actions.value(actions[-1])
            )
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
