"""Uniform Sampling IRL and TRAVEL (Ramponi et al. 2021, Algorithms 1 and 2), and a Bayesian kin.

`learn` samples a generative model of the source, and `from_log` reads a fixed log of it.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl._util.arguments import choice, flag, number, whole_number
from bayes_irl._util.errors import InputError, require
from bayes_irl.data.labels import positions
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.dynamics.evidence import gather
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer.bounds import Pruning, allocate, error_scale, spread_evenly
from bayes_irl.transfer.discounted import (
    DiscountedMDP,
    Moves,
    Visits,
    checked_discounts,
    discounted,
)
from bayes_irl.transfer.feasible import NAMES, ChoiceFunction, Cone, FeasibleSet
from bayes_irl.transfer.learned import Learned, Logged, Setting
from bayes_irl.transfer.posterior import LoggedExpert, variation_scale
from bayes_irl.uncertainty.options import Options

_STRATEGIES = ("uniform", "travel", "posterior")
_LEAST_GROWTH = 0.05
_MOST_SAMPLES = 10**15  # counts stay exact as floats
_MOST_PER_CALL = 1_000_000
_UNASSURED = (
    "Assumption 4.1 fails, or cannot be tested on a source function. Pruning relied on it, so "
    'epsilon has no guarantee. Drop prune="always".'
)


def learn(
    source: MDP | Callable[[int, int, int, np.random.Generator], Any],
    expert: Any,
    target: MDP,
    *,
    discount: float,
    target_discount: float | None = None,
    strategy: str = "travel",
    irl: str | ChoiceFunction = "max-gap",
    prune: bool | str = True,
    epsilon: float | None = None,
    budget: int | None = None,
    delta: float = 0.1,
    seed: int = 0,
    state_only: bool = True,
    batch: int | None = None,
    callback: Callable[[Learned], Any] | None = None,
) -> Learned:
    """Sample `source`, and choose a reward in [0, 1] that explains `expert`, for use in `target`.

    Args:
        source: An MDP, or a function (state, action, size, rng) that returns `size` next states.
        expert: (S, A) probabilities, (S,) actions, or a function from a state to its one action.
        target: The known MDP in which the reward will be used.
        discount: The expert's discount.
        target_discount: The discount in the target. By default, the expert's.
        strategy: "uniform", "travel" or "posterior".
        irl: How one feasible reward is picked: see `FeasibleSet.choose`.
        prune: Whether "travel" may ignore policies that look bad in the target. It does so only
            where Assumption 4.1 is shown to hold, or with "always", as the paper does.
        epsilon: Stop when the bound on the target's Q error reaches this.
        budget: Stop at this many samples. Give this, `epsilon` or both.
        delta: The probability with which the bound may be wrong.
        seed: The same seed gives the same result.
        state_only: Whether the reward ignores the action.
        batch: The samples in a round. By default, up to as many as in all rounds before it.
        callback: A function that gets the result so far after each round.
    """
    if isinstance(source, Log) or isinstance(expert, Log):
        raise InputError("learn samples a simulator. For a log, call from_log(expert, target).")
    discount, target_discount = checked_discounts(discount, target_discount)
    options = Options(discount=discount, delta=delta, seed=seed)
    model = discounted(target, target_discount, "target").endless("target")
    if callable(source):
        known, sample = None, _checked_source(source)
    else:
        known = _known_source(source, discount, model)
        sample = partial(_sampled, known)
    goal, budget = _checked_limits(epsilon, budget, math.prod(model.shape))
    batch = None if batch is None else whole_number(batch, "batch")
    rng = np.random.default_rng(options.seed)
    actions = [expert(state) for state in range(model.shape[0])] if callable(expert) else expert
    setting = Setting(
        expert=model.checked_policy(actions, "expert"),
        discount=discount,
        target=model,
        strategy=choice(strategy, "strategy", _STRATEGIES),
        irl=irl if callable(irl) else choice(irl, "irl", NAMES),
        state_only=flag(state_only, "state_only"),
        delta=options.delta,
    )
    if strategy != "uniform":
        require("cvxpy", "transfer")
    if not (callback is None or callable(callback)):
        raise InputError("callback must be a function, which gets the result after each round.")
    always = prune == "always"
    prune = (always or flag(prune, "prune")) and strategy == "travel"
    assumption_holds = cache(lambda: known is not None and _transferable(known, setting))

    model.check_room(model.shape[0])
    moves = sample(np.ones(model.shape, int), rng)
    now, rounds = Learned(setting, moves, _next_seed(rng)), []
    pruning = None
    while True:
        if callback is not None:
            callback(now)
        if now.epsilon <= goal or now.samples >= budget:
            break
        rounds.append((now.samples, now.epsilon, pruning is not None))
        pruning = _pruning(now, model) if prune else None
        if pruning is not None and not (always or assumption_holds()):
            pruning, prune = None, False
        size = min(batch or _batch(now, goal), budget - now.samples)
        moves = moves + sample(_allocation(setting, moves, size, pruning), rng)
        now = Learned(setting, moves, _next_seed(rng), pruning, tuple(rounds))
    _warn_if_degenerate(now, "Take more samples")
    if now.samples >= _MOST_SAMPLES:
        doubt = f"Sampling stopped at {_MOST_SAMPLES:.0e} samples, with epsilon {now.epsilon:.3g}."
        warnings.warn(doubt, stacklevel=2)
    if now.history["pruned"].any() and not assumption_holds():
        warnings.warn(_UNASSURED, stacklevel=2)
    return now


def _warn_if_degenerate(found: Learned, mend: str) -> None:
    if found.degenerate:
        warnings.warn(
            "The reward is degenerate: every policy is optimal for it in the estimated source. "
            f"{mend}, or pass state_only=False if rewards may depend on the action.",
            stacklevel=3,
        )


def _known_source(source: MDP, discount: float, target: DiscountedMDP) -> DiscountedMDP:
    model = discounted(source, discount, "source").endless("source")
    if model.shape != target.shape:
        raise InputError(
            f"source has (states, actions) = {model.shape}, and target has {target.shape}. "
            "Number the same states and actions in both."
        )
    return model


def _checked_limits(epsilon: float | None, budget: int | None, pairs: int) -> tuple[float, int]:
    if epsilon is None and budget is None:
        raise InputError("Say when to stop: give epsilon=, budget= or both.")
    if budget is not None and whole_number(budget, "budget", most=_MOST_SAMPLES) < pairs:
        raise InputError(f"budget must be at least {pairs}, to sample each pair once.")
    goal = 0.0 if epsilon is None else number(epsilon, "epsilon", strict=True)
    return goal, _MOST_SAMPLES if budget is None else int(budget)


def _next_seed(rng: np.random.Generator) -> int:
    """A round's own seed, so that looking at its reward or posterior changes no later sample."""
    return int(rng.integers(2**32))


def _batch(now: Learned, goal: float) -> int:
    """Half of what ε ∝ 1 / √samples says is missing, and at most the samples so far."""
    growth = 1.0 if now.epsilon > 2 * goal else min(((now.epsilon / goal) ** 2 - 1) / 2, 1)
    return max(now.counts.size, int(now.samples * max(growth, _LEAST_GROWTH)))


def _pruning(now: Learned, target: DiscountedMDP) -> Pruning | None:
    """TRAVEL's limit on a policy's loss under the current reward, if some policy breaks it."""
    allowance = 4 * now.epsilon
    if allowance >= 1 / (1 - target.discount):
        return None
    gaps = target.solve(now.reward).gaps.clip(0)
    return Pruning(gaps, allowance) if target.solve(gaps).values.max() > allowance else None


def _allocation(setting: Setting, moves: Moves, batch: int, pruning: Pruning | None) -> Visits:
    counts = moves.sum(axis=2)
    if setting.strategy == "uniform":
        return spread_evenly(counts, batch)
    if setting.strategy == "travel":
        scale = error_scale(counts, setting.discount, setting.delta)
    else:
        scale = variation_scale(moves)
    return allocate(setting.target, counts, scale, batch, pruning)


def _transferable(source: DiscountedMDP, setting: Setting) -> bool:
    """Assumption 4.1: some one policy is optimal in the target for every feasible reward.

    For rewards of the pair, that can only be the expert's. For rewards of the state, it is the
    target's optimal policy for any reward in the interior of the set.
    """
    target = setting.target
    here = FeasibleSet(source.mdp, setting.expert, discount=source.discount)
    if here.within(FeasibleSet(target.mdp, setting.expert, discount=target.discount)):
        return True
    if not setting.state_only or callable(setting.irl):
        return False
    cone = Cone(source, setting.expert, state_only=True)
    policy = target.greedy(cone.reward(cone.interior()))
    return here.within(FeasibleSet(target.mdp, policy, discount=target.discount), state_only=True)


def _sampled(source: DiscountedMDP, counts: Visits, rng: np.random.Generator) -> Moves:
    return rng.multinomial(counts, source.transitions)


def _checked_source(function: Callable[..., Any]) -> Callable[[Visits, Any], Moves]:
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


def from_log(
    expert: Log,
    target: MDP,
    *,
    discount: float,
    target_discount: float | None = None,
    behavior: Log | None = None,
    irl: str | ChoiceFunction = "max-gap",
    state_only: bool = True,
    slip_ratio: float = 0.5,
    delta: float = 0.1,
    seed: int = 0,
) -> Learned:
    """Choose a reward in [0, 1] that explains a logged expert, for use in `target`.

    Both ε allow for the pairs that the logs do not cover, and for doubt about what the expert does.

    Args:
        expert: The expert's decisions in the source, from `read_log`.
        target: The known MDP in which the reward will be used. Labels that are its numbers are
            matched by number, and others by the order declared in `read_log`.
        discount: The expert's discount.
        target_discount: The discount in the target. By default, the expert's.
        behavior: A second log from the source, of any policy. It informs the transitions alone.
        irl: How one feasible reward is picked: see `FeasibleSet.choose`.
        state_only: Whether the reward ignores the action.
        slip_ratio: An action counts as optimal if the expert plays it at least this many times
            as often as its favourite in that state.
        delta: The probability with which each ε may be wrong.
        seed: The same seed gives the same result.
    """
    discount, target_discount = checked_discounts(discount, target_discount)
    options = Options(discount=discount, delta=delta, seed=seed)
    model = discounted(target, target_discount, "target").endless("target")
    model.check_room(target.n_states)
    _check_plain(expert)
    _check_plain(behavior)
    evidence = gather(expert, behavior)
    log, counts = evidence.expert, evidence.counts()
    states, state = _matched(log, "states", target.n_states)
    actions, action = _matched(log, "actions", target.n_actions)
    endings = evidence.space.endings
    if (endings == UNKNOWN).any() or evidence.space.goes_on[endings].any():
        raise InputError(
            f"{log.source} has episodes that end in no state of their own. Transfer treats an "
            "ending as a state that is never left, so name it in a next_state= column."
        )
    moves, decisions = np.zeros((*model.shape, len(states)), int), np.zeros(model.shape, int)
    moves[state[counts.state], action[counts.action], state[counts.next_state]] = counts.count
    decisions[np.ix_(state, action)] = counts.decisions
    logged = LoggedExpert(decisions, number(slip_ratio, "slip_ratio", most=1, strict=True))
    setting = Setting(
        expert=logged.policy,
        discount=discount,
        target=model,
        strategy="posterior",
        irl=irl if callable(irl) else choice(irl, "irl", NAMES),
        state_only=flag(state_only, "state_only"),
        delta=options.delta,
        logged=Logged(states, actions, logged, ~np.isin(range(len(states)), state[endings])),
    )
    found = Learned(setting, moves, options.seed)
    _warn_if_degenerate(found, "Add a behavior= log that tries the other actions")
    return found


def _check_plain(log: Any) -> None:
    """Refuse what a table of counts over the target's states and actions has no place for."""
    if not isinstance(log, Log):
        return
    if log.weight is not None:
        raise InputError(
            f"{log.source} has weights, but epsilon comes from counting transitions. Leave "
            "weight= out."
        )
    if log.covariates:
        raise InputError(
            f"{log.source} has covariates, and the target has only states. Leave covariates= out, "
            "or make them state columns of both."
        )
    if log.offered is not None and not log.offered.all():
        raise InputError(
            f"{log.source} lacks some alternatives at some decisions, but transfer takes every "
            "action to be open in every state. Keep only the decisions that offer them all."
        )


def _matched(log: Log, kind: str, size: int) -> tuple[pd.Index, Int[np.ndarray, " label"]]:
    """Labels for the target's states or actions, and where each of the log's is among them."""
    own: Any = getattr(log, kind)
    numbers = pd.RangeIndex(size, name=own.names[0])
    found = positions(own, numbers) if own.nlevels == 1 else np.full(1, UNKNOWN)
    if len(set(found) - {UNKNOWN}) == len(found):
        return numbers, found
    if getattr(log, f"declared_{kind}") and len(own) == size:
        return own, np.arange(size)
    raise InputError(
        f"{log.source} has {len(own):,} {kind}, such as {own.tolist()[-1]!r}, and the target's are "
        f"numbered 0 to {size - 1}. List all {size:,} labels in the target's order, with "
        f"read_log({kind}=[...])."
    )
