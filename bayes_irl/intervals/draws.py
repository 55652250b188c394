"""Returns in every posterior draw, in batches that any executor can run."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from jaxtyping import Bool, Float
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from bayes_irl.intervals.guard import Guard
from bayes_irl.intervals.valuer import Valuer
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, Strategy
from bayes_irl.posterior.likelihood import Likelihood
from bayes_irl.posterior.model import Draw

_BATCHES = 40
_MOST_THREADS = 8
_DEAR, _DEAREST = 500_000, 10_000_000

Drawn = dict[str, Float[np.ndarray, "draw *shape"]]


def threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


def guard_stride(draws: int, delta: float, products: int = 0) -> int:
    """The guard costs three plain draws, so it takes every fifth; every tenth if they are dear.

    `products` is the number of multiplications in one backup. Five guard draws are kept in each
    tail, or on the largest problems three, as in the calibration study.
    """
    wanted = draws // (5 if products < _DEAR else 10)
    in_tail = 5 if products < _DEAREST else 3
    return max(1, draws // max(math.ceil(in_tail / delta), wanted))


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs. It holds NumPy arrays alone, which keep float64 when pickled.

    `uncovered` is None where the best and worst cases are the draw itself.
    """

    guard: Guard
    uncovered: Bool[np.ndarray, "#stage state action"] | None
    likelihood: Likelihood | None
    seed: int
    stride: int
    guesses: dict[str, np.ndarray] = field(default_factory=dict)

    def returns(self, world: Draw, value: Valuer) -> dict[str, Float[np.ndarray, " reward"]]:
        """J^expert, and J* with the drawn, the worst and the best uncovered dynamics."""
        task, place = self.guard.problem.task, (world.kernel, world.start)
        optimum = partial(value, task=self.guard.optimum, kernel=world.kernel, start=world.start)
        optimal = lowest = highest = optimum("optimum", strategy=OPTIMAL)
        if self.uncovered is not None:
            lowest = optimum("lowest", strategy=OPTIMAL.sending(self.uncovered, WORST))
            hopeful = OPTIMAL.sending(self.uncovered, BEST)
            highest = optimum("highest", strategy=hopeful, like="optimum")
        return {
            "expert": value("expert", task, *place, Strategy(policy=world.policy)),
            "optimal": optimal,
            "lowest": np.minimum(lowest, optimal),
            "highest": np.maximum(highest, optimal),
        }

    def evaluate(self, world: Draw, index: int) -> dict[str, np.ndarray]:
        value = Valuer(self.guesses)
        found = self.returns(world, value)
        if index % self.stride == 0:
            highest = value.found.get("highest", value.found["optimum"])
            found |= self.guard.draw(world, highest[0], value, self.seed, index)
        if self.likelihood is not None:
            found["log_likelihood"] = self.likelihood.of(world)
        return found


def _joined(parts: list[dict[str, np.ndarray]], join: Callable) -> Drawn:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: join([part[name] for part in parts if name in part]) for name in names}


def run_batch(job: Job, indices: range) -> Drawn:
    fitted = job.guard.fitted
    return _joined([job.evaluate(fitted.draw(job.seed, i), i) for i in indices], np.stack)


def _finished(job: Job, batches: list[range], executor: Executor | None) -> Iterator[tuple]:
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # the draws already fill the cores
        pool = executor or stack.enter_context(ThreadPoolExecutor(threads()))
        futures = {pool.submit(run_batch, job, batch): batch for batch in batches}
        for future in futures:
            stack.callback(future.cancel)  # on an interrupt, before the pool waits for them
        for future in as_completed(futures):
            yield futures[future], future.result()


def run_draws(job: Job, draws: int, executor: Executor | None, progress: bool | None) -> Drawn:
    """Each quantity in each draw; the guard's in every `stride`-th."""
    job.evaluate(job.guard.fitted.mean, 0)  # compiles once, and gives the valuer its guesses
    size = math.ceil(draws / _BATCHES)
    batches = [range(first, min(first + size, draws)) for first in range(0, draws, size)]
    done = {}
    hidden = None if progress is None else not progress
    with tqdm(total=draws, unit="draw", disable=hidden, delay=0 if progress else 2) as bar:
        for batch, drawn in _finished(job, batches, executor):
            done[batch] = drawn
            bar.update(len(batch))
    return _joined([done[batch] for batch in batches], np.concatenate)
