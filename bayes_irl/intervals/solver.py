"""Values in one draw after another, each solve starting from the mean model's answer."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float

from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.planner import Strategy, plan
from bayes_irl.dp.task import Task

TOLERANCE = 1e-5
"""Of the largest possible value; far below a posterior's spread."""

Values = Float[Array, "1 state reward"]


class Solver(NamedTuple):
    """The first values computed under a name are the guess for every later solve of that name.

    So one pass must be made before the draws are shared out, or their order would matter.
    """

    guesses: dict[str, Values]

    def __call__(
        self, name: str, task: Task, kernel: Kernel, strategy: Strategy, like: Values | None = None
    ) -> Values:
        """`like` is a better guess, from the same draw."""
        if task.horizon is not None:
            return plan(task, kernel, strategy)
        if like is None and name not in self.guesses:
            self.guesses[name] = plan(task, kernel, strategy, tolerance=TOLERANCE / 100)
        guess = self.guesses[name] if like is None else like
        return plan(task, kernel, strategy, guess=guess, tolerance=TOLERANCE)
