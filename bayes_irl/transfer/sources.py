"""Generative models: ask for a number of samples of each pair, and get counts of next states."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl.transfer.discounted import DiscountedMDP, Moves, Visits

Source = Callable[[Visits, np.random.Generator], Moves]

_MOST_PER_CALL = 1_000_000


def from_model(model: DiscountedMDP) -> Source:
    return lambda counts, rng: rng.multinomial(counts, model.transitions)


def from_function(function: Callable[..., Any]) -> Source:
    try:
        inspect.signature(function).bind("state", "action", "size", "rng")
    except TypeError as error:
        raise InputError(
            "A source function must take (state, action, size, rng) and return that many next "
            "states."
        ) from error
    return partial(_query, function)


def _query(function: Callable[..., Any], counts: Visits, rng: np.random.Generator) -> Moves:
    states = len(counts)
    moves = np.zeros((*counts.shape, states), np.int64)
    for (state, action), count in np.ndenumerate(counts):
        for done in range(0, count, _MOST_PER_CALL):
            size = int(min(count - done, _MOST_PER_CALL))
            following = function(state, action, size, rng)
            if not _are_states(following, size, states):
                raise InputError(
                    f"source({state}, {action}, {size}, rng) returned {following}. It must return "
                    f"a list of {size} next states, each a whole number from 0 to {states - 1}."
                )
            moves[state, action] += np.bincount(np.asarray(following, int), minlength=states)
    return moves


def _are_states(value: Any, size: int, states: int) -> bool:
    try:
        return np.shape(value) == (size,) and bool(np.isin(value, np.arange(states)).all())
    except ValueError:  # ragged, as (next states, reward) is
        return False
