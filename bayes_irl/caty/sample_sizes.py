"""Episodes that Theorems 5.1 and 6.3 of Lazzati et al. (2025) ask for, for rewards in [-1, 1].

docs/certificates.md derives the constants. They differ from the printed ones, which are too small.
"""

import math
from typing import NamedTuple

from bayes_irl._util.arguments import number, whole_number


class SampleSize(NamedTuple):
    """Episodes that suffice for accuracy ε with confidence 1 - δ.

    If `behavior_is_rate`, the constant of the second number is unknown and was set to 1: it
    shows how the need grows, and guarantees nothing.
    """

    expert_episodes: int
    behavior_episodes: int
    behavior_is_rate: bool


def _checked(epsilon: float, delta: float, horizon: int) -> tuple[float, float, int]:
    """As Python's numbers, whose powers do not overflow as NumPy's do."""
    return (
        number(epsilon, "epsilon", least=1e-20, most=1e20),
        number(delta, "delta", least=1e-100, most=1, strict=True),
        whole_number(horizon, "horizon", most=1e9),
    )


def _size(value: int | None, name: str) -> int:
    return whole_number(value, name, most=1e50)


def prefers_bpi(rewards: int, states: int, delta: float) -> bool:
    """The paper's rule (section 5.3.1) for one run per reward, and not one run for all."""
    return rewards * math.log(rewards / delta) <= states + math.log(1 / delta)


def _expert_episodes(
    epsilon: float, delta: float, horizon: int, rewards: int | None, dimension: int
) -> int:
    """Error ε/2 with confidence 1 - δ/2: Hoeffding for a list, McDiarmid for a linear class."""
    every = 4 * (math.sqrt(dimension) + math.sqrt(2 * math.log(2 / delta))) ** 2
    listed = 8 * math.log(4 * rewards / delta) if rewards else math.inf
    return math.ceil(min(every, listed) * (horizon / epsilon) ** 2)


def online_sample_size(
    *,
    epsilon: float,
    delta: float,
    horizon: int,
    states: int | None = None,
    actions: int | None = None,
    rewards: int | None = None,
    features: int | None = None,
) -> SampleSize:
    """Theorem 5.1. `rewards=None` stands for all rewards, and `features` makes them linear.

    With `features` and no `states`, the MDP itself is linear.
    """
    epsilon, delta, horizon = _checked(epsilon, delta, horizon)
    actions = None if actions is None else _size(actions, "actions")
    rewards = None if rewards is None else _size(rewards, "rewards")
    features = None if features is None else _size(features, "features")
    if states is None and features is not None:
        rate = horizon**5 * features * (features + math.log(1 / delta)) / epsilon**2
        expert = _expert_episodes(epsilon, delta, horizon, rewards, features)
        return SampleSize(expert, math.ceil(rate), True)
    states = _size(states, "states")
    pairs = states * _size(actions, "actions")
    expert = _expert_episodes(epsilon, delta, horizon, rewards, features or pairs)
    if rewards and prefers_bpi(rewards, states, delta):
        rate = horizon**3 * pairs * rewards * math.log(rewards / delta) / epsilon**2
        return SampleSize(expert, math.ceil(rate), True)
    # RF-Express's own theorem. Its ε is twice its value error, on rewards half as wide as ours.
    accuracy = min(epsilon / 2, 1)
    size = (math.log(6 * pairs * horizon / delta) + states) * horizon**3 * pairs
    constant = 5587 * math.e**6 * (18 + math.log(size / accuracy)) ** 2
    return SampleSize(expert, math.ceil(1 + constant * size / accuracy**2), False)


def offline_sample_size(
    *,
    epsilon: float,
    delta: float,
    horizon: int,
    states: int,
    actions: int,
    least_visit: float,
    rewards: int | None = None,
) -> SampleSize:
    """Theorem 6.3, for this many rewards fixed in advance. `rewards=None` stands for all rewards.

    `least_visit` is the least probability with which an episode of the behavior policy visits
    a (stage, state, action) that it visits at all.
    """
    epsilon, delta, horizon = _checked(epsilon, delta, horizon)
    states, actions = _size(states, "states"), _size(actions, "actions")
    rewards = None if rewards is None else _size(rewards, "rewards")
    least_visit = number(least_visit, "least_visit", least=1e-100, most=1)
    triples = states * actions * horizon
    # Every row within this L1 distance keeps every return within ε/2. A listed reward needs that
    # accuracy only for its two optimal value functions, each on two sides, not on all 2^S sets.
    events = min(states * math.log(2), math.log(4 * rewards) if rewards else math.inf)
    distance = min(epsilon / max(horizon * (horizon - 1), 1), 2)
    visits = 2 * (events + math.log(4 * triples / delta)) / distance**2
    behavior = max(2 * visits, 8 * math.log(4 * triples / delta)) / least_visit
    expert = _expert_episodes(epsilon, delta, horizon, rewards, states * actions)
    return SampleSize(expert, math.ceil(behavior), False)
