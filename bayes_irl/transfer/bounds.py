"""From counts to reward errors, from reward errors to value errors, and back to counts.

Rewards lie in [0, 1]. docs/transfer.md derives the constants.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.discounted import Pairs, checked_discounts, discounted

_FIXED_POINT_STEPS = 50


def log_level(counts: np.ndarray, pairs: int, delta: float) -> np.ndarray:
    """ℓ, such that exp(-ℓ) sums to less than δ / 7 over all pairs and all counts."""
    return np.log(12 * pairs) - np.log(delta) + 2 * np.log(counts)


def error_scale(counts: Pairs, discount: float, delta: float) -> Pairs:
    """c, where c / √N bounds each pair's reward error at all times (Lemma B.4).

    The second term is not the paper's. It takes over with many states, where the first would not
    cover a reward that was chosen after seeing the samples.
    """
    level = log_level(counts, counts.size, delta)
    square = np.maximum(2 * level, (level + len(counts) * np.log(2)) / 2)
    return discount / (1 - discount) * np.sqrt(square)


def reward_error(counts: Pairs, discount: float, delta: float) -> Pairs:
    """The bound after one sample allows for any row at all, so it also serves for none."""
    counts = np.maximum(counts, 1)
    return error_scale(counts, discount, delta) / np.sqrt(counts)


def _counts_for(error: Pairs, discount: float, delta: float) -> Pairs:
    """The least counts at which `reward_error` is within `error`."""
    counts = np.ones(error.shape)
    for _ in range(_FIXED_POINT_STEPS):
        counts = np.maximum(np.ceil((error_scale(counts, discount, delta) / error) ** 2), 1)
    return counts


def uniform_samples(
    states: int,
    actions: int,
    *,
    epsilon: float,
    discount: float,
    target_discount: float | None = None,
    delta: float = 0.1,
) -> int:
    """The samples in all with which uniform sampling reaches `epsilon` (Theorem 5.1)."""
    shape = whole_number(states, "states"), whole_number(actions, "actions")
    check_memory(64.0 * shape[0] * shape[1], "A count for each pair", "Give fewer states.")
    each = travel_samples(
        np.zeros(shape),
        epsilon=epsilon,
        discount=discount,
        target_discount=target_discount,
        delta=delta,
    )
    return int(each.sum())


def travel_samples(
    gaps: Any,
    *,
    epsilon: float,
    discount: float,
    target_discount: float | None = None,
    delta: float = 0.1,
    previous_epsilon: float | None = None,
) -> Pairs:
    """Theorem 6.1's samples for each pair, from the (S, A) gaps V*(s) - Q*(s, a) in the target.

    `previous_epsilon` is the accuracy one round before the last, by default `epsilon`. No pair
    is allowed a reward error above `epsilon`, since a Q-value inherits its own pair's error.
    """
    discount, target_discount = checked_discounts(discount, target_discount)
    epsilon = number(epsilon, "epsilon", least=1e-100)
    previous = epsilon if previous_epsilon is None else previous_epsilon
    share = _checked_gaps(gaps) / (6 * number(previous, "previous_epsilon", least=epsilon))
    error = epsilon * share.clip(1 - target_discount, 1)
    return _counts_for(error, discount, number(delta, "delta", most=1, strict=True))


def _checked_gaps(gaps: Any) -> Pairs:
    with suppress(TypeError, ValueError):
        table = np.array(gaps, float)
        if table.ndim == 2 and table.size and (table >= 0).all():
            return table
    raise InputError("gaps must be a (state, action) array of numbers that are at least 0.")


def q_error_bounds(mdp: MDP, reward: Any, estimate: Any, *, discount: float) -> tuple[Pairs, Pairs]:
    """Lower and upper bounds on Q*(reward) - Q*(estimate) in `mdp` (Lemma 4.1)."""
    model = discounted(mdp, discount)
    true, other = model.checked_reward(reward), model.checked_reward(estimate, "estimate")
    lower, upper = (model.solve(true - other, model.greedy(side)) for side in (other, true))
    return lower.action_values, upper.action_values


def value_loss(mdp: MDP, policy: Any, reward: Any, *, discount: float) -> float:
    """The paper's performance index: the sum over states of (V* - V of the policy)²."""
    model = discounted(mdp, discount)
    table = model.checked_reward(reward)
    lost = model.solve(table).values - model.solve(table, model.checked_policy(policy)).values
    return float(lost @ lost)
