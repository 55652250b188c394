"""Returns in every posterior draw, in batches that any executor can run.

A draw is pure JAX. Within a batch nothing is read back from the device until the batch is done.
"""

import math
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from threadpoolctl import threadpool_limits

from bayes_irl._util.compiled import compiled
from bayes_irl._util.progress import progress_bar
from bayes_irl._util.threads import threads
from bayes_irl.dynamics.joint import Draw, Joint
from bayes_irl.dynamics.likelihood import EpisodeLikelihood
from bayes_irl.planning.host import converged
from bayes_irl.planning.planner import BEST, OPTIMAL, WORST, policy_return
from bayes_irl.planning.task import Task
from bayes_irl.screening.guard import Guard, Races, run_races
from bayes_irl.screening.solver import TOLERANCE, Solver, Values, error_share
from bayes_irl.uncertainty.draws import Stream, random_key

_BATCHES, _LEAST_BATCH = 40, 5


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
    log_likelihood: Float[np.ndarray, "draw episode"] | None


class Job(NamedTuple):
    """What a draw is computed from, as a pytree.

    `uncovered` is None where the best and worst cases are the draw itself.
    """

    posterior: Joint
    guard: Guard
    uncovered: Float[np.ndarray, "#stage state action"] | None
    solve: Solver


@compiled
def _optimal_returns(
    task: Task, start: Array, values: tuple[Values, ...], *, single: bool
) -> tuple[Array, ...]:
    """A case that lies on the wrong side of the draw, by no more than the solver errs, is a tie."""
    optimal, lowest, highest = (start @ own[0] for own in values)
    error = error_share(task, single) * task.size
    return (
        optimal,
        jnp.where((optimal < lowest) & (lowest <= optimal + error), optimal, lowest),
        jnp.where((optimal - error <= highest) & (highest < optimal), optimal, highest),
    )


def evaluate(job: Job, draw: Draw, key: Any = None) -> tuple[Returns, Races | None]:
    """One draw's returns, and with a key for the guard, its races."""
    task, optimum, solve = job.guard.task, job.guard.optimum, job.solve
    expert = policy_return(
        task, draw.kernel, draw.policy, draw.start, tolerance=TOLERANCE / 10, single=solve.single
    )
    draw = draw._replace(kernel=solve.rounded(draw.kernel))
    optimal = lowest = highest = solve("optimum", optimum, draw.kernel, OPTIMAL)
    if job.uncovered is not None:
        lowest, highest = (
            solve(name, optimum, draw.kernel, OPTIMAL.sending(job.uncovered, to), like=optimal)
            for name, to in (("lowest", WORST), ("highest", BEST))
        )
    returns = Returns(
        expert,
        *_optimal_returns(task, draw.start, (optimal, lowest, highest), single=solve.single),
    )
    return returns, None if key is None else run_races(job.guard, draw, highest, solve, key)


def run_batch(
    job: Job, likelihood: EpisodeLikelihood | None, seed: int, stride: int, indices: range
) -> list[tuple[Returns, Races | None, np.ndarray | None]]:
    def one(index: int) -> tuple:
        draw = job.posterior.sample(random_key(seed, Stream.MODEL, index), index)
        key = None if index % stride else random_key(seed, Stream.GUARD, index)
        return *evaluate(job, draw, key), likelihood and (draw.probabilities, draw.policy)

    with jax.enable_x64(True):
        job = jax.device_put(job)
        job = job._replace(guard=job.guard._replace(optimum=job.solve.rounded(job.guard.optimum)))
        found = jax.device_get([one(index) for index in indices])
    return [
        (returns, races, likelihood.of(*own) if likelihood else None)
        for returns, races, own in found
    ]


def _finished(work: tuple, batches: list[range], executor: Executor | None) -> Iterator[tuple]:
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # the draws already fill the cores
        pool = executor or stack.enter_context(ThreadPoolExecutor(threads()))
        futures = {pool.submit(partial(run_batch, *work), batch): batch for batch in batches}
        for future in futures:
            stack.callback(future.cancel)  # on an interrupt, before the pool waits for them
        for future in as_completed(futures):
            yield futures[future], future.result()


def _stacked(parts: tuple) -> Any:
    present = [part for part in parts if part is not None]
    return jax.tree.map(lambda *own: converged(np.stack(own)), *present) if present else None


def run_draws(
    job: Job,
    mean: Draw,
    likelihood: EpisodeLikelihood | None,
    *,
    draws: int,
    stride: int,
    seed: int,
    executor: Executor | None = None,
    progress: bool | None = False,
) -> Drawn:
    """Every `stride`-th draw is guarded. A pass on the `mean` model gives the solver guesses."""
    with jax.enable_x64(True):
        job = jax.device_put(job)
        if job.guard.task.horizon is None:
            evaluate(job, mean, random_key(seed, Stream.GUARD))
    if executor is not None:  # NumPy arrays keep float64 when they are pickled
        job = jax.device_get(job)
    size = max(math.ceil(draws / _BATCHES), _LEAST_BATCH)
    batches = [range(first, min(first + size, draws)) for first in range(0, draws, size)]
    done = {}
    with progress_bar(progress, "draw", total=draws) as bar:
        for batch, found in _finished((job, likelihood, seed, stride), batches, executor):
            done[batch] = found
            bar.update(len(batch))
    return Drawn(*map(_stacked, zip(*(row for b in batches for row in done[b]), strict=True)))
