"""One Bellman backup, for every reward at once.

With T(o) = arrival(o) + γ V(o), and V = 0 after an ending,

    Q(s, a) = pair(s, a) + (1 - share) Σ_o p(o | s, a) T(o) + share · extreme_o T(o)
    V(s)    = (1 - free) Σ_a π(a | s) Q(s, a) + free · extreme_a Q(s, a)

The extremes run over the pair's support and the allowed actions. Share 0 is ordinary planning,
and share 1 on uncovered pairs is extended value iteration (Lazzati et al. 2025, Algorithm 3).
Functions here see one stage: their arguments have lost the stage axis (`at_stage`).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr
from jaxtyping import Float, Int

from bayes_irl.dp.confidence import ball_share
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task

Values = Float[Array, "state reward"]
Table = Float[Array, "group outcome reward"]


class Play(NamedTuple):
    """Who acts, and where the unseen goes. Signs are +1 for the best and -1 for the worst.

    With neither `policy` nor `actions`, all decisions are free. Arrays are action-major.
    """

    policy: Any  # [#stage action state #reward] or None
    actions: Any  # [#stage state reward] or None: a deterministic policy for each reward
    free: Any  # [#stage state] or None
    share: Any  # [#stage action state]
    radius: Any  # [#stage action state] or None: of a KL ball around each row
    free_sign: Any
    share_sign: Any
    radius_sign: Any


class Row(NamedTuple):
    """One action's values, and the shares of its rows that go to an extreme outcome."""

    value: Values
    share: Float[Array, "state #reward"]
    sign: Float[Array, "state #reward"]


def at_stage(task: Task, kernel: Kernel, play: Play, stage: Any) -> tuple[Task, Kernel, Play]:
    def pick(array: Any) -> Any:
        return None if array is None else array[0] if len(array) == 1 else array[stage]

    task = replace(
        task, pair=pick(task.pair), arrival=pick(task.arrival), allowed=pick(task.allowed)
    )
    kernel = Kernel._make([*map(pick, kernel[:-1]), kernel.shared])
    return task, kernel, Play._make([*map(pick, play[:5]), *play[5:]])


def outcome_values(task: Task, values: Values) -> Table:
    endings = task.support.shape[1] - len(values)
    return task.arrival + task.discount * jnp.pad(values, ((0, endings), (0, 0)))


def signed(task: Task, table: Table, sign: Any) -> Table:
    """The table with its extreme on top, and outcomes outside the support at the bottom."""
    return jnp.where(task.support[..., None], sign * table, -jnp.inf)


def elsewhere(task: Task, kernel: Kernel) -> Float[Array, "group outcome"]:
    """The shared distribution, within each group's support."""
    weight = task.support * kernel.shared
    return weight / weight.sum(axis=1, keepdims=True)


def _gather(table: Array, index: Int[Array, "*shape"]) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _of_group(task: Task, array: Float[Array, "group reward"], action: Any) -> Array:
    return array if len(array) == 1 else _gather(array, task.group[action])


def _expectation(task: Task, kernel: Kernel, table: Table) -> Callable[[Any], Values]:
    """The function from an action to the table's mean under each of its rows."""
    rest = jnp.einsum("go,gor->gr", elsewhere(task, kernel), table)
    cells = jnp.concatenate([table, rest[:, None]], axis=1)
    groups, stride, rewards = cells.shape
    cells = cells.reshape(-1, rewards)

    def total(outcome: Any, probability: Any, group: Any) -> Array:
        index = outcome if groups == 1 else outcome + stride * group[:, None]
        # Unrolled: XLA vectorises this over rewards, and does not vectorise a reduction.
        terms = [
            _gather(cells, i) * p[:, None] for i, p in zip(index.T, probability.T, strict=True)
        ]
        return sum(terms[1:], terms[0])

    def main(action: Any) -> Values:
        return total(kernel.outcome[action], kernel.probability[action], task.group[action])

    if not (chunks := len(kernel.spill_row)):
        return main
    group = task.group.ravel()[kernel.spill_row]
    spill = total(kernel.spill_outcome, kernel.spill_probability, group)
    spill = jax.ops.segment_sum(spill, kernel.spill_head, chunks, mode="promise_in_bounds")
    return lambda action: main(action) + _gather(spill, kernel.head[action])


def rows(task: Task, kernel: Kernel, play: Play, values: Values) -> Callable[[Any], Row]:
    """The function from an action to its `Row`."""
    table = outcome_values(task, values)
    mean = _expectation(task, kernel, table)
    extreme = play.share_sign * signed(task, table, play.share_sign).max(axis=1)
    if play.radius is not None:
        edge = play.radius_sign * signed(task, table, play.radius_sign).max(axis=1)
        square = _expectation(task, kernel, (table - edge[:, None]) ** 2)

    def row(action: Any) -> Row:
        expected, share = mean(action), play.share[action][:, None]
        far, sign = _of_group(task, extreme, action), jnp.full_like(share, play.share_sign)
        if play.radius is not None:  # a row has a ball, or a share, and never both
            top, inside = _of_group(task, edge, action), share == 0
            moved = ball_share(top - expected, square(action), play.radius[action][:, None])
            share, far = jnp.where(inside, moved, share), jnp.where(inside, top, far)
            sign = jnp.where(inside, play.radius_sign, sign)
        return Row(task.pair[action] + (1 - share) * expected + share * far, share, sign)

    return row


def _followed(play: Play, action: Any) -> Float[Array, "state #reward"]:
    """The probability that the given policy puts on an action."""
    return play.actions == action if play.policy is None else play.policy[action]


def is_optimal(play: Play) -> bool:
    return play.policy is None and play.actions is None


def fold_actions(
    task: Task, step: Callable, value: Callable[[Any], Values], first: float
) -> Values:
    """Reduce with `step(carry, action, value(action))`. XLA runs this faster than a reduction."""
    count, *shape = task.pair.shape
    start = jnp.full(shape, first)
    return jax.lax.fori_loop(0, count, lambda a, carry: step(carry, a, value(a)), start)


def state_values(task: Task, play: Play, value: Callable[[Any], Values]) -> Values:
    """V from Q, which is given action by action so that it need not be stored."""

    def choose(best: Values, action: Any, worth: Values) -> Values:
        offer = jnp.where(task.allowed[action][:, None], play.free_sign * worth, -jnp.inf)
        if task.temperature is None:
            return jnp.maximum(best, offer)
        soft = task.temperature * jnp.logaddexp(best / task.temperature, offer / task.temperature)
        return jnp.where(play.free_sign > 0, soft, jnp.maximum(best, offer))

    def follow(total: Values, action: Any, worth: Values) -> Values:
        return total + _followed(play, action) * worth

    if is_optimal(play):
        return play.free_sign * fold_actions(task, choose, value, -jnp.inf)
    if play.free is not None:  # two folds read Q, so here it is cheaper to store it
        value = jax.lax.map(value, jnp.arange(len(task.pair))).__getitem__
    given = fold_actions(task, follow, value, 0.0)
    if task.temperature is not None and play.policy is not None:
        given += task.temperature * entr(play.policy).sum(axis=0)
    if play.free is None:
        return given
    free = play.free[:, None]
    return (1 - free) * given + free * play.free_sign * fold_actions(task, choose, value, -jnp.inf)


def backup(task: Task, kernel: Kernel, play: Play, values: Values) -> Values:
    row = rows(task, kernel, play, values)
    return state_values(task, play, lambda action: row(action).value)
