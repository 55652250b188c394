"""`planner` for callers on the host: NumPy in, NumPy out, and float64 between."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import jax
import numpy as np

from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl.planning import planner
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.planner import BEST, EXACT, OPTIMAL, WORST, Lookahead, Strategy
from bayes_irl.planning.task import Task
from bayes_irl.planning.values import by_newton, by_sweeps, sweeps_first

__all__ = [
    "BEST",
    "EXACT",
    "OPTIMAL",
    "WORST",
    "Lookahead",
    "Strategy",
    "converged",
    "in_full",
    "log_policy",
    "look_ahead",
    "occupancy",
    "optimal_policy",
    "plan",
    "policy_return",
    "state_occupancy",
    "sweep",
    "uniform_policy",
]

_FEW_VALUES = 500_000  # so few that keeping every stage costs nothing


def converged(found: Any) -> np.ndarray:
    """A result of the planner as a NumPy array, unless it holds the NaN of a failed solve."""
    found = np.asarray(found)
    if np.isnan(found).any():
        raise InputError(
            "The values did not converge: the dynamics mix too slowly for this discount, or the "
            "rewards overflow. Give a smaller discount or a horizon, or scale the rewards down."
        )
    return found


def _on_host(function: Callable) -> Callable[..., Any]:
    @wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        with our_modes():
            return jax.tree.map(converged, function(*arguments, **options))

    return run


def in_full(task: Task, strategy: Strategy) -> Strategy:
    """The same strategy with every part given, so that many share one compiled solver.

    That costs a little arithmetic. Under noise, policies differ in shape, and are left as they are.
    """
    if task.noise.smooth:
        return strategy
    actions, states, rewards = task.pair.shape[1:]
    neutral = {
        "policy": np.zeros((1, states, actions)),
        "actions": np.full((1, states, rewards), -1, np.int32),
        "free": np.zeros((1, states)),
        "share": np.zeros((1, states, actions)),
        "free_to": BEST,
    }
    missing = {name: part for name, part in neutral.items() if getattr(strategy, name) is None}
    if "policy" in missing and "actions" in missing:
        missing["free"] = np.ones((1, states))
    full = replace(strategy, **missing)
    return replace(full, share=1.0 * full.share)


_by_sweeps, _by_newton = compiled_quickly(by_sweeps), compiled_quickly(by_newton)


def _with_share(task: Task, strategy: Strategy) -> Strategy:
    """An optimum with a share and a sign, so that its kinds are one program."""
    if strategy.policy is not None or strategy.actions is not None:
        return strategy
    full = in_full(task, strategy)
    return replace(strategy, share=full.share, free_to=full.free_to)


def _start(task: Task, guess: Any) -> np.ndarray:
    return np.zeros((1, *task.pair.shape[2:])) if guess is None else guess


def sweep(
    task: Task, kernel: Kernel, strategy: Strategy, guess: Any, tolerance: float
) -> tuple[np.ndarray, bool]:
    """The values from value iteration alone, and whether it converged."""
    problem = task, kernel, _with_share(task, strategy)
    with our_modes():
        values, done = _by_sweeps(problem, tolerance, _start(task, guess))
        return np.asarray(values), bool(done)


@_on_host
def plan(
    task: Task,
    kernel: Kernel,
    strategy: Strategy = OPTIMAL,
    *,
    guess: Any = None,
    tolerance: float = EXACT,
    every_stage: bool = False,
) -> Any:
    """`planner.plan`, in as few programs as will serve: they compile for longer than they run."""
    if kernel.layers is not None:
        return planner.plan(task, kernel, _with_share(task, strategy), every_stage=every_stage)
    if task.horizon is not None:
        kept = every_stage or task.horizon * task.pair[0, 0].size <= _FEW_VALUES
        values = planner.plan(task, kernel, _with_share(task, strategy), every_stage=kept)
        return values if every_stage else np.asarray(values)[:1]
    if sweeps_first(task):
        guess, done = sweep(task, kernel, strategy, guess, tolerance)
        if done:
            return guess
    return _by_newton((task, kernel, in_full(task, strategy)), tolerance, _start(task, guess))


@_on_host
def look_ahead(
    task: Task, kernel: Kernel, values: Any, strategy: Strategy = OPTIMAL, stage: int = 0
) -> Any:
    return planner.look_ahead(task, kernel, values, in_full(task, strategy), stage)


log_policy = _on_host(planner.log_policy)
occupancy = _on_host(planner.occupancy)
state_occupancy = _on_host(planner.state_occupancy)
policy_return = _on_host(planner.policy_return)


def optimal_policy(
    task: Task, kernel: Kernel, strategy: Strategy = OPTIMAL, *, guess: Any = None
) -> Strategy:
    """An optimal policy for each reward: deterministic, or soft under an entropy bonus."""
    values = plan(task, kernel, strategy, guess=guess, every_stage=True)
    found = _on_host(planner.greedy_policy)(task, kernel, values, strategy)
    return Strategy(found.policy, found.actions)  # with signs of the usual type, to compile once


def uniform_policy(task: Task) -> Strategy:
    allowed = task.allowed.swapaxes(1, 2)
    return Strategy(policy=allowed / allowed.sum(axis=2, keepdims=True))
