"""One Bellman backup, for every reward at once.

With T(o) = arrival(o) + γ V(o), and V = 0 after an ending,

    Q(s, a) = pair(s, a) + (1 - share) Σ_o p(o | s, a) T(o) + share · extreme_o T(o)
    V(s)    = (1 - free) Σ_a π(a | s) Q(s, a) + free · extreme_a Q(s, a)

The extremes run over the pair's support and the allowed actions. Share 0 is ordinary planning,
and share 1 on uncovered pairs is extended value iteration (Lazzati et al. 2025, Algorithm 3).
At a temperature τ, a policy earns τ times its entropy, and the best action becomes
τ log Σ_a exp(Q / τ). Functions here see one stage: their arguments have lost that axis.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from bayes_irl.dp.confidence import ball_share
from bayes_irl.dp.kernel import Kernel, take
from bayes_irl.dp.strategy import Play
from bayes_irl.dp.task import Task

Values = Float[Array, "state reward"]
ActionValues = Float[Array, "action state reward"]
Table = Float[Array, "group outcome reward"]


class Row(NamedTuple):
    """One action's values, and the shares of its rows that go to an extreme outcome."""

    value: Values
    share: Float[Array, "state #reward"] | None


def of_stage(array: Any, stage: Any) -> Any:
    return None if array is None else array[0] if len(array) == 1 else array[stage]


def at_stage(task: Task, kernel: Kernel, play: Play, stage: Any) -> tuple[Task, Kernel, Play]:
    def pick(array: Any) -> Any:
        return of_stage(array, stage)

    task = replace(
        task, pair=pick(task.pair), arrival=pick(task.arrival), allowed=pick(task.allowed)
    )
    kernel = Kernel._make([*map(pick, kernel[:-1]), kernel.shared])
    return task, kernel, Play._make([*map(pick, play[:5]), *play[5:]])


def with_endings(task: Task, values: Values) -> Float[Array, "outcome reward"]:
    return jnp.pad(values, ((0, task.support.shape[1] - len(values)), (0, 0)))


def outcome_values(task: Task, values: Values) -> Table:
    return task.arrival + task.discount * with_endings(task, values)


def _signed(task: Task, table: Table, sign: Any) -> Table:
    """The table with its extreme on top, and outcomes outside the support at the bottom."""
    return jnp.where(task.support[..., None], sign * table, -jnp.inf)


def extreme(task: Task, table: Table, sign: Any) -> Float[Array, "group reward"]:
    return sign * _signed(task, table, sign).max(axis=1)


def extreme_outcome(task: Task, table: Table, sign: Any) -> Int[Array, "group reward"]:
    return _signed(task, table, sign).argmax(axis=1).astype(jnp.int32)


def elsewhere(task: Task, kernel: Kernel) -> Float[Array, "group outcome"]:
    """The shared distribution, within each group's support."""
    weight = task.support * kernel.shared
    return weight / weight.sum(axis=1, keepdims=True)


def _of_group(task: Task, array: Float[Array, "group reward"], action: Any) -> Array:
    return array if len(array) == 1 else take(array, task.group[action])


def expectation(task: Task, kernel: Kernel, table: Table) -> Callable[[Any], Values]:
    """The function from an action to the table's mean under each of its rows."""
    rest = jnp.einsum("go,gor->gr", elsewhere(task, kernel), table)
    cells = jnp.concatenate([table, rest[:, None]], axis=1)
    groups, stride, rewards = cells.shape
    cells = cells.reshape(-1, rewards)

    def total(outcome: Any, probability: Any, group: Any) -> Array:
        index = outcome if groups == 1 else outcome + stride * group[:, None]
        # Unrolled: XLA vectorises this over rewards, and does not vectorise a reduction.
        terms = [take(cells, i) * p[:, None] for i, p in zip(index.T, probability.T, strict=True)]
        return sum(terms[1:], terms[0])

    def main(action: Any) -> Values:
        return total(kernel.outcome[action], kernel.probability[action], task.group[action])

    if not (chunks := len(kernel.spill_row)):
        return main
    group = task.group.ravel()[kernel.spill_row]
    spill = total(kernel.spill_outcome, kernel.spill_probability, group)
    spill = jax.ops.segment_sum(spill, kernel.spill_head, chunks, mode="promise_in_bounds")
    return lambda action: main(action) + take(spill, kernel.head[action])


def rows(
    task: Task, kernel: Kernel, play: Play, table: Table, extreme: Callable = extreme
) -> Callable[[Any], Row]:
    """The function from an action to its `Row`."""
    mean = expectation(task, kernel, table)
    if play.share is None and play.radius is None:
        return lambda action: Row(task.pair[action] + mean(action), None)
    end = extreme(task, table, play.share_to)
    if play.radius is not None:
        edge = extreme(task, table, play.radius_to)
        square = expectation(task, kernel, (table - edge[:, None]) ** 2)

    def row(action: Any) -> Row:
        expected, far = mean(action), _of_group(task, end, action)
        share = jnp.zeros(()) if play.share is None else play.share[action][:, None]
        if play.radius is not None:  # a row has a ball, or a share, and never both
            top, inside = _of_group(task, edge, action), share == 0
            moved = ball_share(top - expected, square(action), play.radius[action][:, None])
            share, far = jnp.where(inside, moved, share), jnp.where(inside, top, far)
        return Row(task.pair[action] + (1 - share) * expected + share * far, share)

    return row


def fold_actions(task: Task, step: Callable[[Any, Any], Any], first: Any) -> Any:
    """Reduce with `step(carry, action)`. XLA runs this faster than a reduction."""
    return jax.lax.fori_loop(0, len(task.pair), lambda action, carry: step(carry, action), first)


def entropy(policy: Float[Array, "action *batch"]) -> Float[Array, "*batch"]:
    """Written so that an action which is never taken adds nothing to a gradient either."""
    return -(policy * jnp.log(jnp.where(policy > 0, policy, 1))).sum(axis=0)


def soft_maximum(task: Task, value: ActionValues) -> tuple[Values, ActionValues]:
    """The soft maximum over the allowed actions, and the log-probabilities that attain it."""
    allowed = task.allowed[..., None]
    top = jax.lax.stop_gradient(jnp.where(allowed, value, -jnp.inf).max(axis=0))
    logit = jnp.where(allowed, jnp.where(allowed, value - top, 0) / task.temperature, -jnp.inf)
    total = jnp.log(jnp.exp(logit).sum(axis=0))
    return top + task.temperature * total, logit - total


def followed(play: Play, action: Any) -> Float[Array, "state #reward"]:
    """The probability that the given policy puts on an action."""
    return play.actions == action if play.policy is None else play.policy[action]


def blend(task: Task, play: Play, given: Any, chosen: Any) -> Values:
    """V, from the mean of Q under the given policy and from the value of a free decision."""
    if play.optimal:
        return chosen
    if task.temperature is not None and play.policy is not None:
        given += task.temperature * entropy(play.policy)
    return given if play.free is None else given + play.free[:, None] * (chosen - given)


def state_values(task: Task, play: Play, value: Callable[[Any], Values]) -> Values:
    """V from Q, which is given action by action so that it need not be stored."""
    soft, given, chosen = task.temperature is not None and play.chooses, None, None
    if soft or play.free is not None:  # Q is read twice, so here it is cheaper to store it
        stored = jax.lax.map(value, jnp.arange(len(task.pair)))
        value = stored.__getitem__

    def choose(best: Values, action: Any) -> Values:
        offer = jnp.where(task.allowed[action][:, None], play.free_to * value(action), -jnp.inf)
        return jnp.maximum(best, offer)

    def follow(total: Values, action: Any) -> Values:
        return total + followed(play, action) * value(action)

    zero = jnp.zeros_like(task.pair[0])
    if play.chooses:
        chosen = play.free_to * fold_actions(task, choose, zero - jnp.inf)
    if soft:
        chosen = jnp.where(play.free_to > 0, soft_maximum(task, stored)[0], chosen)
    if not play.optimal:
        given = fold_actions(task, follow, zero)
    return blend(task, play, given, chosen)


def backup(task: Task, kernel: Kernel, play: Play, values: Values) -> Values:
    row = rows(task, kernel, play, outcome_values(task, values))
    return state_values(task, play, lambda action: row(action).value)
