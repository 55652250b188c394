"""A known model, from arrays or from what a Gymnasium task lists, for truth and simulation."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.arguments import numbers, probabilities, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Entries, Space
from bayes_irl.data.log import Log
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.dynamics.simulation import Sampler, roll_out
from bayes_irl.planning.kernel import Kernel

# The classes whose `step` and `reset` leave the states, the actions and the endings alone.
_FAITHFUL = {
    "Wrapper", "RewardWrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset",
    "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering",
    "AddWhiteNoise", "ObstructView", "DataCollector",
}  # fmt: skip
_MEND = "Collect a log from it with explore(), or build an MDP from arrays."


class MDP:
    """States 0..S-1, actions 0..A-1, their dynamics and a start distribution, with no reward.

    `transitions[s, a, t]` is the probability of moving from s to t under a. Entering one of the
    `terminal` states ends the process, and nothing is earned afterwards.
    """

    def __init__(self, transitions: Any, start: Any, *, terminal: Iterable[int] = ()) -> None:
        self._from_dense(transitions, ("state", "action", "next state"), start, terminal)

    @classmethod
    def by_stage(cls, transitions: Any, start: Any, *, terminal: Iterable[int] = ()) -> Self:
        """A model whose (H, S, A, S) dynamics change with the stage."""
        mdp = cls.__new__(cls)
        mdp._from_dense(transitions, ("stage", "state", "action", "next state"), start, terminal)
        return mdp

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """The model of a Gymnasium task that lists its dynamics in `P`, as the toy-text ones do.

        A task that may not follow its `P`, because of a wrapper or an option, is refused.
        """
        shape, row, following, ends, probability, _, start = listed_model(env)
        mdp = from_cells(shape, row, following, ends, probability, start, cls)
        total = np.bincount(row, probability, np.prod(shape)).reshape(shape[1:])
        if (wrong := (abs(total - 1) > 1e-5) & mdp._space.goes_on[:, None]).any():
            state, action = np.argwhere(wrong)[0]
            raise InputError(
                f"P, state {state}, action {action}: the sum is {total[state, action]:.6g}. "
                "Give probabilities that sum to 1."
            )
        return mdp

    def _from_dense(
        self, transitions: Any, axes: tuple[str, ...], start: Any, terminal: Iterable[int]
    ) -> None:
        transitions = numbers(transitions, "transitions", axes)
        states = np.shape(transitions)[-1] if np.ndim(transitions) else 0
        terminal = list(terminal) if np.iterable(terminal) else [terminal]
        ends = np.zeros(states, bool)
        for state in terminal:
            ends[whole_number(state, "a terminal state", least=0, most=states - 1)] = True
        if np.ndim(transitions) == len(axes) and np.shape(transitions)[-3] != states:
            raise InputError(
                f"transitions has shape {np.shape(transitions)}, but its axes must be "
                f"({', '.join(axes)}), with as many next states as states."
            )
        unused = ends[:, None] if np.ndim(transitions) == len(axes) else False
        table = probabilities(transitions, "transitions", axes, may_be_empty=unused)
        table = table if len(axes) == 4 else table[None]
        row, following = np.nonzero(table.reshape(-1, states))
        probability = table.reshape(-1, states)[row, following]
        self._fill(table.shape[:3], row, following, ends[following], probability, start, terminal)
        self._by_stage = len(axes) == 4
        if self.start[ends].any():
            raise InputError("start gives weight to a terminal state. Set that weight to 0.")

    def _fill(
        self,
        shape: Any,
        row: Int[np.ndarray, " cell"],
        following: Int[np.ndarray, " cell"],
        ends: Bool[np.ndarray, " cell"],
        probability: Float[np.ndarray, " cell"],
        start: Any,
        terminal: Iterable[int] = (),
    ) -> None:
        _, states, actions = shape
        self.start = probabilities(start, "start", ("state",), shape=(states,))
        endings = np.unique(np.array([*following[ends], *terminal], int))
        labels = pd.RangeIndex(states, name="state"), pd.RangeIndex(actions, name="action")
        goes_on = ~np.isin(np.arange(states), endings) | (self.start > 0)
        space = Space(*labels, endings, goes_on, declared=True)
        outcomes = len(space.next_state)
        cell = row * outcomes + space.outcome(following, ends)
        cell, where = np.unique(cell, return_inverse=True)
        self._entries = Entries(cell // outcomes, cell % outcomes, tuple(shape))
        self._probability, self._by_stage = np.bincount(where, probability), shape[0] > 1
        while True:  # an ending's state may also be reached by going on
            live = goes_on[self._entries.row // actions % states] & (cell % outcomes < states)
            if goes_on[reached := self._entries.outcome[live]].all():
                break
            goes_on[reached] = True
        self._space = space

    @property
    def n_states(self) -> int:
        return self._entries.shape[1]

    @property
    def n_actions(self) -> int:
        return self._entries.shape[2]

    @property
    def terminal(self) -> tuple[int, ...]:
        """The states that are only ever entered as the process ends."""
        return tuple(np.flatnonzero(~self._space.goes_on).tolist())

    @property
    def transitions(self) -> Float[np.ndarray, "*stage state action next_state"]:
        """The dynamics as a dense array, with a stage axis if they were given by stage."""
        rows = math.prod(self._entries.shape)
        check_memory(8.0 * rows * self.n_states, "The dense table", "Use the MDP as it is.")
        table = np.zeros((rows, self.n_states))
        following = self._space.next_state[self._entries.outcome]
        np.add.at(table, (self._entries.row, following), self._probability)
        stages = table.reshape(*self._entries.shape, self.n_states)
        return stages if self._by_stage else stages[0]

    @cached_property
    def _kernel(self) -> Kernel:
        return kernel_of(
            lay_out(self._entries, np.ones(len(self._space.next_state))), self._probability
        )

    def simulate(self, policy: Any, *, episodes: int, horizon: int, seed: int = 0) -> Log:
        """A simulated log of an (S, A) or (H, S, A) policy, cut off after `horizon` decisions."""
        episodes, horizon = whole_number(episodes, "episodes"), whole_number(horizon, "horizon")
        check_stages(self, horizon)
        steps = 1 if len(self._space.endings) else horizon  # that are sure to be taken
        what = f"Simulating {episodes:,} episodes of up to {horizon:,} decisions"
        check_memory(steps * (150.0 * episodes + 200), what, "Lower episodes= or horizon=.")
        rng = np.random.default_rng(whole_number(seed, "seed", least=0))
        dynamics = Sampler(self._entries.row, self._entries.outcome, self._probability)

        def move(stage: int, state: np.ndarray, action: np.ndarray) -> np.ndarray:
            row = (stage * self._by_stage * self.n_states + state) * self.n_actions + action
            return dynamics.sample(row, rng)

        staged = staged_policy(self, policy, horizon)
        return roll_out(self._space, self.start, staged, move, np.full(episodes, horizon), rng)

    def __repr__(self) -> str:
        return f"MDP with {self.n_states:,} states and {self.n_actions:,} actions"


class ModelArrays(NamedTuple):
    """An `MDP` as the other layers see it: the probability of each of its sparse entries."""

    space: Space
    entries: Entries
    probability: Float[np.ndarray, " entry"]
    by_stage: bool


def arrays_of(mdp: MDP) -> ModelArrays:
    return ModelArrays(mdp._space, mdp._entries, mdp._probability, mdp._by_stage)


def known_kernel(mdp: MDP) -> Kernel:
    """The dynamics as the planner takes them. They are laid out once, when first asked for."""
    return mdp._kernel


def from_cells(
    shape: tuple[int, int, int],
    row: Int[np.ndarray, " cell"],
    following: Int[np.ndarray, " cell"],
    ends: Bool[np.ndarray, " cell"],
    probability: Float[np.ndarray, " cell"],
    start: Any,
    kind: Any = MDP,
    terminal: Iterable[int] = (),
    by_stage: bool = False,
) -> Any:
    """An MDP from sparse cells, rows numbered as in `Entries`. Repeated cells add up."""
    mdp = kind.__new__(kind)
    mdp._fill(shape, row, following, ends.astype(bool), probability, start, terminal)
    mdp._by_stage |= by_stage  # which a single stage does not show
    return mdp


def check_stages(mdp: MDP, horizon: int | None) -> None:
    stages = mdp._entries.shape[0]
    if mdp._by_stage and (horizon is None or horizon > stages):
        raise InputError(
            f"The MDP has dynamics for {stages} stages. Give horizon={stages} or less."
        )


def staged_policy(
    mdp: MDP, policy: Any, horizon: int | None
) -> Float[np.ndarray, "#stage state action"]:
    """A user's policy, checked, with a stage axis. Rows of terminal states may be empty."""
    shape, unused = (mdp.n_states, mdp.n_actions), ~mdp._space.goes_on
    policy = numbers(policy, "policy", ("state", "action"))
    if policy.ndim != 3:
        return probabilities(policy, "policy", ("state", "action"), shape, unused)[None]
    if horizon is None or len(policy) < horizon:
        raise InputError(
            f"The policy has {len(policy)} stages. Give horizon={len(policy)} or less."
        )
    axes = ("stage", "state", "action")
    return probabilities(policy, "policy", axes, (len(policy), *shape), unused)[:horizon]


class Listed(NamedTuple):
    """The listed transitions. `row` is state * A + action."""

    shape: tuple[int, int, int]
    row: Int[np.ndarray, " cell"]
    following: Int[np.ndarray, " cell"]
    ends: Bool[np.ndarray, " cell"]
    probability: Float[np.ndarray, " cell"]
    reward: list[Any]
    start: Any


def listed_model(env: Any) -> Listed:
    inner = getattr(env, "unwrapped", env)
    if not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        raise InputError(
            f"{inner!s} does not list its dynamics in P and initial_state_distrib, as the "
            f"toy-text tasks from gymnasium.make do. {_MEND}"
        )
    _refuse_departures(env, inner)
    try:
        states, actions = len(inner.P), len(inner.P[0])
        cells = [
            (state * actions + action, following, ends, probability, reward)
            for state in range(states)
            for action in range(actions)
            for probability, following, reward, ends in inner.P[state][action]
            if probability > 0
        ]
        *columns, rewards = zip(*cells, strict=True)
        row, following, ends, probability = map(np.array, columns)
        if any(len(inner.P[state]) != actions for state in range(states)):
            raise ValueError("the states have different numbers of actions")
        if following.dtype.kind not in "iu" or not 0 <= following.min() <= following.max() < states:
            raise ValueError("a next state is not one of the states")
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The P of {inner} cannot be read ({error!r}). For states and actions numbered from 0, "
            "P[state][action] must list (probability, next state, reward, terminated)."
        ) from error
    start = inner.initial_state_distrib
    return Listed((1, states, actions), row, following, ends, probability, [*rewards], start)


def expected_rewards(env: Any) -> Float[np.ndarray, "state action"]:
    """Each pair's expected reward, after any wrappers that transform it."""
    model = listed_model(env)
    rewards = model.reward
    for wrapper in reversed(list(_wrappers(env))):
        if _owner(wrapper, "step").__name__ == "RewardWrapper":
            rewards = [wrapper.reward(reward) for reward in rewards]
        elif type(wrapper).__name__ == "NormalizeReward":
            raise InputError("NormalizeReward changes the rewards as it runs. Pass env.unwrapped.")
    weighted = model.probability * np.array(rewards, float)
    return np.bincount(model.row, weighted, np.prod(model.shape)).reshape(model.shape[1:])


def _wrappers(env: Any) -> Iterator[Any]:
    while env is not getattr(env, "unwrapped", env):
        yield env
        env = env.env


def _owner(thing: Any, method: str) -> type:
    """The class whose code runs for this method."""
    return next((kind for kind in type(thing).__mro__ if method in vars(kind)), object)


def _refuse_departures(env: Any, inner: Any) -> None:
    """Refuse whatever may make the task move otherwise than `P` says."""
    for wrapper in _wrappers(env):
        owners = {_owner(wrapper, method).__name__ for method in ("step", "reset")}
        if owners - _FAITHFUL - {"NormalizeReward"}:
            raise InputError(
                f"The wrapper {type(wrapper).__name__} may change the states, the actions or the "
                f"dynamics, and P lists those of the task inside it. {_MEND} If it changes none "
                "of them, pass env.unwrapped."
            )
    if getattr(inner, "fickle_passenger", False) and getattr(inner, "fickle_probability", 1):
        raise InputError(
            "With fickle_passenger=True, the passenger's change of mind is not in P, and depends "
            "on something that the state does not hold. Use fickle_passenger=False."
        )
    for name in ("observation_space", "action_space"):
        if np.any(getattr(space := getattr(inner, name, None), "start", 0)):
            raise InputError(
                f"The {name} is {space}, and an MDP numbers its states and actions from 0, so a "
                f"log of the task would not match it. Number them from 0. {_MEND}"
            )
    base = next((k for k in type(inner).__mro__ if k.__module__.startswith("gymnasium.envs")), None)
    if base is not None and "step" in vars(base) and _owner(inner, "step") is not base:
        raise InputError(
            f"{type(inner).__name__} replaces the step of {base.__name__}, so it may not follow "
            f"the P that it inherits. {_MEND}"
        )
