"""What an expert's plan leads to, in every draw.

Episodes that start alike are one *path*. Along a path the mass d_t over the states moves by the
policy and the dynamics, and an outcome f adds up to Σ_t Σ_s d_t(s) Σ_a π(a | s) f(s, a). With no
end to t, that sum is one linear solve. Divided by the sum of 1, it is the mean per decision.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.choice.agent import Agent, each, expected_rewards, static
from bayes_irl.choice.model import Mixture, log_prob
from bayes_irl.choice.noise import noise_of
from bayes_irl.choice.situations import Moments, Observables, Situations
from bayes_irl.data.formula import Formula
from bayes_irl.data.log import Log
from bayes_irl.dynamics.joint import Joint
from bayes_irl.inference.draws import Resampling
from bayes_irl.inference.problem import Problem
from bayes_irl.planning import linear
from bayes_irl.planning.bellman import at_stage
from bayes_irl.planning.chain import Chain, forward
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.planner import EXACT, OPTIMAL
from bayes_irl.planning.strategy import as_play
from bayes_irl.rewards.cells import classes
from bayes_irl.rewards.parametric import ParametricTask
from bayes_irl.uncertainty.draws import SeedKey


class Window(NamedTuple):
    """`what_if`'s arguments of the same names."""

    over: str | int
    start: str | None
    by: Formula | None


class Journeys(NamedTuple):
    """The logged episodes, or with no state to feed back, the logged decisions."""

    path: Int[np.ndarray, " journey"]
    state: Int[np.ndarray, " journey"]
    person: Int[np.ndarray, " journey"]
    weight: Float[np.ndarray, " journey"]
    episode: Float[np.ndarray, " journey"]  # the weight of the episode that it opens


class Paths(NamedTuple):
    """`level` is the value of `by`, and `sample` weighs the moments that are averaged into one."""

    journeys: Journeys
    moment: Int[np.ndarray, "step path"]
    weight: Float[np.ndarray, "step path"]
    features: Float[np.ndarray, "#path feature"]
    level: Int[np.ndarray, "step #path #state"]
    sample: Float[np.ndarray, " sample"]


def lay_paths(
    problem: Problem, seen: Observables, window: Window, features: np.ndarray, stages: int
) -> tuple[Paths, Moments, pd.Index | None, bool]:
    """The paths, the moments that they pass through, the levels of `by`, and if they are endless.

    `seen` may have changed covariates. `by` reads those of the `problem`'s own log.
    """
    log, used, horizon = problem.log, problem.decisions, problem.spec.horizon
    by_reads = [x for name, x in log.covariates.items() if window.by and name in window.by.names]
    episode, weight, person = log.episode[used], problem.weight, problem.units.of
    opens = np.diff(episode, prepend=-1) > 0
    first, number = np.flatnonzero(opens), opens.cumsum() - 1
    length, own = np.bincount(number), np.bincount(number, weight) / np.bincount(number)
    kind = np.broadcast_to(features, (person.max() + 1, features.shape[1]))
    varies = any((x[used, 0] != x[used[first], 0][number]).any() for x in by_reads)

    if horizon == 1 or (
        len(seen.allowed) == 1 and (window.over == "log" or not problem.uses_dynamics)
    ):
        steps = window.over if isinstance(window.over, int) and horizon != 1 else None
        keys = [row[used] for x in (*seen.columns.values(), *(x.T for x in by_reads)) for row in x]
        alike = classes(
            len(used),
            [*keys, log.stage[used] * (stages > 1 or window.by is not None), *kind[person].T],
        )
        episodes = opens * own[number] if steps is None else weight / steps
        journeys = Journeys(alike.of, log.state[used], person, weight, episodes)
        decision = used[alike.first]
        moments, moment = Moments(decision, log.stage[decision]), np.arange(len(decision))[None]
        decision, stage, on, sample = (
            decision[None],
            log.stage[decision][None],
            np.ones(moment.shape),
            np.ones(1),
        )
        endless, leaders = False, person[alike.first]
    elif window.over == "log" and (seen.fresh.columns or varies):
        journeys = Journeys(np.arange(len(first)), log.state[used[first]], person[first], own, own)
        step = np.arange(length.max())[:, None]
        moment = first + np.minimum(step, length - 1)
        moments, decision = Moments(used, log.stage[used]), used[moment]
        on = (step < length) * weight[moment] / own.clip(1e-300)
        stage, sample, endless, leaders = log.stage[decision], np.ones(1), False, person[first]
    else:
        if varies:
            window.by.refuse('it reads a covariate that changes within episodes. Use over="log".')  # type: ignore[union-attr]
        opening = used[first + length - 1 if window.start == "last" else first]
        begins = log.stage[opening] * (horizon is not None)
        endless = horizon is None and window.over in ("episode", "long-run")
        if window.over == "log":  # an episode that ended might have gone on
            lasts = np.where(log.terminated[used[first + length - 1]], length.max(), length)
        else:
            lasts = np.full(
                len(first), window.over if isinstance(window.over, int) else horizon or 1
            )
        lasts = np.minimum(lasts, (horizon or np.inf) - begins)
        context = seen.contexts.of[opening]
        alike = classes(
            len(first),
            [context, begins, lasts, *kind[person[first]].T, *(x[opening, 0] for x in by_reads)],
        )
        journeys = Journeys(alike.of, log.state[opening], person[first], own, own)
        step = np.arange(int(lasts.max()))[:, None]
        check_memory(8.0 * len(step) * len(alike.first) * 4, "The what-if", "Lower over=.")
        stage, on = begins[alike.first] + step, 1.0 * (step < lasts[alike.first])
        moments, moment = (
            seen.grid(stages, True),
            context[alike.first] * stages + np.minimum(stage, stages - 1),
        )
        decision, sample, leaders = (
            opening[alike.first][None],
            seen.fresh.weight,
            person[first][alike.first],
        )
    level, labels = _levels(window.by, problem, seen, stage, decision, endless)
    return Paths(journeys, moment, on, kind[leaders], level, sample), moments, labels, endless


def _levels(
    by: Formula | None,
    problem: Problem,
    seen: Observables,
    stage: Any,
    decision: Any,
    endless: bool,
) -> tuple[np.ndarray, pd.Index | None]:
    if by is None:
        return np.zeros((len(stage), 1, 1), int), None
    log: Log = problem.log
    columns = {name: seen.domain.labels[name][None, None] for name in seen.domain.on("state")}
    columns |= {name: x[decision] for name, x in log.covariates.items() if x.shape[1] == 1}
    if not endless:
        columns.setdefault("stage", stage[..., None])
    if unknown := by.names - columns.keys():
        by.refuse(
            f"it may read {', '.join(columns) or 'nothing here'}, and not {min(unknown)}. To split "
            "by action, write an outcome for each; to split by stage, give over= a number."
        )
    own = {name: columns[name] for name in by.names}
    values = own[by.text.strip()] if by.text.strip() in own else by.evaluate(own)
    values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (len(stage), 1, 1)))
    if values.dtype.kind == "f" and (values % 1 == 0).all():
        values = values.astype(int)
    level, labels = pd.factorize(values.ravel(), sort=True, use_na_sentinel=False)
    if len(labels) > 1000:
        raise InputError(f"by has {len(labels):,} values, and the limit is 1,000. Round it.")
    return level.reshape(values.shape), pd.Index(labels, name=by.text)


class Cases(NamedTuple):
    """`number` is that of a case's draw of the clusters' weights and the dynamics, or -1 for none."""

    people: Mixture
    unit: Float[np.ndarray, "case node"] | None  # of welfare
    number: Int[np.ndarray, " case"]
    tilt: Float[np.ndarray, "case row"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Side:
    """Before or after a change. With welfare, the reward is the last of the `outcomes`.

    `doubt` is 1 / (1 + the logged transitions behind each pair). `start` is the model's own.
    """

    agent: Agent
    outcomes: ParametricTask
    situations: Situations
    paths: Paths
    kernel: Kernel | None
    joint: Joint | None
    start: Float[np.ndarray, " state"] | None
    doubt: Float[np.ndarray, "action state"]
    resampling: Resampling | None  # None if no case is a draw
    seed: SeedKey
    levels: int = static()
    endless: bool = static()
    moves: bool = static()  # whether the reward depends on the dynamics


class Totals(NamedTuple):
    """`sums` end with the number of decisions. With d the share of them at each pair, `guessed` is
    Σ d · doubt, and `evidence` is 1 / Σ d² · doubt: about how many logged transitions carry d."""

    sums: Float[Array, "level outcome"]
    episodes: Float[Array, " level"]
    guessed: Float[Array, ""]
    evidence: Float[Array, ""]


def _per_decision(
    side: Side, kernel: Any, case: Cases, theta: Array, unit: Any
) -> tuple[Array, Array]:
    """The policy over (action, moment, state), and the outcomes over (moment, state, outcome)."""
    agent, at, (*_, slip, shape) = side.agent, side.situations, case.people
    values = agent.named(theta)
    utilities, _ = agent.utilities(
        theta, kernel if side.moves else None, at, agent.first_guess, shape
    )
    policy = jnp.exp(log_prob(utilities, at.legal, slip, shape)) * at.legal
    table = expected_rewards(side.outcomes.at(values), kernel)[None]
    found = [
        (
            policy * jnp.where(at.legal, at.looked_up(table[..., k]) + at.total(1 + k, values), 0)
        ).sum(axis=0)
        for k in range(table.shape[-1])
    ]
    if unit is not None:
        best, chosen = noise_of(1.0, shape).emax(utilities, at.legal)
        shocks = values[agent.temperature] * (best - (chosen * utilities).sum(axis=0))
        found[-1] = (found[-1] + shocks * (1 if slip is None else 1 - slip)) / unit
    sample, states = side.paths.sample, policy.shape[2]
    policy = jnp.einsum("amns,n->ams", policy.reshape(len(policy), -1, len(sample), states), sample)
    found = jnp.stack([*found, jnp.ones_like(found[0])], axis=-1)  # type: ignore[assignment]
    return policy, jnp.einsum(
        "mnsk,n->msk", found.reshape(-1, len(sample), *found.shape[1:]), sample
    )  # type: ignore[attr-defined]


def _followed(
    side: Side, kernel: Any, policy: Array, outcomes: Array, start: Array
) -> tuple[Array, Array]:
    """The sums for each level, and the occupancy of the pairs. `start` is over (state, path)."""
    paths, task = side.paths, side.outcomes.blank

    def counted(mass: Array, moment: Array, weight: Array, level: Array) -> tuple[Array, Array]:
        mass = (mass * weight).T
        parts, pairs = mass[..., None] * outcomes[moment], (mass * policy[:, moment]).sum(axis=1)
        if side.levels == 1:
            return parts.sum(axis=(0, 1))[None], pairs
        level = jnp.broadcast_to(level, mass.shape).ravel()
        return jax.ops.segment_sum(parts.reshape(len(level), -1), level, side.levels), pairs

    def dynamics(stage: Any, moment: Array) -> tuple:
        return *at_stage(task, kernel, as_play(OPTIMAL), stage)[:2], Chain(
            policy[:, moment].swapaxes(1, 2)
        )

    steps = paths.moment, paths.weight, paths.level
    if len(paths.moment) == 1:
        if side.endless:
            start = linear.solve_once(*dynamics(0, paths.moment[0]), start, EXACT, True)
        return counted(start, *(part[0] for part in steps))

    def step(carry: tuple, own: tuple) -> tuple[tuple, None]:
        stage, mass, *sums = carry
        now, moves, chain = dynamics(stage, own[0])
        later = forward(replace(now, discount=1.0), moves, chain, mass)
        return (stage + 1, later, *map(jnp.add, sums, counted(mass, *own))), None

    none = jnp.zeros((side.levels, outcomes.shape[2])), jnp.zeros(side.doubt.shape)
    return jax.lax.scan(step, (0, start, *none), steps)[0][2:]


def totals(job: tuple[Side, Cases], index: Array) -> Totals:
    side, case = job[0], jax.tree.map(lambda part: part[index], job[1])
    paths, kernel, start, journeys = side.paths, side.kernel, side.start, side.paths.journeys
    drawn, number = case.number >= 0, jnp.maximum(case.number, 0)
    if side.joint is not None:
        draw = side.joint.draw(side.seed, number)
        if side.resampling and (tilt := side.resampling.tilt) is not None:
            tilted, _ = tilt.applied(draw.probabilities, case.tilt.astype(float))
            draw = draw._replace(kernel=side.joint.layout.kernel(tilted))
        own = draw.kernel, None if start is None else draw.start
        kernel, start = jax.lax.cond(drawn, lambda: own, lambda: (kernel, start))
    weight: Any = 1.0
    if side.resampling is not None:
        weight = jnp.where(drawn, side.resampling.weights(side.seed, number), 1)[journeys.person]
    mass = jnp.zeros((side.doubt.shape[1], paths.moment.shape[1]))
    mass = mass.at[journeys.state, journeys.path].add(weight * journeys.weight)
    mass = mass if start is None else start[:, None] * mass.sum(axis=0)
    people = case.people

    def of_node(node: tuple) -> tuple[Array, Array]:
        theta, unit, share = node
        return _followed(
            side, kernel, *_per_decision(side, kernel, case, theta, unit), mass * share
        )

    nodes = people.theta * people.factor, case.unit, jax.nn.softmax(paths.features @ people.odds).T
    sums, pairs = (part.sum(axis=0) for part in each(of_node, nodes, solves=True))
    level = jnp.broadcast_to(paths.level[0, :, 0], paths.moment.shape[1:])[journeys.path]
    episodes = jax.ops.segment_sum(weight * journeys.episode, level, side.levels)
    pairs /= pairs.sum()
    return Totals(sums, episodes, (pairs * side.doubt).sum(), 1 / (pairs**2 * side.doubt).sum())
