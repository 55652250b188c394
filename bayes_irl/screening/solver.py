"""Values in one draw after another, each solve starting from the mean model's answer."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl._util.compiled import compiled
from bayes_irl.dynamics.joint import Draw
from bayes_irl.planning import host
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.planner import Strategy, plan
from bayes_irl.planning.sweeps import in_float32
from bayes_irl.planning.task import Task

TOLERANCE = 1e-5
"""Of the largest possible value; far below a posterior's spread."""

_DEAR = 20_000_000  # products in an induction; below it, float32 does not repay its compiling
_NEGLIGIBLE = 1e-4  # of a shortfall
_SIZES = 1e-20, 1e20  # well inside float32's range

Values = Float[Array, "1 state reward"]

_in_float32 = compiled(in_float32)


@compiled
def _moved(values: Values, times: float, other: Values) -> Values:
    return values + times * other


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solver:
    """The first values computed under a name are the guess for every later solve of that name.

    So one pass must be made before the draws are shared out, or their order would matter.
    With `single`, a horizon is planned in float32.
    """

    guesses: dict[str, Values] = field(default_factory=dict)
    single: bool = field(default=False, metadata={"static": True})

    def rounded(self, arrays: Any) -> Any:
        """In the solver's precision, so that several solves need not each convert them."""
        return _in_float32(arrays) if self.single else arrays

    def __call__(
        self, name: str, task: Task, kernel: Kernel, strategy: Strategy, like: Values | None = None
    ) -> Values:
        """`like` is from a similar solve in the same draw, and then only the gap is guessed."""
        if task.horizon is not None:
            return plan(task, kernel, strategy, single=self.single)
        if name not in self.guesses:
            values = plan(task, kernel, strategy, guess=like, tolerance=TOLERANCE / 100)
            self.guesses[name] = values if like is None else _moved(values, -1.0, like)
            return values
        guess = self.guesses[name] if like is None else _moved(self.guesses[name], 1.0, like)
        return plan(task, kernel, strategy, guess=guess, tolerance=TOLERANCE)


def error_share(task: Task, single: bool) -> float:
    """About the most that a solve errs by, in units of the reward's size."""
    if task.horizon is None:
        return 2 * TOLERANCE / (1 - task.discount)
    return 2.0**-24 * task.horizon**2 if single else 1e-12 * task.horizon


def solver_for(task: Task, mean: Draw) -> Solver:
    """It uses float32 if that saves much time, and blurs no shortfall on the `mean` model."""
    size = np.append(task.size, task.noise.temperature or task.size)
    dear = mean.kernel.slots * len(task.size) * (task.horizon or 0) >= _DEAR
    if not dear or mean.kernel.layers is not None or (size != size.clip(*_SIZES)).any():
        return Solver()
    optimal = mean.start @ host.plan(task, mean.kernel)[0]
    shortfall = optimal - host.policy_return(task, mean.kernel, mean.policy, mean.start)
    error = error_share(task, single=True) * task.size
    return Solver(single=bool((error <= _NEGLIGIBLE * shortfall).all()))
