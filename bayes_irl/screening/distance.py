"""Would two rewards lead to different behaviour? (Lazzati et al. 2025, section 7.)

    d_all(r, r') = max over policies of |J(r) - J(r')| = max(J*(r - r'), J*(r' - r))

Remark 7.1: if π and π' are optimal for r and r', then π loses at most max|r'| · ‖d^π - d^π'‖₁
under r', where d counts a policy's discounted visits to each (stage, state, action).

Two more distances ignore shaping and scale. Shaping a reward by the values V of random play, which
are 0 after an ending and after the horizon, gives all its shaped copies one canonical reward,

    C(s, a, o) = r(s, a, o) + γ V(o) - V(s).

STARC (Skalse et al. 2024) takes V under the dynamics, averages C over the outcomes, scales it to
length 1, and measures the Euclidean distance. EPIC (Gleave et al. 2021) takes V as if all outcomes
were equally likely, and measures √((1 - ρ) / 2), where ρ is the correlation of two rewards' C over
the transitions. Here every stage and legal pair counts equally, and outcomes follow the dynamics.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl._util.arguments import number
from bayes_irl._util.compiled import AnyArray, compiled, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Entries
from bayes_irl.dynamics.inspection import Posterior, parts_of
from bayes_irl.dynamics.joint import Joint
from bayes_irl.dynamics.known import MDP
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.dynamics.transitions import TransitionPosterior, known_transitions
from bayes_irl.planning import planner
from bayes_irl.planning.bellman import of_stage
from bayes_irl.planning.host import Strategy, converged, look_ahead, occupancy, plan, uniform_policy
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.problem import RewardProblem, pose, refuse_unbounded
from bayes_irl.rewards.task import ENDLESS, settle
from bayes_irl.screening.exact import pose_known
from bayes_irl.uncertainty.draws import SeedKey, map_draws, seed_key
from bayes_irl.uncertainty.intervals import high_quantile, low_quantile
from bayes_irl.uncertainty.options import Options

Square = Float[np.ndarray, "*draw reward reward"]
PerPair = Float[np.ndarray, "stage state action reward"]

_SAME = 1e-10  # a smaller squared distance is rounding, at a discount near 1
_TIE = 1e-10  # of a value's size
_MOST_DRAWS = 200  # unless delta needs more
_LEAST_DELTA = 1e-4


class _Canonical(NamedTuple):
    """What EPIC and STARC need, beside one model of the dynamics."""

    task: Task
    random: Strategy
    pairs: Bool[AnyArray, "state action"]  # those that count
    even_values: Float[AnyArray, "#stage state reward"]  # EPIC's V
    cell: Int[AnyArray, "4 entry"]  # each entry's stage, state, action and outcome


def _canonical(problem: RewardProblem, entries: Entries) -> _Canonical:
    task, random, pairs = problem.task, uniform_policy(problem.task), problem.playable
    rows, outcomes = pairs.size, task.support.shape[1]
    anywhere = Entries(np.arange(rows), np.full(rows, outcomes), (1, *problem.space.shape))
    even = kernel_of(lay_out(anywhere, np.ones(outcomes)), np.ones(rows))
    cell = np.stack([*np.unravel_index(entries.row, entries.shape), entries.outcome])
    return _Canonical(task, random, pairs, plan(task, even, random, every_stage=True), cell)


def _advantages(
    given: _Canonical, kernel: Kernel, values: Array, stage: Any
) -> Float[Array, "pair reward"]:
    """One stage's canonical rewards, averaged over the outcomes; 0 at pairs that do not count."""
    ahead = planner.look_ahead(given.task, kernel, values, stage=stage).action_values
    found = jnp.where(given.pairs[..., None], ahead - values[stage][:, None], 0)
    return found.reshape(given.pairs.size, -1)


def _mean_over_cells(given: _Canonical, term: Callable[[Array], Any]) -> Any:
    """The mean over stages and pairs, from each stage's sum over pairs."""
    stages = len(given.even_values)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, 0))
    total = jax.lax.fori_loop(0, stages, lambda h, sum_: jax.tree.map(jnp.add, sum_, term(h)), zero)
    return jax.tree.map(lambda part: part / (stages * given.pairs.sum()), total)


def _arrivals(
    given: _Canonical, kernel: Kernel, probability: Float[AnyArray, " entry"]
) -> Float[Array, "#stage group outcome"]:
    """The probability of each outcome, summed over the pairs of each group."""
    task, (stage, state, action, outcome) = given.task, given.cell
    weight = jnp.where(given.pairs[state, action], probability[: len(stage)], 0)
    listed = jnp.zeros((len(kernel.probability), len(task.support), task.support.shape[1] + 1))
    listed = listed.at[stage, task.group[action, state], outcome].add(weight)
    shared = jnp.where(task.support, kernel.shared[None], 0)
    return listed[..., :-1] + listed[..., -1:] * (shared / shared.sum(axis=1, keepdims=True))[None]


def _epic_covariance(
    given: _Canonical, kernel: Kernel, probability: Float[AnyArray, " entry"]
) -> Float[Array, "reward reward"]:
    task, values, arrivals = given.task, given.even_values, _arrivals(given, kernel, probability)
    later = jnp.concatenate([values[1:], 0 * values[:1]]) if task.horizon else values
    later = jnp.pad(later, ((0, 0), (0, arrivals.shape[2] - values.shape[1]), (0, 0)))

    def sums(stage: Array) -> tuple[Array, Array]:
        pair, arrival, weight = (of_stage(x, stage) for x in (task.pair, task.arrival, arrivals))
        mean = _advantages(given, kernel, values, stage)
        # The variance over outcomes is E[T²] - E[T]², with T the part of C that they affect.
        table = (arrival + task.discount * later[stage][None]).reshape(weight.size, -1)
        centre = weight.reshape(1, -1) @ table / weight.sum()
        own = (values[stage][None] - pair).swapaxes(0, 1).reshape(mean.shape)
        expected = jnp.where(given.pairs.reshape(-1, 1), mean + own - centre, 0)
        table = table - centre
        variance = table.T @ (weight.reshape(-1, 1) * table) - expected.T @ expected
        return mean.T @ mean + variance, mean.sum(axis=0)

    square, mean = _mean_over_cells(given, sums)
    return square - jnp.outer(mean, mean)


def _inner_products(
    given: _Canonical, kernel: Kernel, probability: Float[AnyArray, " entry"]
) -> dict[str, tuple[Float[Array, "reward reward"], Float[Array, " reward"]]]:
    """For EPIC and for STARC: the canonical rewards' inner products, and the size of each V."""
    values = planner.plan(given.task, kernel, given.random, every_stage=True)

    def starc(stage: Array) -> Array:
        advantages = _advantages(given, kernel, values, stage)
        return advantages.T @ advantages

    def size(values: Array) -> Array:
        return jnp.where(given.pairs.any(axis=1)[None, :, None], abs(values), 0).max(axis=(0, 1))

    return {
        "epic": (_epic_covariance(given, kernel, probability), size(given.even_values)),
        "starc": (_mean_over_cells(given, starc), size(values)),
    }


def _products_in_draw(shared: tuple[_Canonical, Joint, SeedKey], index: Any) -> dict[str, tuple]:
    given, posterior, seed = shared
    model = posterior.draw(seed, index)
    return _inner_products(given, model.kernel, model.probabilities)


def _apart(problem: RewardProblem, products: dict[str, tuple]) -> dict[str, Square]:
    """Distances between vectors with these inner products, once each has length 1 or 0."""
    found = {}
    for name, (inner, size) in products.items():
        size = settle(problem.task, converged(size))
        length = np.sqrt(np.diagonal(inner, axis1=-2, axis2=-1).clip(0))
        unit = np.where(length > 100 * problem.rounding(size), 1.0, 0.0)
        scale = np.where(np.isfinite(size), unit / np.where(unit, length, 1), np.nan)
        cosine = inner * scale[..., None] * scale[..., None, :]
        square = unit[..., None] + unit[..., None, :] - 2 * cosine
        found[name] = np.sqrt(np.where(square < _SAME, 0, square))
    return found | {"epic": found["epic"] / 2}


def _posed(
    source: Any, rewards: Mapping[str, Any], legal: Any, options: Options
) -> tuple[RewardProblem, TransitionPosterior, Float[np.ndarray, " state"]]:
    if isinstance(source, MDP):
        problem = pose_known(source, rewards, legal, options)
        return problem, known_transitions(source, problem.space), source.start
    if not isinstance(source, Posterior):
        raise InputError(f"distance takes an MDP or fit(log), not {type(source).__name__}.")
    if legal is not None:
        raise InputError("With a posterior, give legal= to fit.")
    evidence, fitted = parts_of(source)[:2]
    if 1 < (stages := fitted.transitions.entries.shape[0]) != options.horizon:
        raise InputError(f"The posterior has dynamics for {stages} stages. Give horizon={stages}.")
    length = {"horizon": options.horizon, "discount": options.discount}
    problem = pose(rewards, evidence.space, evidence.legal, evidence.support, **length)
    return problem, fitted.transitions, fitted.start.mean


def _even_optimum(task: Task, kernel: Kernel, values: np.ndarray) -> PerPair:
    """Each reward's policy that shares evenly among its best actions, whatever their order."""
    stages = []
    for stage in range(len(values)):
        ahead = look_ahead(task, kernel, values, stage=stage).action_values
        top = ahead.max(axis=1, keepdims=True)
        best = ahead >= top - _TIE * (task.size + abs(top))
        stages.append(best / best.sum(axis=1, keepdims=True))
    return np.stack(stages)


def _lead(task: Task, kernel: Kernel, start: np.ndarray, own: int) -> Float[np.ndarray, " reward"]:
    """J*(r' - r) for one reward r and every r'."""
    gap = replace(
        task,
        pair=task.pair - task.pair[..., [own]],
        arrival=task.arrival - task.arrival[..., [own]],
        size=task.size + task.size[own],
    )
    return settle(gap, start @ plan(gap, kernel)[0])


def _by_policy(
    problem: RewardProblem, kernel: Kernel, start: Float[np.ndarray, " state"]
) -> dict[str, Square]:
    task = problem.task
    values = plan(task, kernel, every_stage=True)
    refuse_unbounded(problem, optimal := start @ values[0], optimal)
    policy = _even_optimum(task, kernel, values)
    visits = occupancy(task, kernel, Strategy(policy=policy), start)

    def against(used: int) -> tuple[np.ndarray, ...]:
        earned = start @ plan(task, kernel, Strategy(policy=policy[..., used]))[0]
        gap = abs(visits - visits[..., [used]]).sum(axis=(0, 1, 2))
        return _lead(task, kernel, start, used), gap, problem.shortfall(optimal, earned)

    lead, gap, loss = map(np.stack, zip(*map(against, range(len(optimal))), strict=True))
    if task.undiscounted:
        gap = np.where(gap > ENDLESS, np.inf, gap)
    nonzero = task.pair.any(axis=(0, 1, 2)) | task.arrival.any(axis=(0, 1, 2))
    return {
        "d_all": np.maximum(np.maximum(lead, lead.T), 0),
        "visit_gap": gap,
        "loss": loss,
        "loss_bound": np.where(nonzero, gap * task.size, 0),
    }


def _by_shape(
    problem: RewardProblem, dynamics: TransitionPosterior, source: Any, delta: float
) -> dict[str, Square]:
    """EPIC and STARC on the mean dynamics, and with a posterior their intervals."""
    given = _canonical(problem, dynamics.entries)
    with our_modes():
        products = compiled(_inner_products)(given, dynamics.mean, dynamics.rows.mean)
    found = _apart(problem, jax.device_get(products))
    if isinstance(source, MDP):
        return found
    _, fitted, draws, seed = parts_of(source)
    draws = max(min(draws, _MOST_DRAWS), math.ceil(1 / delta))
    shared, indices = (given, fitted.joint, seed_key(seed)), range(draws)
    drawn, columns = _apart(problem, map_draws(_products_in_draw, shared, indices)), {}
    for name, mean in found.items():
        columns[name] = mean
        columns[f"{name}_lower"] = np.minimum(low_quantile(drawn[name], delta), mean)
        columns[f"{name}_upper"] = np.maximum(high_quantile(drawn[name], delta), mean)
    return columns


def distance(
    world: MDP | Posterior,
    rewards: Mapping[str, Any],
    *,
    horizon: int | None = None,
    discount: float | None = None,
    legal: Any = None,
    delta: float | None = None,
) -> pd.DataFrame:
    """How far apart rewards are, in a known `MDP` or on the mean dynamics of `fit(log)`.

    Args:
        world: A known `MDP`, or the posterior from `fit`.
        rewards: Two or more rewards, as for `screen`.
        horizon: The number of decisions.
        discount: The discount. Give this, `horizon` or both.
        legal: The actions that can be played in an `MDP`. A posterior has its own.
        delta: The posterior probability beyond each end of an interval, from 0.0001 to 0.5.
            By default, 0.05.

    Returns:
        A row for each ordered pair, which optimises the reward `used` when the right one is `true`.

        - `d_all`: the most that the two rewards disagree on any policy's return.
        - `visit_gap`: the L1 distance between the occupancies of their optimal policies.
        - `loss`: what the policy for `used` loses under `true`.
        - `loss_bound`: `visit_gap` times the size of `true`, which `loss` cannot exceed.
        - `epic` (0 to 1) and `starc` (0 to 2): distances that ignore shaping and scale.

        With a posterior, `epic` and `starc` also have a `_lower` and an `_upper` end.
    """
    if delta is not None and isinstance(world, MDP):
        raise InputError("A known MDP gives no intervals. Drop delta=, or pass fit(log).")
    delta = 0.05 if delta is None else number(delta, "delta", least=_LEAST_DELTA, most=0.5)
    options = Options(horizon=horizon, discount=discount, delta=delta)
    problem, dynamics, start = _posed(world, rewards, legal, options)
    task, count = problem.task, len(problem.names)
    if count < 2:
        raise InputError("distance compares rewards, so give two or more.")
    squares = 20 if isinstance(world, MDP) else 10 * max(_MOST_DRAWS, 1 / delta)
    numbers = 5 * (task.horizon or 1) * task.pair[0].size + squares * count**2
    check_memory(8.0 * numbers, f"Comparing {count:,} rewards", "Compare fewer at a time.")
    columns = _by_policy(problem, dynamics.mean, start)
    columns |= _by_shape(problem, dynamics, world, options.delta)
    used, true = np.nonzero(~np.eye(count, dtype=bool))
    index = pd.MultiIndex.from_arrays(
        [problem.names[used], problem.names[true]], names=["used", "true"]
    )
    return pd.DataFrame({name: table[used, true] for name, table in columns.items()}, index)
