"""The one planner, in pure JAX. `bellman` has its equations, and docs/architecture.md its methods.

Every function is compiled, and works under `jit`, `vmap` and `grad`. Call them under
`our_modes()`. A solve that does not converge gives NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.compiled import AnyArray, compiled_quickly
from bayes_irl.planning import bellman, linear
from bayes_irl.planning.bellman import (
    Chain,
    at_stage,
    chain_of,
    forward,
    given_policy,
    matrix,
    of_stage,
    open_backup,
)
from bayes_irl.planning.kernel import (
    ActionValues,
    Kernel,
    Values,
    each_action,
    fold_actions,
    spread_out,
)
from bayes_irl.planning.noise import entropy
from bayes_irl.planning.sweeps import in_float32
from bayes_irl.planning.task import BEST, OPTIMAL, WORST, Strategy, Task, as_play
from bayes_irl.planning.values import EXACT, Stages, fixed_point, in_one_pass, induct

__all__ = [
    "BEST",
    "EXACT",
    "OPTIMAL",
    "WORST",
    "Lookahead",
    "Strategy",
    "action_values",
    "backup",
    "greedy_policy",
    "log_policy",
    "look_ahead",
    "occupancy",
    "optimal_policy",
    "plan",
    "policy_return",
    "state_occupancy",
]

Start = Float[AnyArray, " state"]
_MATRIX_CELLS = 6  # for each slot; up to here, a product with the matrix beats a scatter

_in_one_pass = compiled_quickly(in_one_pass)
_induct = compiled_quickly(induct)
_fixed_point = compiled_quickly(fixed_point)


def plan(
    task: Task,
    kernel: Kernel,
    strategy: Strategy = OPTIMAL,
    *,
    guess: Float[AnyArray, "1 state reward"] | None = None,
    tolerance: Any = EXACT,
    every_stage: bool = False,
    single: bool = False,
) -> Stages:
    """The values at the first stage, and at the later ones if `every_stage` asks for them.

    `guess` and `tolerance` serve problems with no horizon, which have one stage. The tolerance
    is spent only where that saves much time: on many states, and on KL balls. `single` lets a
    backward induction run in float32, which is quicker and keeps about six digits.
    """
    problem = task, kernel, strategy
    if kernel.layers is not None and strategy.radius is None:
        values = _in_one_pass(*problem)
        return jnp.broadcast_to(values, ((every_stage and task.horizon) or 1, *values.shape))
    if task.horizon is not None:
        return _induct(problem, every_stage=every_stage, single=single)
    return _fixed_point(problem, tolerance, guess)


@compiled_quickly
def backup(task: Task, kernel: Kernel, strategy: Strategy, later: Values) -> Values:
    """The first stage's values, given the values one step later."""
    return bellman.backup(*at_stage(task, kernel, as_play(strategy), 0), later)


def _later(task: Task, values: Stages, stage: Any) -> Values:
    if task.horizon is None:
        return values[0]
    return jnp.where(stage + 1 < task.horizon, values[jnp.minimum(stage + 1, len(values) - 1)], 0)


class Lookahead(NamedTuple):
    """One stage's backup, laid open."""

    action_values: Float[Array, "state action reward"]  # -inf where not allowed
    state_values: Values
    target: Int[Array, "group reward"]  # the outcome that unseen shares go to


@compiled_quickly
def _look_ahead(
    task: Task, kernel: Kernel, values: Stages, strategy: Strategy, stage: Any
) -> Lookahead:
    later = _later(task, values, stage)
    task, kernel, play = at_stage(task, kernel, as_play(strategy), stage)
    found = open_backup(task, kernel, play, later)
    _, target = bellman.group_extreme(
        task, bellman.outcome_values(task, later), play.share_to, True
    )
    value = jnp.where(task.allowed[..., None], found.row.value, -jnp.inf)
    return Lookahead(value.swapaxes(0, 1), found.image, target)


def look_ahead(
    task: Task,
    kernel: Kernel,
    values: Float[AnyArray, "#stage state reward"],
    strategy: Strategy = OPTIMAL,
    stage: Any = 0,
) -> Lookahead:
    """Back up once from `values`, which `plan` gave for every stage."""
    return _look_ahead(task, kernel, values, strategy, stage)


def _each_stage(
    function: Callable[[Task, ActionValues], Array],
    task: Task,
    kernel: Kernel,
    values: Stages,
    strategy: Strategy,
) -> Array:
    """`function` of each stage's task and action values, or of one if that serves them all."""
    kernel = spread_out(task, kernel)

    def at(stage: Any, later: Values) -> Array:
        now, moves, play = at_stage(task, kernel, as_play(strategy), stage)
        row = bellman.rows(now, moves, play, bellman.outcome_values(now, later))
        return function(now, each_action(now, moves, row).value)

    staged = (task.pair, task.arrival, task.allowed, strategy.share)
    steady = kernel.layers is not None and all(part is None or len(part) == 1 for part in staged)
    if task.horizon is None or steady:
        return at(0, _later(task, values[:1], 0))[None]
    return jax.lax.map(lambda h: at(h, _later(task, values, h)), jnp.arange(task.horizon))


@compiled_quickly
def action_values(
    task: Task, kernel: Kernel, values: Float[AnyArray, "#stage state reward"]
) -> Float[Array, "#stage action state reward"]:
    """Q, also of the actions that are not allowed, from the optimum's values at every stage."""
    return _each_stage(lambda _, value: value, task, kernel, values, OPTIMAL)


def _log_prob(task: Task, value: ActionValues) -> Float[Array, "state action reward"]:
    return task.noise.log_prob(value, task.allowed[..., None]).swapaxes(0, 1)


def _best_action(task: Task, value: ActionValues) -> Int[Array, "state reward"]:
    return jnp.where(task.allowed[..., None], value, -jnp.inf).argmax(0).astype(jnp.int32)


@compiled_quickly
def _greedy(task: Task, kernel: Kernel, values: Stages, strategy: Strategy) -> Array:
    if task.noise.smooth:
        return jnp.exp(_each_stage(_log_prob, task, kernel, values, strategy))
    return _each_stage(_best_action, task, kernel, values, strategy)


def greedy_policy(
    task: Task, kernel: Kernel, values: Any, strategy: Strategy = OPTIMAL
) -> Strategy:
    """The policy that is best against `values`, which `plan` gave for every stage."""
    found = _greedy(task, kernel, values, strategy)
    return Strategy(policy=found) if task.noise.smooth else Strategy(actions=found)


def optimal_policy(
    task: Task, kernel: Kernel, strategy: Strategy = OPTIMAL, *, guess: Any = None
) -> Strategy:
    """An optimal policy for each reward: deterministic, or soft under an entropy bonus."""
    values = plan(task, kernel, strategy, guess=guess, every_stage=True)
    return greedy_policy(task, kernel, values, strategy)


@compiled_quickly
def log_policy(
    task: Task, kernel: Kernel, values: Float[AnyArray, "#stage state reward"]
) -> Float[Array, "#stage state action reward"]:
    """The soft optimum's log-probabilities, from its values at every stage.

    They are -inf where an action is not allowed, and their gradients are finite everywhere.
    """
    if not task.noise.smooth:
        raise ValueError("Only a task with noise has log-probabilities.")
    return _each_stage(_log_prob, task, kernel, values, OPTIMAL)


@compiled_quickly
def _occupancy(
    task: Task,
    kernel: Kernel,
    strategy: Strategy,
    start: Start,
    values: Any,
    tolerance: Any,
    *,
    pairs: bool,
    single: bool,
) -> Array:
    kernel = spread_out(task, kernel)

    def stage_of(stage: Any) -> tuple[Task, Kernel, Chain]:
        now, moves, play = at_stage(task, kernel, as_play(strategy), stage)
        if values is None:
            return now, moves, Chain(given_policy(now, play))
        found = open_backup(now, moves, play, _later(task, values, stage))
        return now, moves, chain_of(now, play, found)

    def report(chain: Chain, mass: Values) -> Array:
        return (chain.policy * mass).swapaxes(0, 1) if pairs else mass

    def step(mass: Values, stage: Any) -> tuple[Values, Array]:
        now, moves, chain = stage_of(stage)
        if steady is None:
            return forward(now, moves, chain, mass), report(chain, mass)
        later = jnp.matmul(mass.T.astype(steady.dtype), steady, precision="highest")
        return later.T.astype(mass.dtype), report(chain, mass)

    now, moves, chain = stage_of(0)
    first = jnp.broadcast_to(jnp.asarray(start, float)[:, None], chain.kept.shape[1:])
    if task.horizon is None:
        found = report(chain, linear.solve(now, moves, chain, first, tolerance, True))[None]
    else:
        use_matrix = values is None and _one_small_matrix(kernel, strategy)
        steady = matrix(now, moves, Chain(chain.kept[..., 0])) if use_matrix else None
        steady = in_float32(steady) if single else steady
        found = jax.lax.scan(step, first, jnp.arange(task.horizon))[1]
    return found if values is None else jnp.where(jnp.isnan(values[0, 0]), jnp.nan, found)


def _one_small_matrix(kernel: Kernel, strategy: Strategy) -> bool:
    """Whether one chain serves every stage and reward, and is worth building as a matrix."""
    stages, actions, states, _ = kernel.probability.shape
    steady = strategy.policy is not None and strategy.policy.size == actions * states
    small = states <= linear.DENSE_STATES and states**2 <= _MATRIX_CELLS * kernel.slots
    return stages == 1 and steady and small


def _values_behind(task: Task, kernel: Kernel, strategy: Strategy) -> Stages | None:
    """The values, if the strategy leaves any action or outcome to be chosen by them."""
    given = strategy.policy is not None or strategy.actions is not None
    if given and all(part is None for part in (strategy.free, strategy.share, strategy.radius)):
        return None
    return plan(task, kernel, strategy, every_stage=True)


def occupancy(
    task: Task, kernel: Kernel, strategy: Strategy, start: Start
) -> Float[Array, "#stage state action #reward"]:
    """The discounted probability of each pair at each stage, or with no horizon, its sum.

    Free decisions and unseen shares go where `plan` sends them.
    """
    values = _values_behind(task, kernel, strategy)
    return _occupancy(task, kernel, strategy, start, values, EXACT, pairs=True, single=False)


def state_occupancy(
    task: Task, kernel: Kernel, strategy: Strategy, start: Start
) -> Float[Array, "#stage state #reward"]:
    """`occupancy`, summed over the actions without storing them."""
    values = _values_behind(task, kernel, strategy)
    return _occupancy(task, kernel, strategy, start, values, EXACT, pairs=False, single=False)


@compiled_quickly
def _earned(task: Task, kernel: Kernel, policy: Any, mass: Float[Array, "#stage state 1"]) -> Array:
    play = as_play(Strategy(policy=policy))

    def earned(stage: Any, pairs: Array) -> Array:
        now, moves, _ = at_stage(task, kernel, play, stage)
        row = bellman.rows(now, moves, play, now.arrival)
        first = jnp.zeros_like(now.pair[0])
        if moves.dense:
            return pairs.ravel() @ row(slice(None)).value.reshape(pairs.size, -1)
        total = fold_actions(now, lambda at, total: total + pairs[at] * row(at).value, first)
        return jnp.ones(len(total)) @ total

    if max(len(task.pair), len(task.arrival), len(kernel.outcome)) == 1:
        steady = len(play.policy) == 1
        pairs = play.policy[0] * mass.sum(0) if steady else (play.policy * mass[:, None]).sum(0)
        total = earned(0, pairs)
    else:
        stages = jnp.arange(len(mass))
        total = jax.lax.map(lambda h: earned(h, of_stage(play.policy, h) * mass[h]), stages).sum(0)
    if not task.noise.smooth:
        return total
    return total + task.noise.temperature * (jax.vmap(entropy)(play.policy) * mass).sum()


def policy_return(
    task: Task,
    kernel: Kernel,
    policy: Float[AnyArray, "#stage state action"],
    start: Start,
    *,
    tolerance: Any = EXACT,
    single: bool = False,
) -> Float[Array, " reward"]:
    """One policy's return under every reward, from one pass for its occupancy.

    `tolerance` and `single` are as in `plan`.
    """
    strategy = Strategy(policy=policy)
    if kernel.layers is not None:
        return start @ plan(task, kernel, strategy)[0]
    mass = _occupancy(task, kernel, strategy, start, None, tolerance, pairs=False, single=single)
    return _earned(task, kernel, policy, mass)
