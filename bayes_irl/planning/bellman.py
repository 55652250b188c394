"""One Bellman backup, for every reward at once, and the Markov chain that its choices leave.

With T(o) = arrival(o) + γ V(o), and V = 0 after an ending,

    Q(s, a) = pair(s, a) + (1 - share) Σ_o p(o | s, a) T(o) + share · extreme_o T(o)
    V(s)    = (1 - free) Σ_a π(a | s) Q(s, a) + free · extreme_a Q(s, a)

The extremes run over the pair's support and the allowed actions. Share 0 is ordinary planning,
and share 1 on uncovered pairs is extended value iteration (Lazzati et al. 2025, Algorithm 3).
Under noise, the best action becomes the expected maximum, and a given policy earns its entropy
times the temperature. Functions here see one stage: their arguments have lost that axis.

Its matrix γP is the derivative of the backup. Newton's steps and implicit gradients solve
(I - γP) x = b, and an occupancy solves the transposed system.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy
from jaxtyping import Float, Int

from bayes_irl._util.compiled import AnyArray
from bayes_irl.planning.kernel import (
    ActionValues,
    Kernel,
    Table,
    Values,
    arrivals,
    each_action,
    expectation,
    fold_actions,
    mixture,
    take,
)
from bayes_irl.planning.noise import UNROLLED, NoNoise, entropy, over_actions
from bayes_irl.planning.task import Play, Task

_NEWTON_STEPS = 3
_TINY = 1e-150


def ball_share(
    gap: Float[AnyArray, "*#batch"],
    square: Float[AnyArray, "*#batch"],
    radius: Float[AnyArray, "*#batch"],
) -> Float[Array, "*batch"]:
    """A share of `gap` by which no q with KL(p‖q) ≤ `radius` moves the mean towards the extreme.

    `gap` and `square` are the mean and mean square, under p, of the distance to the extreme.
    The worst p with those moments has two atoms, with mass w on the extreme. With
    u = -log(1 - share), its divergence is convex in u, so Newton's steps from above stay above.
    """
    radius = jnp.maximum(radius, _TINY)
    rest = jnp.clip(jnp.square(gap) / jnp.maximum(square, _TINY), 1e-12, 1)
    top = 1 - rest
    bernstein = jnp.minimum(radius + jnp.sqrt(2 * radius * top / rest), 1)
    u = jnp.minimum((radius - xlogy(top, top)) / rest, -jnp.log1p(-bernstein))
    for _ in range(_NEWTON_STEPS):
        share = -jnp.expm1(-u)
        excess = rest * u - top * jnp.log1p(share * rest / jnp.maximum(top, _TINY)) - radius
        u -= jnp.maximum(excess, 0) * (top + rest * share) / jnp.maximum(rest * share, _TINY)
    return -jnp.expm1(-u)


Model = tuple[Task, Kernel, Play]


class Row(NamedTuple):
    """One action's values, and the shares of its rows that go to an extreme outcome."""

    value: Values
    share: Float[Array, "state #reward"] | None = None
    target: Int[Array, "state reward"] | None = None  # that outcome, if it was asked for


class Backup(NamedTuple):
    """A backup, with the choices that it made. Each array but `image` has an action axis."""

    image: Values
    choice: Float[AnyArray, "action state reward"]  # of the free decisions; None if there are none
    row: Row


def of_stage(array: Any, stage: Any) -> Any:
    return array[0] if len(array) == 1 else array[stage]


def at_stage(task: Task, kernel: Kernel, play: Play, stage: Any) -> Model:
    def pick(tree: Any) -> Any:
        return jax.tree.map(lambda array: of_stage(array, stage), tree)

    task = replace(
        task, pair=pick(task.pair), arrival=pick(task.arrival), allowed=pick(task.allowed)
    )
    kernel = pick(kernel._replace(shared=None, layers=None))._replace(shared=kernel.shared)
    return task, kernel, Play._make((*pick(play[:5]), *play[5:]))


def of_rewards(arrays: Any, rewards: Int[Array, " chosen"]) -> Any:
    """Some columns of each array whose last axis is over the rewards, unless all share one."""
    return jax.tree.map(lambda own: own if own.shape[-1] == 1 else own[..., rewards], arrays)


def for_rewards(task: Task, kernel: Kernel, play: Play, rewards: Int[Array, " chosen"]) -> Model:
    pair, arrival, size = of_rewards((task.pair, task.arrival, task.size), rewards)
    policy, actions = of_rewards((play.policy, play.actions), rewards)
    task = replace(task, pair=pair, arrival=arrival, size=size)
    return task, kernel, play._replace(policy=policy, actions=actions)


def with_endings(task: Task, values: Values) -> Float[Array, "outcome reward"]:
    return jnp.pad(values, ((0, task.support.shape[1] - len(values)), (0, 0)))


def outcome_values(task: Task, values: Values) -> Table:
    return task.arrival + task.discount * with_endings(task, values)


def _top(signed: Array, sign: Any, located: bool) -> tuple[Array, Any]:
    """The extreme over the second last axis, and if `located`, where it is."""
    if not located:
        return sign * signed.max(axis=-2), None
    at = signed.argmax(axis=-2, keepdims=True).astype(jnp.int32)
    return sign * jnp.take_along_axis(signed, at, -2)[..., 0, :], at[..., 0, :]


def group_extreme(task: Task, table: Table, sign: Any, located: bool) -> tuple[Array, Any]:
    """The extreme over each group's support, and if `located`, its outcome."""
    return _top(jnp.where(task.support[..., None], sign * table, -jnp.inf), sign, located)


def _by_action(task: Task, by_group: Any) -> Callable[[Any], Any]:
    def own(array: Array, action: Any) -> Array:
        return array if len(array) == 1 else take(array, task.group[action])

    return lambda action: jax.tree.map(lambda array: own(array, action), by_group)


def _row_extreme(
    task: Task, kernel: Kernel, table: Table, sign: Any, located: bool
) -> Callable[[Any], tuple[Array, Any]]:
    """The function from an action to the extreme over each of its rows' supports."""
    if kernel.successors is None:
        return _by_action(task, group_extreme(task, table, sign, located))

    def own(action: Any) -> tuple[Array, Any]:
        listed = kernel.successors[action]
        far, at = _top(sign * table[task.group[action][..., None], listed], sign, located)
        return far, jnp.take_along_axis(listed, at, -1) if located else None

    return own


def rows(
    task: Task, kernel: Kernel, play: Play, table: Table, located: bool = False
) -> Callable[[Any], Row]:
    """The function from an action to its `Row`."""
    mean = expectation(task, kernel, table)
    if play.share is None and play.radius is None:
        return lambda action: Row(task.pair[action] + mean(action))
    end = _row_extreme(task, kernel, table, play.share_to, located)
    if play.radius is not None:
        edge = group_extreme(task, table, play.radius_to, located)
        square = expectation(task, kernel, (table - edge[0][:, None]) ** 2)

    def row(action: Any) -> Row:
        expected, (far, target) = mean(action), end(action)
        share = jnp.zeros((), table.dtype) if play.share is None else play.share[action][..., None]
        if play.radius is not None:  # a row has a ball, or a share, and never both
            (top, at), inside = _by_action(task, edge)(action), share == 0
            moved = ball_share(top - expected, square(action), play.radius[action][..., None])
            share, far = jnp.where(inside, moved, share), jnp.where(inside, top, far)
            target = jnp.where(inside, at, target) if located else None
        value = task.pair[action] + (1 - share) * expected + share * far
        return Row(value, share, jnp.broadcast_to(target, value.shape)) if located else Row(value)

    return row


def given_policy(task: Task, play: Play) -> Float[Array, "action state #reward"]:
    if play.actions is None:
        return play.policy
    taken = play.actions == jnp.arange(len(task.pair))[:, None, None]
    return taken.astype(task.pair.dtype) + (0 if play.policy is None else play.policy)


def _choose(task: Task, play: Play, value: ActionValues) -> tuple[Values, ActionValues]:
    """The value of a free decision, and its policy. A tie goes to the first action."""
    allowed = task.allowed[..., None]
    if play.free_to is None:
        return task.noise.emax(value, allowed)
    top, choice = NoNoise().emax(play.free_sign * value, allowed)
    if not task.noise.smooth:
        return play.free_sign * top, choice
    best, (soft, soft_choice) = play.free_sign > 0, task.noise.emax(value, allowed)
    return jnp.where(best, soft, -top), jnp.where(best, soft_choice, choice)


def open_backup(task: Task, kernel: Kernel, play: Play, values: Values) -> Backup:
    """The backup, with every action's values stored."""
    row = each_action(task, kernel, rows(task, kernel, play, outcome_values(task, values), True))
    return decide(task, play, row)


def decide(task: Task, play: Play, row: Row) -> Backup:
    """The states' values, from those of all their actions."""
    # Without the barrier, XLA may compute Q twice and round it two ways, so that none is the top.
    value = jax.lax.optimization_barrier(row.value)
    chosen, choice = _choose(task, play, value) if play.chooses else (None, None)
    if play.optimal and chosen is not None:
        return Backup(chosen, choice, row._replace(value=value))
    image = over_actions(jnp.add, given_policy(task, play) * value)
    if task.noise.smooth and play.policy is not None:
        image += task.noise.temperature * entropy(play.policy)
    if play.free is not None:
        image = (1 - play.free[:, None]) * image + play.free[:, None] * chosen
    return Backup(image, choice, row._replace(value=value))


def _best_offer(
    task: Task, play: Play, allowed: Array, value: Callable[[Any], Values], fold: Callable
) -> Values:
    """`free_sign` times the value of a free decision among the `allowed` actions."""

    def choose(action: Any, best: Values) -> Values:
        offer = jnp.where(allowed[action][:, None], play.free_sign * value(action), -jnp.inf)
        return jnp.maximum(best, offer)

    return fold(task, choose, jnp.full_like(task.pair[0], -jnp.inf))


def _written_out(task: Task, step: Callable[[Any, Values], Values], first: Values) -> Values:
    """`fold_actions` for stored values, which XLA then reads in one pass."""
    if len(task.pair) > UNROLLED:
        return fold_actions(task, step, first)
    return reduce(lambda total, action: step(action, total), range(len(task.pair)), first)


def backup(task: Task, kernel: Kernel, play: Play, values: Values) -> Values:
    """The backup alone. Where one pass over the actions will do, their values are not stored."""
    table = outcome_values(task, values)
    row = rows(task, kernel, play, table)
    if kernel.dense or task.noise.smooth:
        return decide(task, play, each_action(task, kernel, row)).image

    # A policy with free decisions reads each action's values twice, so they are stored.
    stored = None if play.free is None else each_action(task, kernel, row).value
    fold = fold_actions if stored is None else _written_out

    def value(action: Any) -> Values:
        return row(action).value if stored is None else stored[action]

    def follow(action: Any, total: Values) -> Values:
        taken = 0 if play.policy is None else play.policy[action]
        if play.actions is not None:
            taken += play.actions == jnp.asarray(action, jnp.int32)
        return total + taken * value(action)

    if not play.optimal:
        followed = fold(task, follow, jnp.zeros_like(task.pair[0]))
        if play.free is None:
            return followed
        chosen = play.free_sign * _best_offer(task, play, task.allowed, value, fold)
        return (1 - play.free[:, None]) * followed + play.free[:, None] * chosen
    if play.share is None or len(table) > 1 or kernel.successors is not None:
        return play.free_sign * _best_offer(task, play, task.allowed, value, fold)
    # Rows that go wholly to the one extreme need no products, and XLA skips those left out here.
    whole, far = play.share == 1, group_extreme(task, table, play.share_to, False)[0]
    listed = _best_offer(task, play, task.allowed & ~whole, value, fold)
    pair = _best_offer(task, play, task.allowed & whole, task.pair.__getitem__, _written_out)
    return play.free_sign * jnp.maximum(listed, pair + play.free_sign * far)


class Chain(NamedTuple):
    """One stage's chain for each reward, or one for all of them."""

    kept: Float[Array, "action state #reward"]  # the weight on each row's own probabilities
    sent: Any = None  # [action state reward]: the weight on its extreme outcome
    target: Any = None  # [action state reward]: that outcome

    @property
    def policy(self) -> Float[Array, "action state #reward"]:
        return self.kept if self.sent is None else self.kept + self.sent


def chain_of(task: Task, play: Play, backup: Backup) -> Chain:
    policy: Any = backup.choice if play.optimal else given_policy(task, play)
    if play.free is not None:
        policy = (1 - play.free[:, None]) * policy + play.free[:, None] * backup.choice
    value, share, target = backup.row
    if share is None:
        return Chain(policy)
    sent = jnp.broadcast_to(policy * share, value.shape)
    return Chain(policy - sent, sent, target)


def backward(task: Task, kernel: Kernel, chain: Chain, values: Values) -> Values:
    """γP V."""
    later = task.discount * with_endings(task, values)
    mean = expectation(task, kernel, jnp.broadcast_to(later, (len(task.support), *later.shape)))

    def add(action: Any, total: Values) -> Values:
        return total + chain.kept[action] * mean(action)

    if kernel.dense:
        total = over_actions(jnp.add, chain.kept * mean(slice(None)))
    else:
        total = fold_actions(task, add, jnp.zeros_like(values))
    if chain.sent is None:
        return total
    extreme = later[chain.target, jnp.arange(later.shape[1])]
    return total + over_actions(jnp.add, chain.sent * extreme)


def forward(task: Task, kernel: Kernel, chain: Chain, mass: Values) -> Values:
    """(γP)ᵀ d: where the mass on the states is one step later, discounted."""
    moved = arrivals(task, kernel, chain.kept * mass).sum(axis=0)
    if chain.sent is not None:
        moved = moved.at[chain.target, jnp.arange(moved.shape[1])].add(chain.sent * mass)
    return task.discount * moved[: len(mass)]


def matrix(task: Task, kernel: Kernel, chain: Chain) -> Float[Array, "state state"]:
    """γP, for a chain with no reward axis."""
    moves = mixture(task, kernel, chain.kept)
    if chain.sent is not None:
        moves = moves.at[jnp.arange(len(moves)), chain.target].add(chain.sent, mode="drop")
    return task.discount * moves
