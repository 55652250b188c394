"""The one planner: NumPy in, NumPy out, JAX in float64 between. `bellman` has its equations."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from bayes_irl._util.aligned import aligned_copy
from bayes_irl.dp import bellman
from bayes_irl.dp.bellman import Play, Values
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.mdp import newton, sweeps

BEST, WORST = 1.0, -1.0
EXACT = 1e-11
"""The default error of an endless problem's values, as a share of the largest possible value."""

_SWEEP_STATES = 200  # above this, sweeps are tried before linear solves
_DENSE_STATES = 1500  # above this, linear solves are sparse
_FEW_VALUES = 500_000  # so few that keeping every stage is cheaper than compiling twice


@dataclass(frozen=True, eq=False)
class Strategy:
    """Whose values to compute. The default is the optimum.

    `policy` or `actions` gives a policy to follow, less a share `free` of each state's decisions,
    which goes to the best or worst action. A `share` of each row goes to the best or worst
    outcome. Rows with no share may move inside a KL ball of the given `radius`.
    """

    policy: Float[np.ndarray, "#stage state action *reward"] | None = None
    actions: Int[np.ndarray, "#stage state reward"] | None = None
    free: Float[np.ndarray, "#stage state"] | None = None
    share: Float[np.ndarray, "#stage state action"] | None = None
    radius: Float[np.ndarray, "#stage state action"] | None = None
    free_to: float = BEST
    share_to: float = BEST
    radius_to: float = BEST

    def sending(self, share: np.ndarray, to: float) -> Self:
        return replace(self, share=share, share_to=to)


OPTIMAL = Strategy()


def _play(task: Task, strategy: Strategy) -> Play:
    def action_major(array: np.ndarray | None) -> Any:
        return None if array is None else aligned_copy(array.swapaxes(1, 2))

    policy = action_major(strategy.policy)
    share = action_major(strategy.share)
    return Play(
        policy=policy[..., None] if policy is not None and policy.ndim == 3 else policy,
        actions=strategy.actions,
        free=strategy.free,
        share=np.zeros((1, *task.group.shape)) if share is None else share,
        radius=action_major(strategy.radius),
        free_sign=strategy.free_to,
        share_sign=strategy.share_to,
        radius_sign=strategy.radius_to,
    )


@partial(jax.jit, static_argnames="every_stage")
def _induct(task: Task, kernel: Kernel, play: Play, every_stage: bool) -> jax.Array:
    def step(later: Values, stage: Any) -> tuple[Values, Values | None]:
        values = bellman.backup(*bellman.at_stage(task, kernel, play, stage), later)
        return values, values if every_stage else None

    last = jnp.zeros(task.pair.shape[2:])
    first, stages = jax.lax.scan(step, last, jnp.arange(task.horizon), reverse=True)
    return first[None] if stages is None else stages


def _solve(task: Task, kernel: Kernel, play: Play, tolerance: float, values: Any) -> Any:
    states = len(values)
    if states > _SWEEP_STATES and not task.undiscounted:
        swept, done = sweeps.solve_by_sweeps(task, kernel, play, tolerance, values)
        if done or play.radius is not None:
            return swept
    solver: Any = newton.solve_dense if states <= _DENSE_STATES else newton.solve_sparse
    tolerance = EXACT if play.radius is None else tolerance
    return solver(task, kernel, newton.in_full(task, play), tolerance, values)


def plan(
    task: Task,
    kernel: Kernel,
    strategy: Strategy = OPTIMAL,
    *,
    guess: Float[np.ndarray, "1 state reward"] | None = None,
    tolerance: float = EXACT,
    every_stage: bool = False,
) -> Float[np.ndarray, "#stage state reward"]:
    """The values at the first stage, and at the later ones if `every_stage` asks for them.

    `guess` and `tolerance` serve problems with no horizon, which have one stage. The tolerance
    is spent only where that saves much time: on many states, and on KL balls.
    """
    play, shape = _play(task, strategy), task.pair.shape[2:]
    with jax.enable_x64(True):
        if task.horizon is None:
            first = np.zeros(shape) if guess is None else guess[0]
            return np.asarray(_solve(task, kernel, play, tolerance, first))[None]
        few = task.horizon * np.prod(shape) <= _FEW_VALUES
        values = np.asarray(_induct(task, kernel, play, bool(every_stage or few)))
        return values if every_stage else values[:1]


@jax.jit
def _look_ahead(task: Task, kernel: Kernel, play: Play, stage: Any, later: Values) -> tuple:
    task, kernel, play = bellman.at_stage(task, kernel, play, stage)
    row = bellman.rows(task, kernel, play, later)
    value = jax.lax.map(lambda action: row(action).value, jnp.arange(len(task.pair)))
    table = bellman.signed(task, bellman.outcome_values(task, later), play.share_sign)
    return value, bellman.state_values(task, play, lambda a: value[a]), table.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Lookahead:
    """One stage's backup, laid open."""

    action_values: Float[np.ndarray, "state action reward"]  # -inf where not allowed
    state_values: Float[np.ndarray, "state reward"]
    target: Int[np.ndarray, "group reward"]  # the outcome that unseen shares go to


def look_ahead(
    task: Task,
    kernel: Kernel,
    values: Float[np.ndarray, "#stage state reward"],
    strategy: Strategy = OPTIMAL,
    stage: int = 0,
) -> Lookahead:
    """Back up once from `values`, which `plan` gave for every stage."""
    if task.horizon is None:
        later = values[0]
    else:
        later = values[stage + 1] if stage + 1 < task.horizon else np.zeros_like(values[0])
    with jax.enable_x64(True):
        parts = _look_ahead(task, kernel, _play(task, strategy), stage, later)
        value, state_values, target = map(np.asarray, parts)
    allowed = task.allowed[min(stage, len(task.allowed) - 1)]
    value = np.where(allowed[..., None], value, -np.inf).swapaxes(0, 1)
    return Lookahead(value, state_values, target)


def optimal_policy(task: Task, kernel: Kernel, strategy: Strategy = OPTIMAL) -> Strategy:
    """An optimal policy for each reward: deterministic, or soft under an entropy bonus."""
    values = plan(task, kernel, strategy, every_stage=True)
    stages = []
    for stage in range(len(values)):
        ahead = look_ahead(task, kernel, values, strategy, stage)
        if task.temperature is None:
            stages.append(ahead.action_values.argmax(axis=1).astype(np.int32))
        else:
            advantage = ahead.action_values - ahead.state_values[:, None]
            stages.append(np.exp(advantage / task.temperature))
    found = np.stack(stages)
    if task.temperature is not None:
        return Strategy(policy=found)
    return Strategy(actions=aligned_copy(found, np.int32))


def uniform_policy(task: Task) -> Strategy:
    allowed = task.allowed.swapaxes(1, 2)
    return Strategy(policy=allowed / allowed.sum(axis=2, keepdims=True))
