"""Returns in every posterior draw. One compiled program samples a draw, and plans in it."""

from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl.dynamics.joint import Draw, Fitted, Joint
from bayes_irl.planning.host import converged
from bayes_irl.planning.planner import policy_return
from bayes_irl.planning.task import Task
from bayes_irl.planning.values import sweeps_first
from bayes_irl.screening.guard import (
    Guard,
    Races,
    draw_shares,
    line_up,
    mean_shares,
    run_races,
)
from bayes_irl.screening.solver import (
    LIGHT,
    TOLERANCE,
    Method,
    SeriesValues,
    error_share,
    float32_serves,
    guesses_for,
    plan_series,
)
from bayes_irl.uncertainty.draws import (
    SeedKey,
    Stream,
    device_width,
    draw_key,
    map_draws,
    seed_key,
)


class Returns(NamedTuple):
    """J^expert, and J* with the drawn, the worst and the best dynamics of the uncovered pairs."""

    expert: Float[Any, "*draw reward"]
    optimal: Float[Any, "*draw reward"]
    lowest: Float[Any, "*draw reward"]
    highest: Float[Any, "*draw reward"]


class Drawn(NamedTuple):
    """Over the draws; for `races`, over the guarded ones."""

    returns: Returns
    races: Races


class Job(NamedTuple):
    """What a draw is computed from, as a pytree.

    `uncovered` is None where the best and worst cases are the draw itself.
    """

    posterior: Joint
    guard: Guard
    uncovered: Float[np.ndarray, "#stage state action"] | None


class _Shared(NamedTuple):
    job: Job
    guesses: tuple[SeriesValues | None, ...]
    seed: SeedKey
    stride: Any


def _optimal_returns(task: Task, cases: Float[Array, "case reward"], single: bool) -> tuple:
    """A case that lies on the wrong side of the draw, by no more than the solver errs, is a tie."""
    optimal, lowest, highest = cases if len(cases) == 3 else [cases[0]] * 3
    error = error_share(task, single) * task.size
    return (
        optimal,
        jnp.where((optimal < lowest) & (lowest <= optimal + error), optimal, lowest),
        jnp.where((optimal - error <= highest) & (highest < optimal), optimal, highest),
    )


def _draw(shared: _Shared, index: Array, *, method: Method) -> Drawn:
    """The races mean nothing unless the draw is guarded: their solves are then left out."""
    (posterior, guard, uncovered), guesses, seed, stride = shared
    streams = np.array([Stream.MODEL, Stream.GUARD])
    model_key, guard_key = jax.vmap(draw_key, (None, 0, None))(seed, streams, index)
    draw = posterior.sample(model_key, index)
    guarded, cases = index % stride == 0, 1 if uncovered is None else 3
    shares, policy = jax.lax.cond(
        guarded,
        lambda: draw_shares(guard, draw.policy, guard_key),
        lambda: (mean_shares(guard), draw.policy),
    )
    planned: list[SeriesValues] = []
    for series, own in zip(line_up(guard, uncovered, shares, policy), guesses, strict=True):
        count = jnp.where(guarded, len(series), 0 if planned else cases)
        planned.append(plan_series(series, draw.kernel, own, count, method))
    values, single = jnp.concatenate(planned), method.single
    expert = policy_return(
        guard.task, draw.kernel, draw.policy, draw.start, tolerance=TOLERANCE / 10, single=single
    )
    optimal = _optimal_returns(guard.task, draw.start @ values[:cases], single)
    return Drawn(Returns(expert, *optimal), run_races(guard, values, draw.start, shares))


def _width(task: Task, mean: Draw) -> int:
    if sweeps_first(task):  # under vmap, every solve would run its fallback too
        return 1
    actions, states, rewards = task.pair.shape[1:]
    matrices = 0 if task.horizon else 4 * states**2
    numbers = 8 * mean.kernel.slots + 6 * mean.policy.size + matrices
    return device_width(8 * (numbers + rewards * states * (12 + 4 * actions)))


def run_draws(
    job: Job,
    fitted: Fitted,
    *,
    draws: int,
    stride: int,
    seed: int,
    executor: Executor | None = None,
    progress: bool | None = False,
) -> Drawn:
    """Every `stride`-th draw is guarded. Each solve starts from its answer on the mean model."""
    guard, mean = job.guard, fitted.mean
    policy = mean.policy if guard.expert is None else guard.expert.mean
    every = line_up(guard, job.uncovered, mean_shares(guard), policy)
    guesses, swept = zip(*(guesses_for(series, mean.kernel) for series in every), strict=True)
    run = partial(
        map_draws,
        _draw,
        _Shared(job, guesses, seed_key(seed), np.int64(stride)),
        range(draws),
        executor=executor,
        progress=progress,
        width=_width(guard.task, mean),
        effort="usual" if mean.kernel.dense and guard.task.pair.size <= LIGHT else "most",
    )
    method = Method(single=float32_serves(guard.optimum, mean), sweeps_alone=all(swept))
    drawn = run(method=method)
    if method.sweeps_alone and any(np.isnan(own).any() for own in jax.tree.leaves(drawn)):
        drawn = run(method=method._replace(sweeps_alone=False))
    return Drawn(
        jax.tree.map(converged, drawn.returns),
        jax.tree.map(lambda own: converged(own[::stride].copy()), drawn.races),
    )
