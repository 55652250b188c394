"""A series of like strategies, planned in one draw by one loop, so that it compiles once."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl.dynamics.joint import Draw
from bayes_irl.planning import host
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.planner import Strategy, plan
from bayes_irl.planning.task import Task

TOLERANCE = 1e-5
"""Of the largest possible value; far below a posterior's spread."""

MEAN_TOLERANCE = TOLERANCE / 100
"""For the solves that are made once, on a mean model."""

_FLOAT32_PRODUCTS = 20_000_000  # in an induction; below it, float32 saves little
_NEGLIGIBLE = 1e-4  # of a shortfall
_SIZES = 1e-20, 1e20  # well inside float32's range

Series = list[Strategy]
"""Strategies that differ only in `share`, `share_to` and `free_to`."""

SeriesValues = Float[Any, "strategy state reward"]


def guesses_for(task: Task, mean: Kernel, series: Series) -> SeriesValues | None:
    """The first strategy's values on the `mean` model, and how far the others' lie above them."""
    if task.horizon is not None:
        return None
    first = host.plan(task, mean, series[0], tolerance=MEAN_TOLERANCE)
    others = [host.plan(task, mean, own, guess=first, tolerance=TOLERANCE) for own in series[1:]]
    return np.concatenate([first, *(values - first for values in others)])


def plan_series(
    task: Task,
    kernel: Kernel,
    series: Series,
    guesses: SeriesValues | None,
    count: Any,
    single: bool,
) -> SeriesValues:
    """The values of the first `count` strategies, and zeros for the rest."""
    varied = [(own.share, own.share_to, own.free_to) for own in series]
    stacked = jax.tree.map(lambda *own: jnp.stack(own), *varied)

    def solve(at: Array, found: SeriesValues) -> SeriesValues:
        share, share_to, free_to = jax.tree.map(lambda own: own[at], stacked)
        strategy = replace(series[0], share=share, share_to=share_to, free_to=free_to)
        guess = None if guesses is None else found[:1] + guesses[at][None]
        values = plan(task, kernel, strategy, guess=guess, tolerance=TOLERANCE, single=single)
        return jax.lax.dynamic_update_index_in_dim(found, values[0], at, 0)

    return jax.lax.fori_loop(0, count, solve, jnp.zeros((len(series), *task.pair.shape[2:])))


def error_share(task: Task, single: bool) -> float:
    """About the most that a solve errs by, in units of the reward's size."""
    if task.horizon is None:
        return 2 * TOLERANCE / (1 - task.discount)
    return 2.0**-24 * task.horizon**2 if single else 1e-12 * task.horizon


def float32_serves(task: Task, mean: Draw) -> bool:
    """Whether it saves much time, and blurs no shortfall on the `mean` model."""
    size = np.append(task.size, task.noise.temperature or task.size)
    products = mean.kernel.slots * len(task.size) * (task.horizon or 0)
    in_range = (size == size.clip(*_SIZES)).all()
    if products < _FLOAT32_PRODUCTS or mean.kernel.layers is not None or not in_range:
        return False
    optimal = mean.start @ host.plan(task, mean.kernel)[0]
    shortfall = optimal - host.policy_return(task, mean.kernel, mean.policy, mean.start)
    return bool((error_share(task, single=True) * task.size <= _NEGLIGIBLE * shortfall).all())
