"""A series of like solves, planned in one draw by one loop, so that it compiles once."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
from bayes_irl.planning.values import by_sweeps, sweeps_first

TOLERANCE = 1e-5
"""Of the largest possible value; far below a posterior's spread."""

MEAN_TOLERANCE = TOLERANCE / 100
"""For the solves that are made once, on a mean model."""

LIGHT = 2000
"""Rewards times pairs, up to which a screen's draws compile for longer than they run."""

_FLOAT32_PRODUCTS = 20_000_000  # in an induction; below it, float32 saves little
_NEGLIGIBLE = 1e-4  # of a shortfall
_SIZES = 1e-20, 1e20  # well inside float32's range

Solve = tuple[Task, Strategy]
Series = list[Solve]
"""Solves whose arrays have the same shapes."""

SeriesValues = Float[Any, "solve state reward"]


def joined(every: list[Series]) -> list[Series]:
    """One series in place of several, where a solver takes longer to compile than to run."""
    task = every[0][0][0]
    small = task.pair.size <= LIGHT and not sweeps_first(task)
    if task.horizon is not None or task.noise.smooth or not small:
        return every
    return [[(task, host.in_full(task, strategy)) for series in every for task, strategy in series]]


class Method(NamedTuple):
    """The choices that are made before a draw is compiled."""

    single: bool  # whether a horizon is planned in float32
    sweeps_alone: bool  # whether value iteration goes without its fallback, and may give NaN


def guesses_for(series: Series, mean: Kernel) -> tuple[SeriesValues | None, bool]:
    """The first solve's values on the `mean` model, and how far the others' lie above them.

    Beside them is whether value iteration alone found the first.
    """
    (task, strategy), *others = series
    if task.horizon is not None:
        return None, False
    first, swept = None, False
    if sweeps_first(task) and mean.layers is None:
        first, swept = host.sweep(task, mean, strategy, None, MEAN_TOLERANCE)
    if first is None or not swept:
        first = host.plan(task, mean, strategy, guess=first, tolerance=MEAN_TOLERANCE)
    later = [host.plan(own, mean, by, guess=first, tolerance=TOLERANCE) for own, by in others]
    return np.concatenate([first, *(values - first for values in later)]), swept


def plan_series(
    series: Series, kernel: Kernel, guesses: SeriesValues | None, count: Any, method: Method
) -> SeriesValues:
    """The values of the first `count` solves, and zeros for the rest."""

    def picker(*own: Any) -> Callable[[Array], Any]:
        if all(array is own[0] for array in own):
            return lambda _: own[0]
        return jnp.stack(own).__getitem__

    pickers = jax.tree.map(picker, *series)

    def solve(at: Array, found: SeriesValues) -> SeriesValues:
        task, strategy = jax.tree.map(lambda pick: pick(at), pickers)
        guess: Any = None if guesses is None else found[:1] + guesses[at][None]
        if method.sweeps_alone:
            values, done = by_sweeps((task, kernel, strategy), TOLERANCE, guess)
            values = jnp.where(done, values, jnp.nan)
        else:
            values = plan(
                task, kernel, strategy, guess=guess, tolerance=TOLERANCE, single=method.single
            )
        return jax.lax.dynamic_update_index_in_dim(found, values[0], at, 0)

    nothing = jnp.zeros((len(series), *series[0][0].pair.shape[2:]))
    return jax.lax.fori_loop(0, count, solve, nothing)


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
