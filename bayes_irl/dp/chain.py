"""The Markov chain that is left once every action and extreme outcome has been chosen.

Its matrix γP is the derivative of the backup. Newton's steps and implicit gradients solve
(I - γP) x = b, and an occupancy solves the transposed system.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from bayes_irl.dp import bellman
from bayes_irl.dp.bellman import ActionValues, Table, Values
from bayes_irl.dp.kernel import Kernel, blocks
from bayes_irl.dp.strategy import Play
from bayes_irl.dp.task import Task


class Chain(NamedTuple):
    """One stage's chain for each reward, or one for all of them."""

    kept: Float[Array, "action state #reward"]  # the weight on each row's own probabilities
    sent: Float[Array, "action state reward"] | None = None  # and on its extreme outcome
    target: Int[Array, "action state reward"] | None = None  # that outcome

    @property
    def policy(self) -> Float[Array, "action state #reward"]:
        return self.kept if self.sent is None else self.kept + self.sent


class Backup(NamedTuple):
    """A backup, with the choices that it made."""

    image: Values
    action_values: ActionValues
    choice: Float[Array, "action state reward"] | None  # of the free decisions
    share: Float[Array, "action state #reward"] | None
    target: Int[Array, "action state reward"] | None


def given_policy(task: Task, play: Play) -> Float[Array, "action state #reward"]:
    if play.policy is not None:
        return play.policy
    return (play.actions == jnp.arange(len(task.pair))[:, None, None]).astype(float)


def _choose(task: Task, play: Play, value: ActionValues) -> tuple[Values, ActionValues]:
    """The value of a free decision, and its policy. A tie goes to the first action."""
    offers = jnp.where(task.allowed[..., None], play.free_to * value, -jnp.inf)
    offers, count = jax.lax.stop_gradient(offers), len(value)
    action = jnp.arange(count, dtype=value.dtype)[:, None, None]
    first = jnp.where(offers == offers.max(axis=0), action, count - 1).min(axis=0)
    choice = (action == first).astype(value.dtype)
    chosen = (choice * value).sum(axis=0)
    if task.temperature is None:
        return chosen, choice
    soft, log_choice = bellman.soft_maximum(task, value)
    best = play.free_to > 0
    return jnp.where(best, soft, chosen), jnp.where(best, jnp.exp(log_choice), choice)


def _at_extreme(task: Task, table: Table, sign: Any) -> Float[Array, "group reward"]:
    """`bellman.extreme`, with a gradient that breaks ties as the chain does."""
    return jnp.take_along_axis(table, bellman.extreme_outcome(task, table, sign)[:, None], 1)[:, 0]


def open_backup(task: Task, kernel: Kernel, play: Play, values: Values) -> Backup:
    table = bellman.outcome_values(task, values)
    row = bellman.rows(task, kernel, play, table, _at_extreme)
    value, share = jax.lax.map(row, jnp.arange(len(task.pair)))
    chosen, choice = _choose(task, play, value) if play.chooses else (None, None)
    given = None if play.optimal else (given_policy(task, play) * value).sum(axis=0)
    target = None
    if share is not None:
        target = bellman.extreme_outcome(task, table, play.share_to)[task.group]
    if play.radius is not None:
        edge = bellman.extreme_outcome(task, table, play.radius_to)[task.group]
        target = edge if play.share is None else jnp.where(play.share[..., None] > 0, target, edge)
    return Backup(bellman.blend(task, play, given, chosen), value, choice, share, target)


def chain_of(task: Task, play: Play, backup: Backup) -> Chain:
    policy = backup.choice if play.optimal else given_policy(task, play)
    if play.free is not None:
        policy = (1 - play.free[:, None]) * policy + play.free[:, None] * backup.choice
    if backup.share is None:
        return Chain(policy)
    sent = jnp.broadcast_to(policy * backup.share, backup.target.shape)
    return Chain(policy - sent, sent, backup.target)


def backward(task: Task, kernel: Kernel, chain: Chain, values: Values) -> Values:
    """γP V."""
    later = task.discount * bellman.with_endings(task, values)
    table = jnp.broadcast_to(later, (len(task.support), *later.shape))
    mean = bellman.expectation(task, kernel, table)
    total = bellman.fold_actions(
        task, lambda total, action: total + chain.kept[action] * mean(action), 0 * values
    )
    if chain.sent is None:
        return total
    return total + (chain.sent * later[chain.target, jnp.arange(later.shape[1])]).sum(axis=0)


def arrivals(task: Task, kernel: Kernel, pairs: ActionValues) -> Table:
    """The mass that reaches each outcome, by the group of the pair that it left."""
    (groups, outcomes), batch = task.support.shape, pairs.shape[-1]
    cells, pairs = jnp.zeros((groups * (outcomes + 1), batch)), pairs.reshape(-1, batch)
    for row, outcome, probability in blocks(kernel):
        cell = outcome if groups == 1 else outcome + (outcomes + 1) * task.group.ravel()[row, None]
        cells = cells.at[cell].add(
            probability[..., None] * pairs[row, None], mode="promise_in_bounds"
        )
    cells = cells.reshape(groups, outcomes + 1, batch)
    return cells[:, :-1] + bellman.elsewhere(task, kernel)[..., None] * cells[:, -1:]


def forward(task: Task, kernel: Kernel, chain: Chain, mass: Values) -> Values:
    """(γP)ᵀ d: where the mass on the states is one step later, discounted."""
    moved = arrivals(task, kernel, chain.kept * mass).sum(axis=0)
    if chain.sent is not None:
        moved = moved.at[chain.target, jnp.arange(moved.shape[1])].add(chain.sent * mass)
    return task.discount * moved[: len(mass)]


def matrix(task: Task, kernel: Kernel, chain: Chain) -> Float[Array, "state state"]:
    """I - γP, for a chain with no reward axis. Endings have no column."""
    states, (groups, outcomes) = chain.kept.shape[1], task.support.shape
    moves, rest = jnp.zeros((states, states)), jnp.zeros((states, groups))
    for row, outcome, probability in blocks(kernel):
        state, weight = row % states, chain.kept.ravel()[row, None] * probability
        moves = moves.at[state[:, None], outcome].add(weight, mode="drop")
        other = (weight * (outcome == outcomes)).sum(axis=1)
        rest = rest.at[state, task.group.ravel()[row]].add(other)
    if chain.sent is not None:
        moves = moves.at[jnp.arange(states), chain.target].add(chain.sent, mode="drop")
    shared = bellman.elsewhere(task, kernel)[:, :states]
    moves += rest * shared if groups == 1 else rest @ shared
    return jnp.eye(states) - task.discount * moves
