"""The dynamics that a Gymnasium task lists in `P`, provided that it follows them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError

# The classes whose `step` and `reset` leave the states, the actions and the endings alone.
_FAITHFUL = {
    "Wrapper", "RewardWrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset",
    "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering",
    "AddWhiteNoise", "ObstructView", "DataCollector",
}  # fmt: skip
_MEND = "Collect a log from it with explore(), or build an MDP from arrays."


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
